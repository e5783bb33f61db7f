"""Priors of input models' parameters."""

from metamodel.priors.base import Prior, as_prior

__all__ = ["Prior", "as_prior"]
