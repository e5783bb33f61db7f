"""Calibration of a population: cells with parameters of their own, drawn from clusters."""
