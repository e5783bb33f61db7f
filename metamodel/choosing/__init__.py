"""Choosing among alternatives by their evidence, and by how well they predict data that are left out."""
