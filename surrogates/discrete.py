"""A discrete Bayesian network over binned parameters and static outputs, learned by pgmpy."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise, product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.errors import InputError
from metamodel.formulas import Name, Source
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from metamodel.priors import Uniform

if TYPE_CHECKING:
    from metamodel.conversion.surrogate import Surrogate

FEW_VALUES, MOST_PARENTS = 12, 3


class Discrete(Kind):
    """Each variable gets bins with equal numbers of runs, the more the more runs. One with few values keeps them."""

    rank: ClassVar[float] = float("inf")

    def objection(self, task: Task) -> str:
        if task.inputs:
            return f"it cannot follow inputs that vary ({', '.join(task.inputs)})"
        varying = [name for name in task.outputs if name not in task.static]
        return f"it holds only static outputs, and {varying[0]} has slices" if varying else ""

    def fit(self, task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
        import pandas as pd
        from pgmpy.causal_discovery import ExpertKnowledge, HillClimbSearch
        from pgmpy.models import DiscreteBayesianNetwork
        from pgmpy.parameter_estimator import DiscreteBayesianEstimator
        from pgmpy.structure_score import BDeu

        names = [*task.parameters, *task.outputs]
        columns = [*runs.parameters.T, *(runs.outputs[name] for name in task.outputs)]
        spans = [_spans(column, int(np.clip(round(len(runs) ** (1 / 3)), 2, 10))) for column in columns]
        states = {name: list(range(len(own))) for name, own in zip(names, spans, strict=True)}
        table = pd.DataFrame({n: _binned(*pair) for n, *pair in zip(names, columns, spans, strict=True)})
        score = BDeu(table, equivalent_sample_size=1, state_names=states)

        def search(start: Any, causes: tuple[str, ...]) -> Any:
            forbidden = [
                (one, other) for one, other in product(names, names) if one not in causes or other in task.parameters
            ]
            options = {"max_indegree": MOST_PARENTS, "return_type": "dag", "show_progress": False}
            knowledge = ExpertKnowledge(forbidden_edges=forbidden)
            return HillClimbSearch(score, start, expert_knowledge=knowledge, **options).fit(table).causal_graph_

        # Outputs that resemble each other would be joined first, and could hide the parameters that act on them.
        graphs = [search(start, tuple(names)) for start in (None, search(None, task.parameters))]
        network = DiscreteBayesianNetwork(max(graphs, key=score.score).edges)
        network.add_nodes_from(names)
        network.fit(table, DiscreteBayesianEstimator(state_names=states, equivalent_sample_size=1))
        state: State = {"names": np.array(names)}
        for index, (name, own) in enumerate(zip(names, spans, strict=True)):
            cpd = network.get_cpds(name)
            parents, chances = [names.index(parent) for parent in cpd.variables[1:]], cpd.values
            # The runs may crowd near a posterior, so they do not show how likely a parameter's bins are.
            if name in task.parameters and (prior := task.model.parameters[name].prior):
                chances = np.diff([0, *prior.cdf(_cuts(own)), 1])
            state |= {f"spans {index}": own, f"parents {index}": np.array(parents, int), f"table {index}": chances}
        return state

    def variables(self, task: Task, state: State) -> dict[str, Variable]:
        names, variables = state["names"].tolist(), dict[str, Variable]()
        for name in task.outputs:
            index, rank = names.index(name), f"~{name} rank"
            parents = state[f"parents {index}"].tolist()
            source = _Quantile([state[f"spans {one}"] for one in (index, *parents)], state[f"table {index}"])
            variables[rank] = Inner(prior=Uniform(lower=0, upper=1), error=not task.stochastic)
            value = source.term("value", Name(rank), *(Name(names[one]) for one in parents))
            variables[name] = Variable(mean=value, sd=0, static=True)
        return variables


class _Quantile(Source):
    """The inverse of an output's distribution, given a rank and its parents. Within a bin, it is uniform."""

    def __init__(self, spans: list[Floats], table: Floats) -> None:
        self.own, *self.parents = spans
        self.table = np.moveaxis(table, 0, -1)

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        (ranks, *values), count = arguments.T, len(self.own)
        pairs = list(zip(values, self.parents, strict=True))
        chances = np.broadcast_to(self.table[tuple(_binned(*pair) for pair in pairs)], (len(ranks), count)).copy()
        for column, spans in pairs:  # far from all runs, nothing is known
            low, high = spans[0, 0], spans[-1, 1]
            chances[abs(column - (low + high) / 2) > high - low] = 1 / count
        totals, rows = chances.cumsum(axis=1), np.arange(len(ranks))
        picked = (totals[:, :-1] <= ranks[:, None]).sum(axis=1)
        share = (1 - (totals[rows, picked] - ranks) / chances[rows, picked]).clip(0, 1)
        low, high = self.own[picked].T
        return {"value": low + share * (high - low)}


def to_pgmpy(surrogate: Surrogate) -> Any:
    """The `DiscreteBayesianNetwork` of a discrete surrogate. A state is a value, or a bin as a pandas `Interval`."""
    import pandas as pd
    from pgmpy.factors.discrete import TabularCPD
    from pgmpy.models import DiscreteBayesianNetwork

    if getattr(surrogate, "method", None) != "discrete":
        raise InputError(f"expected a discrete surrogate, but got {surrogate!r:.60}. Use convert(model, 'discrete').")
    state, network = surrogate.fit().state, DiscreteBayesianNetwork()
    names, states = state["names"].tolist(), {}
    for index, name in enumerate(names):
        spans = state[f"spans {index}"]
        states[name] = [low if low == high else pd.Interval(low, high, "left") for low, high in spans.tolist()]
    network.add_nodes_from(names)
    for index, name in enumerate(names):
        parents, table = [names[one] for one in state[f"parents {index}"]], state[f"table {index}"]
        network.add_edges_from((parent, name) for parent in parents)
        own = {key: states[key] for key in (name, *parents)}
        network.add_cpds(TabularCPD(name, len(table), table.reshape(len(table), -1), parents, table.shape[1:], own))
    return network


def _spans(values: Floats, bins: int) -> Floats:
    """The two ends of each state. A value that fills a bin by itself, such as 0 below a threshold, is a state too."""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= FEW_VALUES:
        return np.column_stack([distinct, distinct])
    common = distinct[counts > len(values) / bins / 2]
    rest = values[~np.isin(values, common)]
    shares = np.linspace(0, 1, max(bins - len(common), 1) + 1)
    edges = np.unique([*np.quantile(rest, shares), *common[(common > rest.min()) & (common < rest.max())]]).tolist()
    spans = [(np.nextafter(low, high) if low in common else low, high) for low, high in pairwise(edges)]
    return np.array(sorted([*spans, *zip(common, common, strict=True)]))


def _cuts(spans: Floats) -> Floats:
    return np.asarray(np.maximum((spans[:-1, 1] + spans[1:, 0]) / 2, np.nextafter(spans[:-1, 0], np.inf)))


def _binned(values: Floats, spans: Floats) -> NDArray[np.intp]:
    return np.searchsorted(_cuts(spans), values, side="right")
