"""Whether importance weights can be trusted."""

import numpy as np

from metamodel.diagnostics import Diagnostic
from metamodel.inference.marginals import Floats
from metamodel.sampling.population import effective

GOOD = 0.5
"""An effective share of the draws."""
EVEN = 0.9
"""Weights with this effective share hardly differ, and the shape of their tail says nothing."""
REMEDY = "Less noise in the nonlinear parts, or narrower priors, would help."


def share(logs: Floats) -> float:
    """The effective share of draws with these log weights."""
    usable = logs[np.isfinite(logs)]
    return effective(np.exp(usable - usable.max())) / len(logs) if len(usable) else 0.0


def checks(logs: Floats, of: str) -> list[Diagnostic]:
    """Pareto's k (Vehtari et al., JMLR 25:72), and the error that the effective number of draws leaves."""
    shape, found = 0.0, share(logs)
    if found < EVEN:
        from arviz_stats.base import array_stats

        usable = logs[np.isfinite(logs)]
        shape = float(array_stats.psislw(-usable)[1]) if len(usable) > 100 else np.inf
    tail = f"The shape of the tail of the importance weights, which is heavy where a linearisation is poor. {REMEDY}"
    error = f"The error of a mean, in posterior sds, from {found * len(logs):,.0f} effective draws. {REMEDY}"
    return [
        Diagnostic(f"Pareto k of the {of}", shape, 0.7, tail),
        Diagnostic(f"Monte Carlo error of the {of}", max(found * len(logs), 1.0) ** -0.5, 0.05, error),
    ]
