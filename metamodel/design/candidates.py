"""Measurements that could be made, and the nodes that each would read."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import PlainValidator

from metamodel.errors import InputError, at
from metamodel.formulas import FormulaLike, Number
from metamodel.formulas.units import conversion
from metamodel.graph import Series
from metamodel.graph.converted import PERCENT
from metamodel.inference import Posterior
from metamodel.inference.marginals import Floats
from metamodel.spec import Expression, Reference, Spec

type Rows = NDArray[np.intp]
"""Some entries of `Options.nodes`."""

MOST_NEGATIVE = 0.05


def _times(given: Any) -> tuple[Any, ...]:
    if not (times := tuple(np.ravel(np.asarray(given, dtype=object)).tolist())):
        raise InputError("the list of times is empty. Name some, or leave it out for every slice.")
    return times


class Candidate(Spec):
    """A measurement of a `variable` with noise of the given `sd`, at each `time` on its own or at all `together`.

    The default is every slice. With ``scale="log"``, or an sd such as ``"10 %"``, the sd is that of the logarithm.
    """

    positional: ClassVar[tuple[str, ...]] = ("variable",)

    variable: Reference
    sd: Expression
    scale: Literal["linear", "log"] = "linear"
    time: Annotated[tuple[Any, ...], PlainValidator(_times)] | None = None
    together: bool = False
    name: str = ""
    """What tables call it, in place of its variable."""

    if TYPE_CHECKING:

        def __init__(self, variable: FormulaLike, **fields: Any) -> None: ...

    def noise(self, series: Series) -> tuple[float, bool]:
        """The sd, in the variable's unit or of its logarithm, and whether it is the latter."""
        sd, unit = self.sd, series.variable.unit
        if not (isinstance(sd, Number) and sd.value > 0):
            raise InputError(f"expected a number above 0, such as 0.2, '0.2 mM' or '10 %', but got {sd}.")
        if self.scale == "log" or (sd.unit in PERCENT and unit not in PERCENT):
            if sd.unit and sd.unit not in PERCENT:
                raise InputError(f"{sd} must be the sd of the logarithm, which has no unit. Give a share, as in 0.1.")
            return sd.value * conversion(sd.unit, None), True
        return sd.value * conversion(sd.unit or unit, unit, series.variable.grams_per_mole), False


type Candidates = Candidate | Mapping[Any, Any] | list[Candidate] | tuple[Candidate, ...]


@dataclass(frozen=True, eq=False)
class Option:
    """One thing that is ranked: a candidate at one time, or at several together."""

    candidate: str
    label: str
    series: Series
    time: float
    rows: Rows


@dataclass(frozen=True, eq=False)
class Options:
    """`each` option, and for every value that any would read its node, its sd, and whether that is of the logarithm."""

    each: list[Option]
    nodes: NDArray[np.intp]
    sds: Floats
    logs: NDArray[np.bool_]


def options(posterior: Posterior, given: Candidates) -> Options:
    """From candidates, or from a mapping of each variable to its sd."""
    each, values, taken = [], list[tuple[int, float, bool]](), set[str]()
    for index, candidate in enumerate(_listed(given)):
        with at("candidates", index):
            series = posterior.graph[candidate.variable]
            with at("sd"):
                sd, log = candidate.noise(series)
            if candidate.time is not None and not series.clock:
                raise InputError(f"{series.name} is static, so it has no times. Leave 'time' out.")
            nodes = posterior.graph.nodes(series.name, candidate.time).ravel()
            nodes = nodes if candidate.together else np.unique(nodes)
            _check(posterior, nodes, log)
        times, rows = series.times[nodes - series.start], len(values) + np.arange(len(nodes))
        values += [(node, sd, log) for node in nodes.tolist()]
        joint = candidate.together and len(nodes) > 1
        name = candidate.name or (f"{series.name} at {len(nodes)} times" if joint else series.name)
        name += f" (candidates.{index})" * (name in taken)
        taken.add(name)
        if joint or not series.clock:
            each.append(Option(name, name, series, np.nan, rows))
        else:
            labels = (f"{name} at {time:g} {series.clock.unit or ''}".strip() for time in times)
            each += [
                Option(name, label, series, time, row)
                for label, time, row in zip(labels, times, rows[:, None], strict=True)
            ]
    return Options(each, *map(np.array, zip(*values, strict=True)))


def _listed(given: Candidates) -> list[Candidate]:
    if isinstance(given, Mapping):
        listed = []
        for index, (variable, sd) in enumerate(given.items()):
            with at("candidates", index):
                listed.append(Candidate(variable, sd=sd))
    else:
        listed = list(given) if isinstance(given, list | tuple) else [given]
    if not listed or not all(isinstance(one, Candidate) for one in listed):
        raise InputError(
            f"expected a list of Candidates, or the sd of each variable as in {{'body.G': '0.2 mM'}}, "
            f"but got {given!r:.60}."
        )
    return listed


def _check(posterior: Posterior, nodes: NDArray[np.intp], log: bool) -> None:
    after = posterior.after[nodes]
    for node in nodes[~np.isfinite(after.mean + after.sd)][:1]:
        raise InputError(f"{posterior.graph.describe(node)} is no number in this posterior. Leave it out.")
    for node in nodes[(after.cdf(0.0) > MOST_NEGATIVE) & (after.sd > 0)][:1] if log else ():
        raise InputError(
            f"{posterior.graph.describe(node)} may well be 0 or less, which has no logarithm. "
            "Give an absolute sd, or leave that time out."
        )
