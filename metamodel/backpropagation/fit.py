"""A model that runs, before and after its update, against the evidence on its outputs."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from metamodel.backpropagation.updated import FIT_COLUMNS
from metamodel.conversion.assembly import design_from, instances
from metamodel.conversion.running import Runner
from metamodel.errors import InputError
from metamodel.formulas import names
from metamodel.graph import Graph
from metamodel.graph.factor import REFERENCES
from metamodel.graph.observing import Observation, observations
from metamodel.inference import Posterior
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.inference.nonlinear.point import Point
from metamodel.inference.representative import representative
from metamodel.inference.restated import Restated

STAGES = ("before", "after")
REPEATS = 8
"""The runs of a stochastic model that are averaged."""


class Fit:
    """`values` are one draw of the nodes of the fitted graph, in these `states` of the switches.

    Nothing runs until a result is asked for, and then once for each stage and condition.
    """

    def __init__(self, posterior: Posterior, model: str, values: Floats, states: Mapping[str, str], seed: int) -> None:
        assert isinstance(posterior.solution, Restated)
        self.posterior, self.values, self.seed = posterior, values, seed
        self.graph, self.task = posterior.fitted.graph.in_states(states), posterior.solution.learned[model].task
        self._constants, self._instances = next(self.graph.scenarios()).constants, [*instances(self.graph, self.task)]
        outputs = {own[name].name for own in self._instances for name in self.task.outputs}
        self.evidence = [
            factor
            for factor in observations(self.graph)
            if any(outputs.intersection(self.graph.behind(name)) for name in factor.origin.variables)
        ]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each data set. The errors are on the scale of its noise."""
        rows = []
        for label, own in self._rows.groupby("source", sort=False):
            gaps = own[list(STAGES)].sub(own.value, axis=0)
            errors = gaps.div(own.sd.where(own.sd > 0), axis=0).pow(2).mean(skipna=False) ** 0.5
            shares = 1 - gaps.pow(2).mean(skipna=False) / (own.value.var(ddof=0) or np.nan)
            rows.append((label, len(own), *errors, *shares))
        return pd.DataFrame(rows, columns=FIT_COLUMNS)

    @cached_property
    @quietly
    def curves(self) -> pd.DataFrame:
        """In the data's terms: each `value`, one sd to each side and the runs there; then the runs' whole courses."""
        tables = []
        for index, factor in enumerate(self.evidence):
            own = self._rows[self._rows.part == index]
            own = own.assign(lower=own.value - own.sd, upper=own.value + own.sd).drop(columns="sd")
            if factor.clock:
                whole = replace(factor, positions=np.arange(factor.clock.count, dtype=float))
                with suppress(InputError):  # a lag has no value in the first slice
                    courses = pd.DataFrame({stage: self._predicted(whole, stage) for stage in STAGES})
                    own = pd.concat([own, courses.assign(source=factor.origin.label, part=index, time=whole.times)])
            numbers = ["value", "lower", "upper", *STAGES]
            tables.append(own.assign(**factor.base ** own[numbers]) if factor.base else own)
        return pd.concat(tables, ignore_index=True)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        tables = [
            pd.DataFrame(
                {"source": factor.origin.label, "part": index, "time": factor.times, "value": factor.values}
                | {"sd": self._points["after"].sd(factor)}
                | {stage: self._predicted(factor, stage) for stage in STAGES}
            )
            for index, factor in enumerate(self.evidence)
        ]
        return pd.concat(tables, ignore_index=True)

    @quietly
    def _predicted(self, factor: Observation, stage: str) -> Floats:
        """An estimated scale suits the updated model only, so each stage takes the scale that suits it best."""
        mean = (point := self._points[stage]).value(factor, factor.mean)
        if not any(symbol.name in self.graph.series for symbol in names(factor.scale)):
            return mean
        alike = [f for f in self.evidence if (f.scale, f.base) == (factor.scale, factor.base)]
        each = [(f.values, point.value(f, f.mean), self._points["after"].sd(f) ** -2.0) for f in alike]
        values, means, weights = np.hstack([np.array(part) for part in each])
        if factor.base:
            return np.asarray(mean + weights @ (values - means) / weights.sum())
        return np.asarray(mean * (weights @ (values * means)) / (weights @ means**2))

    @cached_property
    def _points(self) -> dict[str, Point]:
        task, metamodel, stages = self.task, self.posterior.metamodel, np.array([self._as_it_came(), self.values])
        repeats, name = REPEATS if task.stochastic else 1, task.model.name
        given = {
            key: np.array([stage[own[key].nodes] for stage in stages for own in self._instances]).repeat(repeats, 0)
            for key in (*task.parameters, *task.inputs)
        }
        seconds = metamodel.converted[name].probe(metamodel.parts[name].task.clock).seconds
        run = Runner(self.seed, seconds)  # by now the inference's executor may be shut down
        runs, ok = run.every(task, *design_from(task, given, 2 * len(self._instances) * repeats))
        for key, found in runs.outputs.items():
            means = np.where(ok, found.T, np.nan).T.reshape(2, len(self._instances), repeats, -1).mean(axis=2)
            for index, own in reversed(list(enumerate(self._instances))):  # conditions may share the plain model's
                stages[:, own[key].nodes] = means[:, index]
        stages = _with_references(self.graph, self.evidence, stages)
        return {stage: Point(self.graph, self._constants, own) for stage, own in zip(STAGES, stages, strict=True)}

    def _as_it_came(self) -> Floats:
        """The draw, with the model's own values or those of its calibration, and what conditions make of them."""
        task, values, (plain, *others) = self.task, self.values.copy(), self._instances
        own = {name: task.model.parameters[name].nominal for name in task.parameters}
        if belief := self.posterior.metamodel.parts[task.model.name].belief:
            draws = belief.draw(1000, np.random.default_rng(0))
            own |= dict(zip(belief.names, draws[representative(draws)], strict=True))
        for name, value in own.items():
            values[plain[name].start] = value
        for series in (one[name] for one in others for name in task.parameters if one[name] != plain[name]):
            [factor] = self.graph.conditionals(series.name)
            if factor.origin.kind != "coupler":
                values[series.start] = Point(self.graph, self._constants, values).value(factor, factor.mean)[0]
        return values


def _with_references(graph: Graph, evidence: Sequence[Observation], stages: Floats) -> Floats:
    """The values with the references and windows that lie between the models and the evidence, without noise."""
    derived = dict.fromkeys(_derived(graph, [read.name for factor in evidence for read in factor.reads]))
    if not derived:
        return stages
    factors = tuple(factor for factor in graph.factors if factor.target in derived)
    read = (graph.series.get(symbol.name) for factor in factors for symbol in factor.reads)
    given = {s.name: stages[:, s.nodes if s.clock else s.start] for s in read if s and s.name not in derived}
    nodes = np.concatenate([graph.nodes(name).ravel() for name in derived])
    conditional = Conditional(replace(graph, factors=factors), given)
    stages[:, nodes] = conditional.draw(given, np.random.default_rng(0), nodes, sets=len(stages), noise=0.0).values
    return stages


def _derived(graph: Graph, queue: list[str]) -> Iterator[str]:
    for name in queue:
        if name in graph.series and graph[name].model == REFERENCES:
            parents = {read.name for factor in graph.conditionals(name) for read in factor.reads} & graph.series.keys()
            if parents - {name} or graph[name].hidden:
                queue += sorted(parents.difference(queue))
                yield name
