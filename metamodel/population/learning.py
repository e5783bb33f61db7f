"""The chains, and what they have learned to propose from.

Chains start apart and move on their own. They share only the atlas and the sketches, so that a mode that one has found
is offered to all. Those change between stretches, and never while a chain draws.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from metamodel.errors import InputError
from metamodel.population import atlas as atlases
from metamodel.population import scouting
from metamodel.population.atlas import Charts, Visits
from metamodel.population.chains import States, advance, fit_noise, joined
from metamodel.population.kernel.arrays import Floats, Indices, Sketches
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.problem import Problem
from metamodel.population.team import Team

CHAINS = 8
NEGLIGIBLE = 15.0
"""A clustering that is this much less probable than the best, in logarithms, is not proposed."""


class Effort(NamedTuple):
    """For each cell: `starts` of the search, `slots` for charts, and how many are `renewed` at a time."""

    starts: int
    slots: int
    renewed: int
    scouts: int
    sketches: int
    teams: int
    """The chains of a team share batches. Their number does not depend on the machine, so neither does the result."""


FEW, MANY = Effort(16, 32, 6, 16, 24, 2), Effort(6, 16, 3, 8, 8, 8)
FEW_CELLS = 60


class Learned(NamedTuple):
    """All that is needed to go on."""

    modes: Charts
    """The charts that the search gave."""
    charts: Charts
    found: States
    """A state in each of the best clusterings and modes so far."""
    sketches: Sketches
    states: States
    """Of the chains."""
    steps: Floats


def _stacked[Parts: tuple[Any, ...]](parts: Sequence[Parts]) -> Parts:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


class Learner:
    """Each method gives a new `Learned`. The `counts` are of the model's runs in chains, and of those that failed."""

    def __init__(self, problem: Problem, cells: Sequence[str], team: Team, rng: np.random.Generator) -> None:
        self.problem, self.cells, self.team, self.rng = problem, cells, team, rng
        self.effort, self.counts = FEW if problem.cells <= FEW_CELLS else MANY, np.zeros(2, np.int64)
        self._chunks = np.array_split(np.arange(problem.cells), min(problem.cells, 2 * -(-problem.cells // 32)))

    def _own(self) -> np.random.Generator:
        return self.rng.spawn(1)[0]

    def _teams(self, count: int) -> list[Indices]:
        return np.array_split(np.arange(count), min(count, self.effort.teams))

    def begin(self) -> Learned:
        """Search each cell's modes, and start the chains at random among them."""
        problem, rng, effort = self.problem, self.rng, self.effort
        modes = _stacked(
            self.team(partial(atlases.search, problem, one, effort.starts, self._own()) for one in self._chunks)
        )
        self._refuse_lost(modes)
        best = scouting.dispersed(problem, modes, np.zeros(len(problem.noise_names)), 1, rng)
        best.points[0] = modes.centres[:, 0]
        noise, steps = fit_noise(problem, atlases.packed(problem, modes.at(np.s_[:, [0] * 8])), best, rng)
        begin = partial(atlases.begin, problem, problem.noise(noise))
        charts = _stacked(self.team(partial(begin, one, modes.at(one), effort.slots) for one in self._chunks))
        self._refuse_lost(charts)
        atlas = atlases.packed(problem, charts)
        states = scouting.relaxed(problem, atlas, scouting.dispersed(problem, charts, noise[0], CHAINS, rng), rng)
        sketches, _ = scouting.sketch(problem, atlas, states.at(np.s_[:0]), 2, rng)
        return Learned(charts, charts, states.at(np.s_[:0]), sketches, states, np.tile(steps, (CHAINS, 1)))

    def _refuse_lost(self, charts: Charts) -> None:
        for cell in np.flatnonzero((charts.levels == UNUSED).all(axis=1)).tolist():
            why = self.problem.courses.why_failed(self.problem.natural(np.zeros(len(self.problem.names))), cell)
            raise InputError(
                f"no parameters were found that can explain cell {self.cells[cell]!r}. At the priors' medians, {why}. "
                "Check the model, the priors and the traces' steps."
            )

    def _run(self, learned: Learned, states: States, steps: Floats, **options: Any) -> tuple[States, Floats]:
        call = partial(advance, self.problem, atlases.packed(self.problem, learned.charts), learned.sketches, **options)
        runs = self.team(partial(call, states.at(one), steps[one], rng=self._own()) for one in self._teams(len(steps)))
        self.counts += sum(run.counts for run in runs)
        self.accepted = np.mean([run.accepted for run in runs], axis=0)
        return joined([run.draws for run in runs]), np.concatenate([run.steps for run in runs])

    def draw(self, learned: Learned, draws: int, apart: int, adapt: bool = False) -> tuple[Learned, States]:
        """Some draws of each chain, so many sweeps `apart`."""
        drawn, steps = self._run(learned, learned.states, learned.steps, draws=draws, apart=apart, adapt=adapt)
        return learned._replace(states=drawn.at(np.s_[:, -1]), steps=steps), drawn

    def learn(self, learned: Learned, drawn: States) -> Learned:
        """Send scouts to other clusterings and modes, and fit the proposals to where they and the chains have been."""
        problem, rng, effort, recent = self.problem, self.rng, self.effort, drawn.flat()
        recent, noise = (
            recent.at(rng.permutation(len(recent.labels))[: 12 * effort.slots]),
            np.median(recent.noise, axis=0),
        )

        parents = joined([recent.at(np.s_[:12]), learned.found.at(np.s_[:6])])
        parents = parents.at(rng.integers(len(parents.labels), size=effort.scouts // 2))
        fresh = scouting.dispersed(problem, learned.modes, noise, effort.scouts // 2, rng)
        starts = joined([fresh, scouting.shaken(problem, learned.charts, parents, rng)])
        starts = scouting.relaxed(problem, atlases.packed(problem, learned.charts), starts, rng)
        steps = np.tile(learned.steps.mean(axis=0), (effort.scouts, 1))
        scouted, _ = self._run(learned, starts, steps, draws=4, apart=6, held=True, adapt=True)
        found = joined([learned.found, scouted.at(np.s_[:, -1])])

        visited = joined([recent, found, scouted.at(np.s_[:, -2])])
        visits = visited.points, visited.of_cells(visited.centres), visited.of_cells(visited.spreads)
        improve = partial(atlases.improve, problem, problem.noise(noise[None]), count=effort.renewed)
        charts = _stacked(
            self.team(
                partial(improve, one, learned.charts.at(one), Visits(*(array.swapaxes(0, 1)[one] for array in visits)))
                for one in self._chunks
            )
        )

        every, sketch = (
            joined([found, recent.at(np.s_[: effort.sketches])]),
            partial(scouting.sketch, problem, atlases.packed(problem, charts)),
        )
        parts = self.team(partial(sketch, every.at(one), 100, self._own()) for one in self._teams(len(every.labels)))
        sketches, evidence = _stacked([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        kept = scouting.distinct(sketches, evidence, effort.sketches)
        chosen = np.union1d(
            kept[evidence[kept] > evidence[kept[0]] - NEGLIGIBLE], np.arange(len(found.labels), len(evidence))
        )
        self.evidence = evidence[kept]
        return learned._replace(
            charts=charts, found=every.at(kept), sketches=Sketches._make(array[chosen] for array in sketches)
        )
