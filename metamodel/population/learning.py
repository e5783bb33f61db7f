"""The chains, and what they have learned to propose from.

Chains start apart and move on their own. They share only the atlas and the sketches, so that a mode that one has found
is offered to all. Those change between stretches, and never while a chain draws.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from metamodel.compiled.lanes import LANES
from metamodel.errors import InputError
from metamodel.population import atlas as atlases
from metamodel.population import modes, refinement, scouting
from metamodel.population.atlas import Charts
from metamodel.population.chains import States, advance, fit_noise, joined
from metamodel.population.kernel.arrays import Floats, Indices, Noise, Sketches
from metamodel.population.kernel.charts import UNUSED
from metamodel.population.problem import Problem
from metamodel.population.refinement import Visits
from metamodel.population.team import Team

CHAINS = 8
GAP = 2.0
"""The margin for the atlas's shortfall, in logarithms."""
NEGLIGIBLE = 15.0
"""A clustering that is this much less probable than the best, in logarithms, is not proposed."""


class Effort(NamedTuple):
    """A cell has `slots` for charts. The first are for its `modes`, and of the rest some are `renewed` at a time."""

    slots: int
    most_slots: int
    modes: int
    renewed: int
    starts: int
    """Of each search for a cell's modes."""
    candidates: int
    """Clusterings and modes that are tried under the atlas. The `scouts` are run at some of them."""
    scouts: int
    sketches: int
    teams: int
    """The chains of a team share batches. Their number does not depend on the machine, so neither does the result."""


FEW, MANY = Effort(40, 96, 12, 6, 8, 192, 16, 24, 2), Effort(16, 32, 5, 3, 2, 32, 8, 8, 8)
FEW_CELLS = 60


def effort_for(cells: int) -> Effort:
    return FEW if cells <= FEW_CELLS else MANY


class Learned(NamedTuple):
    """All that is needed to go on."""

    charts: Charts
    broad: Charts
    found: States
    """A state in each of the best clusterings and modes so far."""
    sketches: Sketches
    states: States
    """Of the chains."""
    steps: Floats
    lead: float
    """By how much the best of those `found` was more probable than where the chains had been, over its margin."""
    gap: float
    """How far the atlas fell short where they had been, over its margin."""


def _stacked[Parts: tuple[Any, ...]](parts: Sequence[Parts]) -> Parts:
    return type(parts[0])(*map(np.concatenate, zip(*parts, strict=True)))


def _visits(states: States, cells: Indices) -> Visits:
    own = states._replace(labels=states.labels[:, cells])
    arrays = states.points[:, cells], own.of_cells(states.centres), own.of_cells(states.spreads)
    return Visits._make(array.swapaxes(0, 1) for array in arrays)


class Learner:
    """Each public method gives a new `Learned`. The `counts` are of the chains' runs of the model, and failed runs."""

    def __init__(self, problem: Problem, cells: Sequence[str], team: Team, rng: np.random.Generator) -> None:
        self.problem, self.cells, self.team, self.rng = problem, cells, team, rng
        self.effort, self.counts = effort_for(problem.cells), np.zeros(2, np.int64)

    def begin(self) -> Learned:
        """Search each cell's modes of least squares, and start the chains at random among them."""
        problem, rng, plain = self.problem, self.rng, self.problem.least_squares()
        charts = modes.unused(problem, self.effort.slots)
        for _ in range(2):
            charts = self._searched(plain, plain.noise(np.zeros((1, len(plain.data.roles)))), charts)
        best = scouting.dispersed(problem, charts, np.zeros(len(problem.noise_names)), 1, rng)
        best.points[0] = charts.centres[:, 0]
        noise, steps = fit_noise(problem, atlases.packed(problem, charts), best, rng)
        charts = self._searched(problem, problem.noise(noise), charts)
        states, _ = self._relaxed(charts, scouting.dispersed(problem, charts, noise[0], CHAINS, rng))
        sketches, *_ = scouting.sketch(problem, atlases.packed(problem, charts), states.at(np.s_[:0]), 2, rng)
        return Learned(
            charts,
            charts.at(np.s_[:, :1]),
            states.at(np.s_[:0]),
            sketches,
            states,
            np.tile(steps, (CHAINS, 1)),
            np.inf,
            np.inf,
        )

    def draw(self, learned: Learned, draws: int, apart: int, adapt: bool = False) -> tuple[Learned, States]:
        """Some draws of each chain, so many sweeps `apart`."""
        drawn, steps = self._run(learned, learned.states, learned.steps, draws=draws, apart=apart, adapt=adapt)
        if adapt:
            steps = np.tile(np.exp(np.log(steps).mean(axis=0)), (CHAINS, 1))
        return learned._replace(states=drawn.at(np.s_[:, -1]), steps=steps), drawn

    def without_laggards(self, learned: Learned, drawn: States) -> tuple[Learned, States]:
        """Restart each chain that is stuck where the posterior is negligible, from an earlier draw of another.

        Its noise is so unlike the others' that their atlas cannot lead it out.
        """
        late = drawn.at(np.s_[:, drawn.labels.shape[1] * 3 // 4 :])
        heights = late.log_posterior(self.problem.prior).mean(axis=1)
        # A lower region may be the wider, but hardly by more than a factor of e in every coordinate.
        kept = heights >= heights.max() - 2 * NEGLIGIBLE - late.points[0, 0].size
        sources = np.where(kept, np.arange(CHAINS), self.rng.choice(np.flatnonzero(kept), CHAINS))
        moments = np.where(kept, -1, self.rng.integers(late.labels.shape[1], size=CHAINS))
        return learned._replace(states=late.at((sources, moments))), drawn.at(sources)

    def gap(self, learned: Learned, drawn: States) -> float:
        """How far the atlas falls short at some draws, over its margin."""
        states = drawn.at(np.s_[:, :: -(-drawn.labels.shape[1] // 16)]).flat()
        gaps = partial(refinement.gaps, self.problem, self.problem.noise(np.median(states.noise, axis=0)[None]))
        found = self.team(
            partial(gaps, one, learned.charts.at(one), _visits(states, one).points) for one in self._chunks()
        )
        return float(np.quantile(np.concatenate(found), 0.99) / GAP)

    def learn(self, learned: Learned, drawn: States, search: bool, restart: bool = False) -> Learned:
        """Look for other modes and clusterings, and fit the proposals to those and to where the chains have been.

        It may `restart` up to half of the chains, if their regions are negligible, at the best that has been found.
        """
        problem, effort, gap = self.problem, self.effort, self.gap(learned, drawn)
        chosen = self.rng.permutation(drawn.noise[..., 0].size)[: 10 * effort.slots]
        recent = joined([learned.states, drawn.at(np.unravel_index(chosen, drawn.labels.shape[:2]))])
        noise = problem.noise(np.median(recent.noise, axis=0, keepdims=True))
        charts = self._searched(problem, noise, learned.charts, recent.points[0]) if search else learned.charts
        scouted = self._scouted(learned._replace(charts=charts), recent, noise.points[0])
        found = joined([learned.found, scouted.at(np.s_[:, -1])])

        more = LANES * (gap > 1 and len(learned.found.labels) > 0)
        if more and charts.levels.shape[1] < effort.most_slots:
            charts = atlases.side_by_side(charts, modes.unused(problem, more))
        improve = partial(refinement.improve, count=effort.renewed + more, spared=effort.modes)
        charts = self._fitted(improve, noise, charts, joined([recent, found, scouted.at(np.s_[:, -2])]))
        every = joined([recent.at(np.s_[: effort.sketches]), found])
        charts = self._mended(refinement.trim, noise, charts, joined([found, recent.at(np.s_[: 4 * effort.sketches])]))
        charts = self._mended(refinement.polish, noise, charts, recent)
        charts = self._mended(refinement.trim, noise, charts, self._relaxed(charts, every)[0])
        broad = self._fitted(refinement.overview, noise, charts, recent)
        return self._sketched(learned._replace(charts=charts, broad=broad, gap=gap), noise, every, restart)

    def _sketched(self, learned: Learned, noise: Noise, every: States, restart: bool) -> Learned:
        """`every` has the chains' states first, then others that they have had, then those that scouts found."""
        problem, count = self.problem, self.effort.sketches
        sketch = partial(scouting.sketch, problem, atlases.packed(problem, learned.charts))
        parts = self.team(partial(sketch, every.at(one), 100, self._own()) for one in self._teams(len(every.labels)))
        sketches, evidence = _stacked([part[0] for part in parts]), np.concatenate([part[1] for part in parts])
        hollowness, last = partial(refinement.hollowness, problem, noise), joined([part[2] for part in parts])
        tasks = (
            partial(hollowness, one, learned.charts.at(one), _visits(last, one), self._own()) for one in self._chunks()
        )
        evidence -= sum(self.team(tasks))
        kept = scouting.distinct(sketches, evidence, count)
        behind, states = evidence[kept[0]] - evidence, learned.states.at(...)
        chosen = np.union1d(kept[behind[kept] < NEGLIGIBLE], np.arange(count))
        lagging = np.argsort(-behind[:CHAINS])[: restart * CHAINS // 2]
        for array, best in zip(states, every.at(kept[:1]), strict=True):
            array[lagging[behind[lagging] > 2 * NEGLIGIBLE + np.sqrt(problem.cells)]] = best
        return learned._replace(
            found=every.at(kept),
            sketches=Sketches._make(array[chosen] for array in sketches),
            states=states,
            lead=float(behind[:count].min() / (5 + np.sqrt(problem.cells))),
        )

    def _own(self) -> np.random.Generator:
        return self.rng.spawn(1)[0]

    def _teams(self, count: int) -> list[Indices]:
        return np.array_split(np.arange(count), min(count, self.effort.teams))

    def _by_cell(self, task: Callable[[Indices], Callable[[], Charts]]) -> Charts:
        return _stacked(self.team(map(task, self._chunks())))

    def _chunks(self) -> list[Indices]:
        cells = self.problem.cells
        return np.array_split(np.arange(cells), min(cells, 2 * -(-cells // 32)))

    def _searched(self, problem: Problem, noise: Noise, charts: Charts, visited: Floats | None = None) -> Charts:
        count, best = self.effort.modes, charts.at(np.s_[:, :3])
        hints = best.centres[best.levels > UNUSED]
        hints = hints if visited is None else np.concatenate([hints, visited])
        search = partial(modes.search, problem, noise)
        found = self._by_cell(
            lambda one: partial(search, one, charts.at(np.s_[one, :count]), hints, self.effort.starts, self._own())
        )
        for cell in np.flatnonzero((found.levels == UNUSED).all(axis=1)).tolist():
            why = problem.courses.why_failed(problem.natural(np.zeros(len(problem.names))), cell)
            raise InputError(
                f"no parameters were found that can explain cell {self.cells[cell]!r}. At the priors' medians, {why}. "
                "Check the model, the priors and the traces' steps."
            )
        return atlases.side_by_side(found, charts.at(np.s_[:, count:]))

    def _relaxed(self, charts: Charts, states: States) -> tuple[States, Floats]:
        relax = partial(scouting.relaxed, self.problem, atlases.packed(self.problem, charts))
        parts = self.team(partial(relax, states.at(one), self._own()) for one in self._teams(len(states.labels)))
        return joined([part[0] for part in parts]), np.concatenate([part[1] for part in parts])

    def _scouted(self, learned: Learned, recent: States, noise: Floats) -> States:
        """Short runs from the best of many candidates, and from some others."""
        problem, rng, effort = self.problem, self.rng, self.effort
        known, parents = (
            learned.charts.at(np.s_[:, : effort.modes]),
            joined([recent.at(np.s_[:8]), learned.found.at(np.s_[:8])]),
        )
        parents = parents.at(rng.integers(len(parents.labels), size=effort.candidates * 3 // 4))
        fresh = scouting.dispersed(problem, known, noise, effort.candidates // 4, rng)
        candidates, evidence = self._relaxed(
            learned.charts, joined([fresh, scouting.shaken(problem, known, parents, rng)])
        )
        ranks = np.geomspace(1, effort.candidates // 2, effort.scouts).astype(int) + np.arange(effort.scouts) - 1
        starts, steps = (
            candidates.at(np.argsort(-evidence)[ranks]),
            np.tile(learned.steps.mean(axis=0), (effort.scouts, 1)),
        )
        return self._run(learned, starts, steps, draws=4, apart=5, held=True, adapt=True)[0]

    def _fitted(self, fit: Callable[..., Charts], noise: Noise, charts: Charts, visited: States) -> Charts:
        return self._by_cell(lambda one: partial(fit, self.problem, noise, one, charts.at(one), _visits(visited, one)))

    def _mended(self, mend: Callable[..., Charts], noise: Noise, charts: Charts, states: States) -> Charts:
        """Like `_fitted`, for what takes random numbers."""
        mend = partial(mend, self.problem, noise)
        return self._by_cell(lambda one: partial(mend, one, charts.at(one), _visits(states, one), self._own()))

    def _run(self, learned: Learned, states: States, steps: Floats, **options: Any) -> tuple[States, Floats]:
        both = atlases.packed(self.problem, learned.charts), atlases.packed_alone(self.problem, learned.broad)
        call = partial(advance, self.problem, both, learned.sketches, **options)
        runs = self.team(partial(call, states.at(one), steps[one], rng=self._own()) for one in self._teams(len(steps)))
        self.counts += sum(run.counts for run in runs)
        return joined([run.draws for run in runs]), np.concatenate([run.steps for run in runs])
