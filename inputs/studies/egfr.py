"""The EGF receptor study of Huber and Finley, PLoS Comput Biol 22:e1014321 (2026)."""

from inputs.receptors import EGFR_BINDINGS, egfr, egfr_data
from inputs.receptors.fits import KINDS, Case
from inputs.studies.receptors import ReceptorStudy


class Egfr(ReceptorStudy):
    """What nine predicted Kd add to the fit of early EGF receptor signaling: Huber and Finley (2026)."""

    def case(self) -> Case:
        return Case(egfr(), egfr_data(), EGFR_BINDINGS, "dose", (6.8, 68, 680), example=("ShP", 680), correlated=KINDS)
