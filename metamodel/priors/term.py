"""A prior's density within a formula."""

from collections.abc import Mapping

from metamodel.formulas import Formula, Source
from metamodel.priors.base import Floats, Prior


class _LogDensity(Source):
    def __init__(self, prior: Prior) -> None:
        self.prior = prior

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        return {"log_prior": self.prior.log_density(arguments[:, 0])}


def log_prior(prior: Prior, value: Formula) -> Formula:
    """The log density at a static value."""
    return _LogDensity(prior).term("log_prior", value)
