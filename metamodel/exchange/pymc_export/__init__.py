"""Any metamodel as a PyMC model. Importing this imports PyMC."""

from metamodel.exchange.pymc_export.model import pymc_model

__all__ = ["pymc_model"]
