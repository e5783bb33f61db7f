"""Tests in a graph that is too wide to solve again for each: every group meets only the models near it.

Leaving observations out does not change the distribution of the others, so each test keeps its rate of false alarms. It
loses only the power that distant models would add.
"""

import gc
from collections.abc import Iterable, Sequence
from dataclasses import replace

from metamodel.conflicts.bench import Bench, Outcome
from metamodel.conflicts.groups import Group
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import REFERENCES
from metamodel.graph.graph import Scenario
from metamodel.inference.sparse.width import carried, variables_of, work
from metamodel.progress import progress

USUAL_WIDTH, GROWTH = 36, 2
"""A neighbourhood may carry so many values from slice to slice, or so many times what its widest model carries."""
MOST_WORK, TOTAL_WORK = 500_000_000, 40_000_000_000
"""For one test and for all, in the units of `work`: about a second, and a minute."""
NOT_TESTED = "Not tested, since the metamodel is too wide here."


class Neighbourhoods:
    """Parts of a graph that stand on their own: whole models, with all that they follow from."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.carried = graph, carried(graph)
        self._held = {factor: variables_of(graph, factor) for factor in (*graph.factors, *graph.checks)}
        self._needs: dict[str, list[str]] = {name: [] for name in graph.series}
        self._factors: dict[str, list[Factor]] = {name: [] for name in graph.series}
        self._models: dict[str, list[str]] = {}
        for name, series in graph.series.items():
            self._models.setdefault(name if series.model == REFERENCES else series.model, []).append(name)
        self._model = {name: names for names in self._models.values() for name in names}
        for factor, names in self._held.items():
            for name in names:
                self._factors[name].append(factor)
            if factor.target:
                self._needs[factor.target] += names

    def _closed(self, names: Iterable[str], known: dict[str, None]) -> dict[str, None]:
        """What must be added to the `known` series to have these."""
        found = dict.fromkeys(name for name in names if name not in known)
        for current in (queue := list(found)):
            new = [name for name in (*self._needs[current], *self._model[current]) if name not in known]
            queue += [name for name in dict.fromkeys(new) if name not in found]
            found |= dict.fromkeys(new)
        return found

    def work(self, names: Iterable[str]) -> int:
        """Of solving these series."""
        return work(self.graph, self.carried, names)

    def around(self, group: Group, reach: int = 1) -> frozenset[str]:
        """The series that a group needs, then the nearest others that fit in `reach` times the usual width."""
        kept = self._closed((name for factor in group.factors for name in self._held[factor]), {})
        if self.work(kept) > MOST_WORK:
            return frozenset(kept)
        widest = max((sum(self.carried[own] for own in self._model[name]) for name in kept), default=0)
        room = reach * max(USUAL_WIDTH, GROWTH * widest) - sum(self.carried[name] for name in kept)
        for current in (queue := list(kept)):
            for factor in self._factors[current]:
                more = self._closed(self._held[factor], kept)
                width = sum(self.carried[name] for name in more)
                if more and width <= max(0, room) and self.work([*kept, *more]) <= MOST_WORK:
                    kept |= more
                    queue += more
                    room -= width
        return frozenset(kept)

    def holds(self, names: frozenset[str], factors: Iterable[Factor]) -> bool:
        """Whether these factors are about those series alone."""
        return all(names.issuperset(self._held[factor]) for factor in factors)

    def part(self, names: frozenset[str]) -> Graph:
        """The graph of these series, with the factors that are about them alone."""
        graph, series, start = self.graph, {}, 0
        for name in (name for name in graph.series if name in names):
            series[name] = replace(graph.series[name], start=start)
            start += series[name].count
        factors, checks = (tuple(f for f in own if self.holds(names, [f])) for own in (graph.factors, graph.checks))
        own = tuple(factor for factor in graph.own if names.issuperset(variables_of(graph, factor)))
        return replace(graph, series=series, own=own, factors=factors, checks=checks, memo={})


class NearbyBench:
    """Like `Bench`, with Bonferroni's correction."""

    def __init__(self, graph: Graph, scenario: Scenario, ignored: Sequence[Factor] = ()) -> None:
        self.near, self.scenario, self.ignored = Neighbourhoods(graph), scenario, ignored

    def run(self, groups: Sequence[Group], level: float) -> list[Outcome]:
        """Test each group, and correct for their number."""
        near, shared = self.near, dict[frozenset[str], list[Group]]()
        for group in groups:
            shared.setdefault(near.around(group), []).append(group)
        outcomes, left = dict.fromkeys(groups, Outcome(note=NOT_TESTED)), TOTAL_WORK
        for names in progress(sorted(shared, key=near.work), "Testing for conflicts"):
            left -= (cost := near.work(names) * (1 + len(shared[names])))
            if near.work(names) > MOST_WORK or left < 0:
                break
            if (left + cost) // MOST_WORK != left // MOST_WORK:
                gc.collect()  # a system and its factorisations refer to each other, so their memory would pile up
            part = near.part(names)
            bench = Bench(part, self.scenario, [factor for factor in self.ignored if near.holds(names, [factor])])
            models = len({series.model for series in part.series.values()} - {REFERENCES})
            note = f"Tested within the nearest {f'{models} models' if models > 1 else 'model'}."
            outcomes |= {group: replace(bench.outcome(group), note=note) for group in shared[names]}
        count = max(1, sum(bool(outcome.freedom) for outcome in outcomes.values()))
        return [replace(outcome, p=min(outcome.p_alone * count, 1.0)) for outcome in outcomes.values()]
