"""The two receptor models of Huber and Finley, PLoS Comput Biol 22:e1014321 (2026), with their data."""

from inputs.receptors.models import EGFR_BINDINGS, GPCR_BINDINGS, egfr, egfr_data, gpcr, gpcr_data

__all__ = ["EGFR_BINDINGS", "GPCR_BINDINGS", "egfr", "egfr_data", "gpcr", "gpcr_data"]
