"""The factor graph of a metamodel: what every engine, test and drawing starts from."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from metamodel.errors import InputError, Place, at, unknown
from metamodel.formulas import Formula, Name, Number, evaluate, names, substitute
from metamodel.graph.factor import FLAT, REFERENCES, Factor, Series
from metamodel.networks import Clock, Switch

MAX_NODES = 20_000_000
MAX_SCENARIOS = 256


@dataclass(frozen=True)
class Scenario:
    """One state of every switch, with its prior probability and the constants that follow."""

    probability: float
    states: dict[str, str]
    constants: dict[str, float]


@dataclass(frozen=True, eq=False)
class Graph:
    """Series and the factors over them. Constants stay symbolic in the factors, so changing one compiles nothing.

    `own` holds the conditionals as the surrogates declare them, before couplers replace any. `memo` is shared by
    graphs that differ only in numbers or evidence: an engine keeps there what it can use again.

    `trust` is that of each model and coupler, by its place, where it is below 1. `copies` gives, for each condition of
    the evidence, the series that stands in it for each that it changes.
    """

    clock: Clock | None
    series: dict[str, Series]
    own: tuple[Factor, ...]
    factors: tuple[Factor, ...]
    checks: tuple[Factor, ...]
    constants: dict[str, float]
    switches: dict[str, Switch]
    memo: dict[Any, Any] = field(default_factory=dict)
    trust: dict[Place, float] = field(default_factory=dict)
    copies: dict[str, dict[str, str]] = field(default_factory=dict)

    def __getitem__(self, variable: str | Name) -> Series:
        name = variable.name if isinstance(variable, Name) else str(variable).replace("`", "")
        if name in self.switches:
            raise InputError(f"{name} is a switch, not a normal variable. Fix it with its 'value'.")
        if name not in self.series:
            raise unknown("variable", name, (series.name for series in self.shown))
        return self.series[name]

    @property
    def size(self) -> int:
        """The number of nodes."""
        last = next(reversed(self.series.values()))
        return last.start + last.count

    @property
    def shown(self) -> list[Series]:
        """The variables that the user declared."""
        return [series for series in self.series.values() if not series.hidden]

    @cached_property
    def originals(self) -> dict[str, str]:
        """For each series that belongs to a condition, the one that it is a copy of."""
        return {copy: name for copies in self.copies.values() for name, copy in copies.items()}

    def role(self, name: str) -> str:
        """That which a variable has in its model. A copy is an output itself, and this is the role of its original."""
        return self.series[self.originals.get(name, name)].variable.role

    def without_copies(self) -> Graph:
        """The graph under no condition. It keeps all the evidence, which still names the copies."""
        copies = self.originals

        def kept(factors: Iterable[Factor]) -> tuple[Factor, ...]:
            return tuple(
                f
                for f in factors
                if f.origin.place[0] == "evidence" or {f.target, *(r.name for r in f.reads)}.isdisjoint(copies)
            )

        series = {name: own for name, own in self.series.items() if name not in copies}
        return replace(self, series=series, own=kept(self.own), factors=kept(self.factors), checks=kept(self.checks))

    def nodes(self, variable: str | Name, time: ArrayLike | None = None) -> NDArray[np.intp]:
        """A variable's nodes, at the given times or at all. For one time, or a static variable, the array is 0-d."""
        series = self[variable]
        if series.clock is None:
            return np.array(series.start)
        with at(series.name):
            return np.asarray(series.start + (np.arange(series.count) if time is None else series.clock.slices(time)))

    def node(self, variable: str | Name, time: float | str | None = None) -> int:
        """A variable's node at one time, by default the last."""
        if time is not None and np.ndim(time):
            raise InputError(f"expected one time, but got {time!r:.60}. Ask for each in turn.")
        return int(self[variable].nodes.stop) - 1 if time is None else int(self.nodes(variable, time))

    def describe(self, node: int) -> str:
        """A phrase that names a node."""
        series = next(series for series in self.series.values() if node < series.nodes.stop)
        return series.at(node - series.start)

    def scenarios(self) -> Iterator[Scenario]:
        """Each combination of the switches' states that is possible."""
        choices = {name: switch.probabilities for name, switch in self.switches.items()}
        if math.prod(map(len, choices.values())) > MAX_SCENARIOS:
            raise InputError(f"the switches have more than {MAX_SCENARIOS} combinations. Give some of them a value.")
        for combination in product(*choices.values()):
            states, constants = dict(zip(choices, combination, strict=True)), dict(self.constants)
            for name, state in states.items():
                model = name.partition(".")[0]
                constants |= {f"{model}.{key}": value for key, value in self.switches[name].states[state].items()}
            yield Scenario(math.prod(choices[name][state] for name, state in states.items()), states, constants)

    def in_states(self, states: Mapping[str, str]) -> Graph:
        """The graph with each switch fixed."""
        return replace(self, switches={name: own.replace(value=states[name]) for name, own in self.switches.items()})

    def conditionals(self, name: str) -> list[Factor]:
        """The factors that define a variable."""
        return [factor for factor in self.factors if factor.target == name]

    def prior(self, name: str) -> list[Factor]:
        """The conditionals that say where a variable lies. Those that carry on its own past only say how it drifts."""
        return [factor for factor in self.conditionals(name) if all(read.name != name for read in factor.reads)]

    def behind(self, name: str) -> list[str]:
        """The variables of models that a reference stands for. A model's variable stands for itself."""
        seen, queue = {name}, [name]
        for current in queue:
            for factor in self.conditionals(current) if self.series[current].model == REFERENCES else ():
                found = [r.name for r in factor.reads if r.name in self.series and r.name not in seen]
                queue += dict.fromkeys(found)
                seen.update(found)
        return [current for current in queue if self.series[current].model != REFERENCES]

    def downstream(self, sources: Iterable[str]) -> set[str]:
        """These variables, and all whose conditionals depend on them."""
        children: dict[str, set[str]] = {}
        for factor in self.factors:
            for read in factor.reads if factor.target else ():
                children.setdefault(read.name, set()).add(str(factor.target))
        reached = set(queue := list(sources))
        for current in queue:
            queue += children.get(current, set()) - reached
            reached |= children.get(current, set())
        return reached

    def flat(self) -> list[str]:
        """The variables that have no distribution of their own."""
        return [factor.target for factor in self.factors if factor.target and factor.sd == FLAT]

    def agreements(self, name: str) -> list[Factor]:
        """The terms of the two-way couplers that a variable is in, itself or through a reference."""
        terms = [factor for factor in self.factors if factor.origin.kind == "coupler" and not factor.target]
        places = {factor.origin.place for factor in terms}
        places = {
            factor.origin.place
            for factor in self.factors
            if factor.origin.place in places
            if any(name in (member, *self.behind(member)) for member in factor.origin.variables)
        }
        return [factor for factor in terms if factor.origin.place in places]

    def learned_widths(self) -> list[str]:
        """The references with priors that are in the sds of agreements."""
        terms = (factor for factor in self.factors if factor.origin.kind == "coupler" and not factor.target)
        read = dict.fromkeys(symbol.name for factor in terms for symbol in names(factor.sd))
        references = (name for name in read if name in self.series and self.series[name].model == REFERENCES)
        return [name for name in references if any(factor.prior for factor in self.conditionals(name))]

    def memoryless(self) -> list[str]:
        """The parameters that are drawn afresh in each slice, so that no slice says anything about another."""
        tied = {
            factor.target
            for factor in self.factors
            if factor.origin.kind == "coupler" or any(read.name in self.series for read in factor.reads)
        }
        return [s.name for s in self.shown if s.variable.role == "parameter" and s.count > 1 and s.name not in tied]

    def checks_at(self, constants: Mapping[str, float]) -> tuple[Factor, ...]:
        """The checks, in the slices where these constants do not make them void."""
        checks = []
        for check in self.checks:
            times = check.clock.times[check.positions.astype(int)] if check.clock else None
            void = evaluate(check.void or Number(0.0), {**constants, "time": times})
            if not np.all(void):
                checks.append(replace(check, positions=check.positions[void == 0]) if np.any(void) else check)
        return tuple(checks)

    def cut_off(self) -> list[str]:
        """The parameters that a coupler replaces, or separates from a variable that they acted on."""
        before, kept = replace(self, factors=self.own), set(self.factors)
        replaced = {f.target for f in self.own if f not in kept} - {f.target for f in kept if f.pooled}
        return [
            name
            for name, series in self.series.items()
            if replaced and series.variable.role == "parameter"
            if name in replaced or before.downstream([name]) - self.downstream([name])
        ]

    def alone(self) -> Graph:
        """The surrogates with no references, couplers or evidence. Every node keeps its place."""
        defined = {factor.target for factor in self.own}
        blank = (
            replace(factor, mean=Number(0.0), sd=FLAT, values=None, sds=None, prior=None)
            for factor in self.factors
            if factor.target and factor.target not in defined
        )
        return replace(self, factors=(*self.own, *blank), checks=(), trust={})

    def with_shadows(self) -> tuple[Graph, Mapping[str, str]]:
        """Add a copy of each surrogate that runs on the joint graph's inputs. Also returns the name of each copy."""
        series = dict(self.series)
        copies = {f.target: f"{f.target}.alone" for f in self.own if f.target and self.role(f.target) != "input"}
        for name, copy in copies.items():
            series[copy] = replace(
                series[name], name=copy, start=next(reversed(series.values())).nodes.stop, hidden=True
            )

        def renamed(formula: Formula) -> Formula:
            return substitute(formula, lambda symbol: Name(copies.get(symbol.name, symbol.name), symbol.lag))

        shadows = (
            replace(factor, target=copies[factor.target], mean=renamed(factor.mean), sd=renamed(factor.sd))
            for factor in self.own
            if factor.target in copies
        )
        return replace(self, series=series, factors=(*self.factors, *shadows), memo={}), copies
