"""The tests for conflict, run again with other sds in one coupler."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import chdtrc

from metamodel.conflicts.bench import Bench
from metamodel.conflicts.groups import Group
from metamodel.conflicts.verdicts import Tests, verdict_of
from metamodel.diagnosis.layout import Layout, Part
from metamodel.graph import Factor
from metamodel.inference.exact import Factorisation
from metamodel.inference.marginals import Floats


class Retests:
    """The bar that a test must pass stays where it was, so that no simulation is needed."""

    def __init__(self, tests: Tests, layout: Layout) -> None:
        self.tests, self.layout = tests, layout
        rest = layout.whole.without(layout.mask(tests.ignored)) if tests.given else layout.whole
        self._misfits = [float(np.square(own.surprises(layout.offsets)).sum()) for own in (rest, layout.whole)]

    def doubtful(self, scale: float) -> list[Group]:
        """The groups whose verdict could change if some sds were multiplied by `scale`, nearest the bar first.

        A statistic is the misfit of the graph less that of the rest, and neither changes by more than the square of
        the scale.
        """
        tests, least, most, found = self.tests, min(1, scale**-2), max(1, scale**-2), []
        for group in (group for group in tests.ranked if tests.outcomes[group].freedom):
            outcome = tests.outcomes[group]
            whole = self._misfits[group in tests.given] + (outcome.statistic if group.kind == "driver" else 0.0)
            rest = max(0.0, whole - outcome.statistic)
            low, high = max(0.0, least * whole - most * rest), max(0.0, most * whole - least * rest)
            if 2 * chdtrc(outcome.freedom, low) >= self._bar(group) > chdtrc(1, high):
                found.append(group)
        return sorted(found, key=lambda group: abs(np.log(max(1e-300, tests.outcomes[group].p_alone) / tests.bar)))

    def factorised(self, part: Part, sds: Floats) -> Factorisation:
        """The graph with the part's new `sds`. The tests that follow find it ready."""
        new, graph = self._widened(part, sds), self.tests.graph
        return Bench(
            replace(graph, factors=tuple(new.get(f, f) for f in graph.factors), checks=()), self.tests.scenario
        ).plain

    def _widened(self, part: Part, sds: Floats) -> dict[Factor, Factor]:
        own = {factor: sds[self.layout.bands[factor]] for factor in self.layout.factors[part]}
        return {factor: replace(factor, sds=values) for factor, values in own.items() if np.isfinite(values).all()}

    def changed(self, part: Part, sds: Floats, groups: Sequence[Group]) -> Iterator[tuple[Group, str, float]]:
        """The groups that get another verdict, with that and their `p_alone`. Only the part's `sds` are new."""
        tests, graph, new = self.tests, self.tests.graph, self._widened(part, sds)
        checks = graph.checks if any(group.kind == "driver" for group in groups) else ()
        for check in (check for check in checks if check.origin.place[:2] == part.place):
            new[check] = replace(check, sds=self._of_check(check, sds))

        def renewed(factors: Iterable[Factor]) -> tuple[Factor, ...]:
            return tuple(new.get(factor, factor) for factor in factors)

        varied, benches = replace(graph, factors=renewed(graph.factors), checks=renewed(checks)), dict[bool, Bench]()
        for group in groups:
            if (given := group in tests.given) not in benches:
                benches[given] = Bench(varied, tests.scenario, () if given else tests.ignored)
            p = benches[given].outcome(replace(group, factors=renewed(group.factors))).p_alone
            if (verdict := verdict_of(p, self._bar(group))) != verdict_of(tests.outcomes[group].p, tests.level):
                yield group, verdict, p

    def _bar(self, group: Group) -> float:
        """An input that is in conflict was tested before the others, and had a bar of its own."""
        return max(self.tests.bar, 1.0001 * self.tests.outcomes[group].p_alone * (group in self.tests.given))

    def _of_check(self, check: Factor, sds: Floats) -> Floats:
        """A check's variance holds that of its drive."""
        graph = self.tests.graph
        bench, nodes = (
            Bench(graph, self.tests.scenario),
            graph[check.origin.variables[0]].start + check.positions.astype(int),
        )
        variance = bench.checked.sds[bench.bands[check]] ** 2 + sds[nodes] ** 2 - self.layout.whole.sds[nodes] ** 2
        return np.asarray(np.sqrt(np.maximum(0.0, variance)))
