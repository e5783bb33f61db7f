"""The compiled solver of ordinary differential equations. docs/ode-solver.md describes the methods."""
