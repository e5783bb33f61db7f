"""What a coupler, a reference or a piece of evidence sees while a metamodel is compiled."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError, Place, at, unknown
from metamodel.formulas import Formula, Name, Number, names, quantities, substitute
from metamodel.formulas.dimensions import Measured, measure
from metamodel.formulas.units import parse_unit
from metamodel.formulas.windows import windows_in
from metamodel.graph.factor import FLAT, REFERENCES, Factor, Origin, Series
from metamodel.graph.graph import MAX_NODES, Graph
from metamodel.graph.windows import Windows
from metamodel.networks import Clock, Network, Variable
from metamodel.networks.network import BUILT_IN

Conditional = tuple[Formula, Formula]
"""A mean and an sd."""


class Scope:
    """Looks names up, checks and converts units, and makes factors."""

    def __init__(self, graph: Graph, networks: Mapping[str, Network] | None = None) -> None:
        self.graph, self.networks = graph, networks or {}
        self.phases: dict[str, list[Conditional]] = {}
        """Each variable's own conditional in its first slices; the last entry holds in all the rest."""
        self.working: list[Factor] = []
        """The factors that `work` and `parameter` have made."""
        self.learned: set[str] = set()
        """The names that `parameter` has declared."""
        self.opened: dict[tuple[Place, Formula, Clock | None], Formula] = {}
        """What stands for each window."""

    def __getitem__(self, name: str) -> Series:
        return self.graph[name]

    def declare(
        self, name: str, variable: Variable, clock: Clock | None, *, hidden: bool = False, refinement: int = 1
    ) -> Series:
        """Add a variable to the graph."""
        start, clock = self.graph.size if self.graph.series else 0, None if variable.static else clock
        self.graph.series[name] = series = Series(name, variable, clock, start, hidden, refinement if clock else 1)
        if series.nodes.stop > MAX_NODES:
            raise InputError(f"variables times slices come to more than {MAX_NODES:,}. Use a coarser or shorter clock.")
        return series

    def parameter(self, name: str, variable: Variable, place: Place) -> Name:
        """Add a reference with a prior, which belongs to the coupler or data set at `place`."""
        name = name.replace("`", "")
        name += f" ({'.'.join(map(str, place[:2]))})" * (name in self.graph.series)
        series = self.declare(name, variable, None)
        self.phases[name] = self.reference(series)
        self.learned.add(name)
        self.working += self.declared(Origin("reference", name, (name,), place), series)
        return Name(name)

    def declared(self, origin: Origin, series: Series) -> list[Factor]:
        """The factors of a variable's own `phases`, with any prior that is not simply normal."""
        factors, prior = self.define(origin, series, self.phases[series.name]), series.variable.prior
        if prior is None or (prior.kind == "normal" and prior.support == (-np.inf, np.inf)):
            return factors
        return [replace(factor, prior=prior) for factor in factors]

    def working_variable(self, like: Series, clock: Clock | None) -> Series:
        """Add a hidden variable with the unit of another. The coupler must `define` it."""
        variable = Variable(mean=0, sd=0, unit=like.variable.unit, molar_mass=like.variable.molar_mass)
        return self.declare(self.working_name().name, variable, clock, hidden=True)

    def working_name(self) -> Name:
        """The name that the next working variable will have."""
        return Name(f"{REFERENCES}.coupler.{len(self.graph.series)}")

    def work(
        self,
        place: Place,
        clock: Clock | None,
        parts: Iterable[tuple[NDArray[np.intp], Formula, Formula]],
        *,
        reading: Clock | None = None,
        doc: str = "",
    ) -> Name:
        """Add a hidden variable that no conflict test removes, given its mean and sd in each run of slices.

        Its formulas are read at the times of `reading`, by default its own.
        """
        name = self.declare(self.working_name().name, Variable(mean=0, sd=0, doc=doc), clock, hidden=True).name
        origin = Origin("reference", name, (name,), place)
        self.working += [
            self.checked(Factor(origin, name, mean, sd, reading or clock, slices.astype(float)))
            for slices, mean, sd in parts
            if len(slices)
        ]
        return Name(name)

    def trust(self, name: str) -> float:
        """That of the model which a variable belongs to."""
        network = self.networks.get(self[name].model)
        return network.trust if network else 1.0

    def most_trusted(self, members: Sequence[Sequence[str]]) -> int:
        """Which member of a two-way coupler is upstream: the first, unless its model has less trust than another's."""
        return int(np.argmax([min(map(self.trust, variables)) for variables in members]))

    def like(self, formula: Formula, clock: Clock | None) -> Series:
        """A series outside the graph, with the unit of a formula, as the target of `convert`. Ratios are pure."""
        measured = self._measure(formula, clock, {})
        unit = None if measured.ratio and measured.unit.dimensionless else f"{measured.unit:C}"
        variable = Variable(mean=0, sd=0, unit=unit, molar_mass=measured.molar_mass)
        return Series(measured.source, variable, clock, 0, hidden=True)

    def convert(self, formula: Formula, target: Series, local: Mapping[str, Formula] | None = None) -> Formula:
        """Check a formula's names and dimension, and give it in the target's unit.

        `local` names stand for formulas that are in that unit already.
        """
        goal = self._measured(target, Name(target.name))
        known = {name: Measured(value, goal.unit, name, goal.molar_mass) for name, value in (local or {}).items()}
        return self._measure(formula, target.clock, known).to(goal)

    def _measure(self, formula: Formula, clock: Clock | None, local: Mapping[str, Measured]) -> Measured:
        def lookup(symbol: Name) -> Measured:
            name = symbol.name
            if name in self.graph.series:
                return self._measured(self.graph.series[name], symbol)
            known = [*BUILT_IN, *local]
            if name not in known and not self._is_constant(name):
                if name in self.graph.switches:
                    raise InputError(f"{name} is a switch. Let its states set a constant, and use that.")
                raise unknown("name", name, [*(s.name for s in self.graph.shown), *self.graph.constants, *known])
            if symbol.lag:
                raise InputError(f"{name} is not a variable, so it has no earlier slice. Remove the lag.")
            unit = self._time_unit(clock) if name == "time" else None
            return local.get(name) or Measured(BUILT_IN.get(name, symbol), parse_unit(unit), name)

        return measure(formula, lookup)

    def _time_unit(self, clock: Clock | None) -> str | None:
        clock = clock or self.graph.clock
        return clock.unit if clock else None

    def amount(self, formula: Formula, target: Series) -> Formula:
        """Like `convert`, for an sd or a value: where nothing in it has a unit, it is in the target's."""
        if isinstance(formula, Number) and not formula.unit:
            return formula
        if quantities(formula) or any(s.name in self.graph.series or s.name == "time" for s in names(formula)):
            return self.convert(formula, target)
        return self.convert(formula, replace(target, variable=Variable(mean=0, sd=0)))

    def log_amount(self, formula: Formula, target: Series) -> Formula:
        """An sd on a log scale, which is a pure number whatever the target's unit."""
        return self.amount(formula, replace(target, name="an sd on a log scale", variable=Variable(mean=0, sd=0)))

    def define(self, origin: Origin, target: Series, phases: Sequence[Conditional]) -> list[Factor]:
        """The factors that give a variable one conditional in each of its first slices, and the last in the rest."""
        if target.clock is None and len(phases) > 1:
            raise InputError(
                f"{target.name} has no slices, so it has no 'first'. Remove that, or add a clock ('time')."
            )
        if origin.kind != "model" and (times := target.refinement) > 1:
            stretched = [(_stretched(mean, times), sd) for mean, sd in phases]
            phases = [*(phase for phase in stretched[:-1] for _ in range(times)), stretched[-1]]
        return [
            self.checked(Factor(origin, target.name, mean, sd, target.clock, positions))
            for (mean, sd), positions in zip(phases, self.split(target, len(phases)), strict=False)
        ]

    def split(self, target: Series, phases: int) -> Iterable[np.ndarray]:
        """The positions that each phase covers, as far as the clock runs."""
        positions = np.arange(target.count, dtype=float)
        return (part for part in np.split(positions, range(1, phases)) if len(part))

    def own(self, target: Series, phase: int) -> Conditional:
        """A variable's own conditional in a given slice. Its sd is `FLAT` if it has none."""
        phases = self.phases[target.name]
        return phases[min(phase, len(phases) - 1)]

    def checked(self, factor: Factor) -> Factor:
        """The factor with its windows opened, once it is known to read only slices that exist."""
        if factor.origin.kind != "model" and windows_in(factor.mean):
            windows = Windows(self, factor.origin.place, self._time_unit(factor.clock))
            factor = replace(factor, mean=windows.opened(factor.mean, factor.clock))
        for read in factor.reads:
            if read.name in self.graph.series:
                if read.lag and self.graph.clock is None:
                    raise InputError(f"{read} needs a clock. Add one, as in time: {{step: 1, count: 10}}.")
                factor.locate(self.graph.series[read.name], read.lag)
            elif read.name == "time" and factor.clock is None:
                raise InputError("a static variable cannot depend on time. Remove 'static', or add a clock.")
        return factor

    def reference(self, series: Series) -> list[Conditional]:
        """The phases of a reference variable, with its formulas checked and converted."""
        phases = []
        for place, mean, sd in series.variable.phases:
            assert sd is not None
            with at(*place, "mean"):
                mean = self.convert(mean, series) if names(mean) else self.amount(mean, series)
            with at(*place, "sd"):
                phases.append((mean, self.amount(sd, series)))
        return phases or [(Number(0.0), FLAT)]

    def _is_constant(self, name: str) -> bool:
        model, _, local = name.partition(".")
        switches = (switch for key, switch in self.graph.switches.items() if key.startswith(f"{model}."))
        return name in self.graph.constants or any(local in switch.constants for switch in switches)

    def _measured(self, series: Series, symbol: Name) -> Measured:
        return Measured(symbol, parse_unit(series.variable.unit), series.name, series.variable.grams_per_mole)


def _stretched(formula: Formula, times: int) -> Formula:
    return substitute(formula, lambda symbol: Name(symbol.name, symbol.lag * times))
