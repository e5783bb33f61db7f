"""A fitted surrogate: what it predicts, how well, and where."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from metamodel import plugins
from metamodel.conversion.kind import Kind, State
from metamodel.conversion.networks import Part
from metamodel.conversion.task import Design, Runs, Task
from metamodel.formulas import Number
from metamodel.graph.compile import compile_graph
from metamodel.graph.factor import FLAT
from metamodel.inference.labels import all_nodes
from metamodel.inference.marginals import quietly
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable

DRAWS = 64
"""Of a surrogate's noise, for each run."""
MARGIN = 0.1
"""A value is outside the training region once it is beyond the runs by this share of their range."""
Z90 = 1.6448536269514722


class Prediction(NamedTuple):
    """Each is by run and, unless the output is static, by slice. `doubt` is the part of the sd that runs reduce."""

    centre: Floats
    sd: Floats
    doubt: Floats


class Score(NamedTuple):
    """On runs that were held out."""

    error: float
    """In root mean square, as a share of the output's range."""
    coverage: float
    """Of the 90% intervals."""
    log_score: float
    runs: int


@dataclass(frozen=True, eq=False)
class Learned:
    """What a kind, by the name of its `method`, made of some runs."""

    task: Task
    runs: Runs
    method: str
    state: State
    scores: dict[str, Score] = field(default_factory=dict)

    @cached_property
    def kind(self) -> Kind:
        kind: Kind = plugins.load("surrogates", self.method)()
        return kind

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """The outputs and their working variables."""
        return self.kind.variables(self.task, self.state)

    def scored(self, scores: dict[str, Score]) -> Learned:
        """The same, with other scores."""
        other = replace(self, scores=scores)
        vars(other).update({key: value for key, value in vars(self).items() if key != "scores"})
        return other

    def __reduce__(self) -> tuple[type[Learned], tuple[object, ...]]:
        """Machine code belongs to its process."""
        return Learned, (self.task, self.runs, self.method, self.state, self.scores)

    @cached_property
    def _conditionals(self) -> tuple[Conditional, Conditional]:
        """With all its noise, and with only its doubt."""
        task = self.task
        graph = compile_graph(None, {task.model.name: Part(task).network(self.variables)}, {}, ())
        given = [f"{task.model.name}.{name}" for name in (*task.parameters, *task.inputs)]

        def is_chance(name: str | None) -> bool:
            own = graph.series[str(name)].variable
            return own.role == "output" and not (isinstance(own, Inner) and own.error)

        quiet = [
            replace(factor, sd=Number(0.0), prior=None) if is_chance(factor.target) and factor.sd != FLAT else factor
            for factor in graph.factors
        ]
        whole = Conditional(graph, given)
        return whole, Conditional(replace(graph, factors=tuple(quiet)), given) if task.stochastic else whole

    @quietly
    def predict(self, design: Design, *, sds: bool = True) -> dict[str, Prediction]:
        """By whole rollouts of its network. Without `sds` it takes one for each run, with no noise."""
        task, (whole, doubted), count = self.task, self._conditionals, len(design.parameters)
        outputs = [whole.graph[f"{task.model.name}.{name}"] for name in task.outputs]
        columns = [*design.parameters.T, *(design.inputs if task.clock else design.inputs[..., 0]).swapaxes(0, 1)]
        nodes, rng = all_nodes(outputs), np.random.default_rng(0)

        def moments(conditional: Conditional, draws: int, noise: float = 1.0) -> Floats:
            parts = []
            for rows in np.array_split(np.arange(count), -(-count * draws // 512)):
                values = {name: own[rows].repeat(draws, axis=0) for name, own in zip(whole.given, columns, strict=True)}
                drawn = conditional.draw(values, rng, nodes, sets=len(rows) * draws, noise=noise).values
                drawn = drawn.reshape(len(rows), draws, len(nodes))
                parts.append([drawn.mean(axis=1), drawn.std(axis=1, ddof=min(1, draws - 1))])
            return np.concatenate(parts, axis=1)

        variables = self.variables.values()
        noisy = sds and any(own.prior or any(sd != Number(0.0) for *_, sd in own.phases) for own in variables)
        centre, sd = moments(whole, DRAWS) if noisy else moments(whole, 1, 0.0)
        centre = moments(whole, 1, 0.0)[0] if noisy and not task.stochastic else centre
        every = np.array([centre, sd, moments(doubted, DRAWS // 2)[1] if task.stochastic else sd])
        blocks = np.split(every, np.cumsum([series.count for series in outputs[:-1]], dtype=int), axis=2)
        return {
            series.local_name: Prediction(*(block if series.clock else block[..., 0]))
            for series, block in zip(outputs, blocks, strict=True)
        }

    @quietly
    def score(
        self, runs: Runs, tolerance: Mapping[str, float], found: Mapping[str, Prediction] | None = None
    ) -> dict[str, Score]:
        """An error far within the `tolerance` counts as covered. `found` saves predicting."""
        scores, found = {}, found or self.predict(runs.design)
        for name, size in ranges(self.runs).items():
            gaps = np.nan_to_num(runs.outputs[name] - found[name].centre, nan=np.inf) / size
            sd = np.hypot(np.nan_to_num(found[name].sd), 0.1 * tolerance[name]) / size
            fit = -np.mean(np.log(sd) + 5 * np.log1p((gaps / sd) ** 2 / 9))  # Student's, so that one run cannot decide
            scores[name] = Score(
                float(np.sqrt(np.mean(gaps**2))), float(np.mean(abs(gaps) <= Z90 * sd)), float(fit), len(runs)
            )
        return scores

    @quietly
    def beyond(self, design: Design) -> Floats:
        """For each run and each parameter and input, how far it lies outside the training region, in its widths."""
        if not self.kind.learned:
            return np.zeros((len(design.parameters), len(self.task.parameters) + len(self.task.inputs)))
        logs = self.task.logarithmic
        seen, asked = (np.where(logs, np.log(own.parameters), own.parameters)[..., None] for own in (self.runs, design))
        parts = []
        for known, values in ((seen, asked), (self.runs.inputs, design.inputs)):
            low, high = known.min(axis=(0, 2)), known.max(axis=(0, 2))
            excess = np.maximum(low - values.min(axis=2), values.max(axis=2) - high)
            parts.append(excess / np.maximum(high - low, 1e-6 * abs(high) + 1e-300))
        return np.asarray(np.maximum(0, np.nan_to_num(np.hstack(parts), nan=1e9, posinf=1e9) - MARGIN))


def ranges(runs: Runs) -> dict[str, float]:
    """Of each output, without its most extreme runs. That of a constant, up to rounding, is its size."""
    found = {}
    for name, values in runs.outputs.items():
        own = values.reshape(len(values), -1)
        spread = float(np.quantile(own.max(axis=1), 0.95) - np.quantile(own.min(axis=1), 0.05))
        size = float(abs(own).max()) or 1.0
        found[name] = next((one for one in (spread, float(np.ptp(own))) if one > 1e-11 * abs(own).min()), size)
    return found
