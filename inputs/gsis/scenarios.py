"""The coupled surrogates after the meal, in one subject and with one stimulus."""

from functools import cache

from inputs.gsis.body import meal
from inputs.gsis.coupling import coupled
from metamodel import Metamodel

MINUTES, BASAL_GLP1 = 420, 12.5


@cache
def _fed() -> Metamodel:
    return coupled(MINUTES).observe("ref.DGd", meal(range(MINUTES)), sd=1e-4, name="the meal")


def scenario(subject: str, glp1: float = BASAL_GLP1, agonist: int | None = None) -> Metamodel:
    """`glp1` is the plasma level in pM. `agonist` is a rank in the virtual screen, and takes its place."""
    fed = _fed().given({"postprandial.T2D": subject == "diabetic"})
    if agonist is None:
        return fed.observe("ref.GLP1", glp1, sd=0.01, name="the level of GLP-1")
    return fed.observe("ref.A", agonist, sd=0.001, name="the agonist")
