"""The compiled solver of ordinary differential equations. docs/odes.md describes the methods."""
