"""Semi-modular inference (Carmona and Nicholls, AISTATS 2020), for graphs in which some trust is below 1."""

from metamodel.inference.staged.solve import solve_staged

__all__ = ["solve_staged"]
