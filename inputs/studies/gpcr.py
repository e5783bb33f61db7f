"""The G protein study of Huber and Finley, PLoS Comput Biol 22:e1014321 (2026)."""

from inputs.receptors import GPCR_BINDINGS, gpcr, gpcr_data
from inputs.receptors.fits import Case
from inputs.studies.receptors import ReceptorStudy


class Gpcr(ReceptorStudy):
    """What a predicted Kd adds to the fit of the yeast G protein cycle: Huber and Finley (2026)."""

    def case(self) -> Case:
        doses = (0.1, 1, 2, 5, 10, 20, 50, 100, 1000)
        return Case(gpcr(), gpcr_data(), GPCR_BINDINGS, "L", doses, example=("RL", 1), correlated=("off",))
