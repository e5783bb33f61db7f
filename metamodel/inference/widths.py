"""The normalising constant of agreements whose width is learned.

An agreement is a statement about the models, and no measurement of its own width. Left as a factor, it would favour
whichever width makes it likeliest with no data at all, and the more so the finer the clock. So the joint density is
divided by Z(width), the density of the agreements alone. A width then keeps its prior until there is evidence, and its
posterior is that prior times the `log_evidence` of the metamodel with each fixed width.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline

from metamodel.diagnostics import Diagnostic
from metamodel.errors import InputError
from metamodel.formulas import Name, Number, Source
from metamodel.graph import Factor, Graph, Origin
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.inference.nonlinear.engines import _solve
from metamodel.priors import Prior
from metamodel.progress import progress

ORIGIN = Origin("reference", "normalising constant of the agreements", (), ("couplers",))
TAIL = 1e-4
"""So much of a width's prior lies beyond each end of a table, and is cut off."""
STEP, HALVINGS = 2.0, 5
"""The first spacing of a table, in the logarithm of the width."""
MISS = 0.4
"""A spline that misses a new point by this many nats is about 16 times closer once it has that point."""


def normalised(graph: Graph) -> tuple[Graph, list[Diagnostic]]:
    """The graph with a term for the normalising constant of its `learned_widths`, and the checks of that."""
    if not (widths := graph.learned_widths()):
        return graph, []
    factors = tuple(factor for factor in graph.factors if factor.origin != ORIGIN)
    alone = replace(graph, factors=tuple(f for f in factors if f.target or f.origin.kind != "evidence"), memo={})
    exact = _Exact(alone, widths)
    constant: _Exact | _Tabulated = exact
    if not (exact.conditional.linear and exact.conditional.priors.keys() <= set(widths)):
        if len(widths) > 1:
            raise InputError(
                f"where agreements are nonlinear only one width can be learned, but {' and '.join(widths)} have "
                "priors. Fix the others, or let them share one reference as their sd.",
                graph.conditionals(widths[1])[0].origin.place,
            )
        constant = _Tabulated(alone, widths[0])
        factors = tuple(replace(f, prior=constant.prior) if f.target == widths[0] else f for f in factors)
    term = Factor(ORIGIN, None, -constant.term("log", *map(Name, widths)), Number(1.0), None, np.zeros(1), noise="term")
    return replace(graph, factors=(*factors, term)), constant.diagnostics


class _Exact(Source):
    """Given the widths the agreements are linear, so one pass gives their density."""

    def __init__(self, alone: Graph, widths: Sequence[str]) -> None:
        self.alone, self.widths, self.diagnostics = alone, widths, list[Diagnostic]()

    @cached_property
    def conditional(self) -> Conditional:
        return Conditional(self.alone)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "conditional"}

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        return {"log": self.conditional.log_likelihood(dict(zip(self.widths, arguments.T, strict=True)))}


class _Tabulated(Source):
    """A spline through the agreements' density at some widths, each of which takes an inference."""

    def __init__(self, alone: Graph, width: str) -> None:
        stated = alone[width].variable.prior
        assert stated is not None
        low, high = stated.quantile([TAIL, 1 - TAIL]).tolist()
        self.prior: Prior = stated.replace(lower=low, upper=high)
        levels, worst = dict[float, float](), dict[str, Diagnostic]()

        def extend(logs: Sequence[float]) -> None:
            for log in progress(logs, f"Normalising the agreements for {width}"):
                known: dict[str, Any] = {"mean": Number(0.0), "sd": Number(0.0), "prior": None, "values": np.exp([log])}
                factors = tuple(replace(f, **known) if f.target == width else f for f in alone.factors)
                solution, levels[log] = _solve(replace(alone, factors=factors), 0, None)
                for check in solution.diagnostics:
                    worst[check.name] = max(worst.get(check.name, check), check, key=lambda one: one.value)
            self.spline = CubicSpline(*np.transpose(sorted(levels.items())))

        extend(np.linspace(math.log(low), math.log(high), max(4, 1 + round(math.log(high / low) / STEP))).tolist())
        gaps, miss = list(pairwise(sorted(levels))), 0.0
        for _ in range(HALVINGS):
            expected = self.spline(middles := [(left + right) / 2 for left, right in gaps])
            extend(middles)
            miss = float((misses := abs(self.spline(middles) - expected)).max())
            split = [(gap, middle) for gap, middle, own in zip(gaps, middles, misses, strict=True) if own > MISS]
            if not (gaps := [half for (left, right), middle in split for half in ((left, middle), (middle, right))]):
                break
        remedy = f"This is of the agreements alone, over the prior of {width}. Narrow that, above all at its lower end."
        self.diagnostics = [
            *(replace(one, name=f"{one.name} at some width", meaning=remedy) for one in worst.values()),
            Diagnostic("error of the normalising constant", miss / 16, 0.1, remedy),
        ]

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        return {"log": self.spline(np.log(arguments[:, 0].clip(*self.prior.support)))}
