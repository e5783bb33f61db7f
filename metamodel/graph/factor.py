"""The two things that a metamodel compiles to: series of nodes, and factors over them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError, Place
from metamodel.formulas import Formula, Name, Number, names
from metamodel.networks import Clock, Variable
from metamodel.priors import Prior

REFERENCES = "ref"
FLAT = Number(math.inf)
"""The sd of a variable that has no prior."""


@dataclass(frozen=True)
class Series:
    """A variable in the joint graph: one node for each slice of its clock, or a single one if it has no clock.

    A `hidden` series is a working variable, which no result shows. Its clock may be `refinement` times finer than the
    one that the user stated.
    """

    name: str
    variable: Variable
    clock: Clock | None
    start: int
    hidden: bool = False
    refinement: int = 1

    @property
    def stated(self) -> Clock | None:
        """The clock whose slices a coupler's noise, lags and lists of values count."""
        return self.clock and self.clock.finer(1 / self.refinement)

    @property
    def model(self) -> str:
        """The model that it belongs to, or ``ref``."""
        return self.name.partition(".")[0]

    @property
    def local_name(self) -> str:
        """Its name within that model."""
        return self.name.partition(".")[2]

    @property
    def count(self) -> int:
        """The number of its nodes."""
        return self.clock.count if self.clock else 1

    @property
    def nodes(self) -> slice:
        """Where its nodes lie among those of the graph."""
        return slice(self.start, self.start + self.count)

    @property
    def times(self) -> NDArray[np.float64]:
        """The time of each node, in the unit of its clock. A static variable's is NaN."""
        return self.clock.times if self.clock else np.full(1, np.nan)

    def at(self, position: float) -> str:
        """A phrase that names one node."""
        return f"{self.name} at time {self.clock.start + self.clock.step * position:g}" if self.clock else self.name


@dataclass(frozen=True)
class Origin:
    """Where a factor came from. Factors with equal origins are tested for conflict together."""

    kind: Literal["model", "reference", "coupler", "evidence"]
    label: str
    variables: tuple[str, ...]
    """The variables that it is about."""
    place: Place

    @property
    def serves_coupler(self) -> bool:
        """Whether it defines a coupler's own parameter or working variable."""
        return self.kind == "reference" and self.place[0] == "couplers"


@dataclass(frozen=True, eq=False)
class Factor:
    """One normal term of the joint density at each of the `positions`, which count slices of the `clock`.

    With a `target` it is a conditional, ``target ~ N(mean + values, sd)``. Without one it is an observation,
    ``values ~ N(mean, sd)``. Entries of `sds` that are not NaN take the place of `sd`. A `check` is no part of the
    density: it is an observation that should hold if nothing is in conflict, except where the formula `void`, of
    constants and time, is not 0.

    A conditional with a `prior` has that, which its mean and sd only resemble. An observation may have other `noise`,
    of which `sd` is the scale, and a `power`. With the noise ``"term"``, its `mean` is itself a log likelihood, of
    static variables. A `pooled` conditional restates its target's prior, and so discards nothing that was learned.
    """

    origin: Origin
    target: str | None
    mean: Formula
    sd: Formula
    clock: Clock | None
    positions: NDArray[np.float64]
    values: NDArray[np.float64] | None = None
    sds: NDArray[np.float64] | None = None
    check: bool = False
    void: Formula | None = None
    prior: Prior | None = None
    noise: Literal["normal", "student-t", "laplace", "term"] = "normal"
    freedom: float = 3.0
    power: float = 1.0
    pooled: bool = False

    @cached_property
    def structure(self) -> str:
        """Equal for factors that differ at most in their `values` and `sds`."""
        return repr((self.target, self.mean, self.sd, self.clock, self.check, hash(self.positions.tobytes())))

    @cached_property
    def reads(self) -> tuple[Name, ...]:
        """The variables and constants in its formulas, each lag once."""
        return tuple(dict.fromkeys([*names(self.mean), *names(self.sd)]))

    @property
    def times(self) -> NDArray[np.float64]:
        """The time of each term, in the unit of its clock. Without one they are NaN."""
        if self.clock is None:
            return self.positions * np.nan
        return np.asarray(np.interp(self.positions, np.arange(self.clock.count), self.clock.times))

    def locate(self, series: Series, lag: int) -> NDArray[np.float64]:
        """The positions on the series' own clock that this factor reads. A lag counts the factor's slices."""
        if series.clock is None:
            return np.zeros(len(self.positions))
        if self.clock is None:
            raise InputError(
                f"a static variable cannot depend on {series.name}, which has slices. "
                "Remove 'static', or give its model or the metamodel a clock ('time')."
            )
        positions = self.positions - lag
        if lag and (positions < 0).any():
            needed = "a 'first' with a mean" if lag == 1 else f"a 'first' that lists means for {lag} slices"
            raise InputError(f"{Name(series.name, lag)} reaches before the first slice. Give {needed}, without it.")
        if series.clock is self.clock or series.clock == self.clock:
            return positions
        if (series.clock.unit is None) != (self.clock.unit is None):
            raise InputError(f"only one of the two clocks that meet at {series.name} has a unit. Give both a unit.")
        positions = series.clock.positions(self.clock.start + self.clock.step * positions, self.clock.unit)
        if series.clock.outside(positions).any():
            raise InputError(f"{series.name} runs {series.clock}, but is needed {self.clock}. Make its clock longer.")
        return positions


def distinct(new: list[Factor], earlier: Sequence[Factor]) -> list[Factor]:
    """Reports tell sources apart by their labels, so one that repeats another also gives its place."""
    taken = {factor.origin.label for factor in earlier}
    return [
        replace(factor, origin=replace(origin, label=f"{origin.label} ({'.'.join(map(str, origin.place))})"))
        if (origin := factor.origin).label in taken
        else factor
        for factor in new
    ]
