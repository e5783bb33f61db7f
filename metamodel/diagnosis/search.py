"""From the rows that are in conflict to distinct conflicts, each with the faults that would resolve it."""

import math
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

import networkx as nx

from metamodel.conflicts.groups import Group
from metamodel.conflicts.verdicts import Tests
from metamodel.diagnosis.faults import Fault, Faults
from metamodel.diagnosis.layout import Layout, Part
from metamodel.diagnosis.trials import Trials
from metamodel.progress import progress

MOST_CONFLICTS, MOST_SUSPECTS, MOST_ROWS = 6, 40, 60
NEAREST = 13
"""In a graph with too many suspects, how many are tried around each row in conflict."""


@dataclass
class Cause:
    """One conflict: the best of the `faults` of each suspect, likeliest first, given those of the `others`.

    `rows` are the groups in conflict that it accounts for, and `signs` all those in which it shows.
    """

    faults: list[Fault]
    others: list[Fault]
    signs: list[Group]
    rows: list[Group] = field(default_factory=list)


class Search:
    """Finds the `causes` of the tests that failed. `untried` parts were too far from the worst rows."""

    def __init__(self, tests: Tests) -> None:
        self.tests = tests
        checks = [factor for group in tests.failed if group.kind == "driver" for factor in group.factors]
        self.layout = layout = Layout(tests.graph, tests.scenario, checks)
        # No surprise measures a certain contradiction, and an input's prior is left out of the other tests already.
        plain = [group for group in tests.failed if group in tests.given or not tests.outcomes[group].freedom]
        failed = [group for group in tests.failed if group not in plain]
        strained = [g for g in tests.ranked if g.kind != "driver" and tests.outcomes[g].p_alone < tests.level]
        parts, self.untried = _near(layout, [layout.owner(group.factors[0]) for group in failed])
        watched = (group for group in dict.fromkeys([*failed, *strained]) if group not in plain)
        self.watched = [group for group in watched if layout.owner(group.factors[0]) in parts][:MOST_ROWS]

        faults = Faults(layout, {name for group in self.watched for name in group.origin.variables})
        self.trials = Trials(faults, (factor for group in plain for factor in group.factors))
        self.pool: list[Fault] = []
        # With only drivers in conflict, nothing measures what lies upstream, and nearly any removal would silence them.
        measured = any(group.kind != "driver" for group in failed)
        for part in progress(parts, "Trying each suspect"):
            tried = faults.of(part) if measured else faults.simplest(part)
            self.pool += [fault for fault in tried if self.trials.gain([fault]).p < tests.level]
        chosen = self._fewest()
        self.causes = [self._cause(fault, chosen) for fault in chosen]
        for group in failed if chosen else ():
            if group in self.watched and self.trials.p(group, chosen) >= tests.bar:
                min(self.causes, key=lambda cause: self.trials.p(group, cause.others)).rows.append(group)
        self.causes = [cause for cause in self.causes if cause.rows]
        self.causes += [Cause(self._evident(group), chosen, [group], [group]) for group in plain]

    def _failing(self, faults: Collection[Fault]) -> list[Group]:
        return [group for group in self.watched if self.trials.p(group, faults) < self.tests.bar]

    def _clears(self, faults: Collection[Fault], groups: Iterable[Group]) -> bool:
        return all(self.trials.p(group, faults) >= self.tests.bar for group in groups)

    def _ranked(self, pool: Iterable[Fault], given: Collection[Fault]) -> list[Fault]:
        """The faults that explain something further, best first. Equals keep their order."""
        gains = {fault: self.trials.gain([fault], given) for fault in pool}
        useful = (fault for fault, gain in gains.items() if gain.p < self.tests.level)
        return sorted(useful, key=lambda fault: -float(f"{gains[fault].score:.5g}"))

    def _fewest(self) -> list[Fault]:
        """A wild fault can pass off two conflicts as one, so it has to beat the best account that has none."""
        tame = self._greedy([fault for fault in self.pool if fault.form != "wild"])
        if len(tame) == 1 and self._clears(tame, self.watched):
            return tame
        price = 2 * math.log(max(2, len(self.pool)))  # of having picked each fault from so many

        def merit(faults: list[Fault]) -> tuple[bool, float]:
            return self._clears(faults, self.watched), self.trials.gain(faults).score - price * len(faults)

        return max(tame, self._greedy(self.pool), key=merit)

    def _greedy(self, pool: Sequence[Fault]) -> list[Fault]:
        chosen: list[Fault] = []
        while len(chosen) < MOST_CONFLICTS and (failing := self._failing(chosen)):
            # Two accounts of one variable differ only while something stirs them. To blame that for several such
            # differences would pass them off as one, so they stay apart unless data show a common cause.
            if (flagged := [g for g in failing if g in self.tests.failed]) and {g.kind for g in flagged} == {"driver"}:
                chosen.append(self.trials.tested(flagged[0])[0])
                continue
            if not (ranked := self._ranked(pool, chosen)):
                break
            order = list(dict.fromkeys([*failing, *self.watched]))
            chosen.append(next((fault for fault in ranked if self._clears([*chosen, fault], order)), ranked[0]))
        failing = self._failing(chosen)
        passing = [group for group in self.watched if group not in failing]
        for fault in list(chosen):  # a later one may have made an earlier one needless
            if self._clears(others := [other for other in chosen if other is not fault], passing):
                chosen = others
        return chosen

    def _cause(self, fault: Fault, chosen: list[Fault]) -> Cause:
        """Its suspects are the parts that can take the place of this fault, beside the others that were chosen."""
        trials, others, failing = self.trials, [other for other in chosen if other is not fault], self._failing(chosen)
        passing = sorted((g for g in self.watched if g not in failing), key=lambda group: trials.p(group, others))
        ranked, found = self._ranked(self.pool, others), dict[Part, Fault]()
        checks = [group for group in passing if group.kind == "driver" and fault is trials.tested(group)[0]]
        evident = [own for group in checks for own in self._evident(group)]
        ranked = [own for own in ranked if own.part not in {other.part for other in evident}]
        for form in ("lasting",) if evident else ("lasting", "removed", "wild"):
            if form == "wild" and fault.form != "wild" and any(own.form == "lasting" for own in found.values()):
                break
            for candidate in (candidate for candidate in ranked if candidate.form == form):
                if candidate.part not in found and self._clears([*others, candidate], passing):
                    found[candidate.part] = candidate
        signs = [group for group in passing if trials.p(group, others) < self.tests.level * trials.p(group, chosen)]
        return Cause(evident + [own for own in ranked if found.get(own.part) is own] or [fault], others, signs)

    def _evident(self, group: Group) -> list[Fault]:
        """The suspects of a conflict that needs no search: the parts that meet in it."""
        layout, graph, first = self.layout, self.layout.graph, group.factors[0]
        if group.kind == "input":
            name = group.origin.variables[0]
            data = (f for f in graph.factors if f.origin.kind == "evidence" and not f.target)
            parts = [layout.owner(f) for f in data if graph.behind(f.origin.variables[0]) == [name]]
            own = Fault(layout.owner(first), f"its prior of the input {graph[name].local_name} is off")
            return [own, *(Fault(part, "") for part in dict.fromkeys(parts))]
        variables = (symbol.name for factor in group.factors for symbol in factor.reads)
        read = [behind for name in variables if name in graph.series for behind in graph.behind(name)]
        parts = [*layout.compared(first), *map(layout.home, read), layout.owner(first)]
        return [Fault(part, "") for part in dict.fromkeys(parts)]


def _near(layout: Layout, starts: Sequence[Part]) -> tuple[list[Part], list[Part]]:
    """The parts to try, and those that are connected to the `starts` but left out."""
    links = nx.Graph()
    links.add_nodes_from(layout.factors)
    for part, factors in layout.factors.items() if starts else ():
        links.add_edges_from((part, other) for factor in factors for other in layout.touched(factor))
    connected = {part for layer in nx.bfs_layers(links, list(dict.fromkeys(starts))) for part in layer}
    tried = connected
    if len(connected) > MOST_SUSPECTS:
        tried = set()
        for start in starts:
            nearest = list(nx.single_source_shortest_path_length(links, start))[:NEAREST]
            if len(tried.union(nearest)) > MOST_SUSPECTS:
                break
            tried.update(nearest)
    left_out = connected - tried
    return [part for part in layout.factors if part in tried], [part for part in layout.factors if part in left_out]
