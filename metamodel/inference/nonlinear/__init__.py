"""The engines for graphs that are not linear and normal. docs/inference.md describes the method."""
