"""In a wide graph, causes are sought only around the worst conflicts."""

from collections.abc import Iterator
from dataclasses import replace

from metamodel.conflicts.nearby import Neighbourhoods
from metamodel.conflicts.verdicts import Tests, run_tests

MOST_REGIONS, REACH = 3, 2
"""A region is wider than a test's neighbourhood, to hold the other tests that its cause makes fail."""


def regions(tests: Tests) -> Iterator[Tests]:
    """The tests within the neighbourhood of the worst conflict, then of the worst outside it, and so on."""
    near, left = Neighbourhoods(tests.graph), tests.failed
    for _ in range(MOST_REGIONS):
        if not left:
            return
        names = near.around(left[0], REACH)
        own = run_tests(near.part(names), tests.scenario, tests.level)
        # Only the verdicts that were corrected for all the graph's tests count, and each in one region.
        outcomes = {
            group: replace(outcome, p=tests.outcomes[group].p if group in left else 1.0)
            for group, outcome in own.outcomes.items()
            if group in tests.outcomes and (outcome.freedom or outcome.p == 0)
        }
        # A test that met the same variables may have failed for the same cause, which its own region would not show.
        met = set(left[0].origin.variables)
        left = [group for group in left[1:] if group not in outcomes and met.isdisjoint(near.around(group))]
        yield replace(own, outcomes=outcomes)
