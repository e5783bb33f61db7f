"""Tests of groups of factors against the rest of a linear graph, with a known rate of false alarms.

If the graph is right, its observations' standardised surprises are independent standard normals. Removing a group
lowers their sum of squares by a chi-square variable, with as many degrees of freedom as there are surprises fewer. That
sees any misfit, but spreads thin over many slices. So the likeliest one, a constant bias, has a test of its own.
For a group of one row the two are the same test, and that of the bias needs no second factorisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtrc

from metamodel.conflicts.groups import Group
from metamodel.graph import Factor, Graph
from metamodel.graph.graph import Scenario
from metamodel.inference.exact import Factorisation, System
from metamodel.inference.marginals import Floats
from metamodel.progress import progress

MOST_SIMULATIONS, FEWEST_SIMULATIONS = 4000, 400
SIMULATED_ROWS = 200_000_000
"""The budget of the correction, in rows times tests times simulations: about two seconds."""
CLEAR_EFFECT = 1e-6
"""How far a shift of one sd in a row must move the surprises, to show that the row is testable."""
ROUNDING = 1e-11
"""The rounding error of that move for each unit of strain, with a wide margin."""
COSTLY, MOST_SHIFTS, MOST_EFFECTS = 1_000_000, 256, 200_000
"""From so many gains on, a group's rows may be shifted one by one: so many rows, and so many times the surprises."""


@dataclass(frozen=True)
class Outcome:
    """One test. With no degrees of freedom the rest of the graph says nothing, and the p-values are NaN.

    The exception is a certain contradiction, whose statistic is infinite and whose p-values are 0.
    """

    statistic: float = np.nan
    freedom: int = 0
    p_alone: float = np.nan
    p: float = np.nan
    note: str = ""
    """What the test left out."""

    @property
    def excess(self) -> float:
        """How far the statistic lies above its mean. It ranks the tests whose p-values have fallen to 0."""
        return float(np.nan_to_num((self.statistic - self.freedom) / np.sqrt(max(1, self.freedom))))


def p_of_both(misfit: Floats | float, freedom: int, bias: Floats | float, biases: int) -> Floats:
    """One p-value for a group's misfit and for its constant `biases`, which are among its degrees of freedom."""
    overall = chdtrc(freedom, misfit)
    if not 0 < biases < freedom:
        return np.asarray(overall)
    return np.asarray(np.minimum(1, 2 * np.minimum(overall, chdtrc(biases, bias))))


def _effect(whole: Factorisation, rows: slice) -> Floats:
    """How the surprises move when the rows are shifted by 1."""
    bias = np.zeros(whole.rows.count)
    bias[rows] = 1.0
    return whole.surprises(bias)


def _is_one_testable_row(whole: Factorisation, bands: list[slice], offsets: Floats) -> bool:
    """A faint effect may be a tight row's or only rounding error, which it takes a factorisation to tell apart."""
    if sum(rows.stop - rows.start for rows in bands) != 1:
        return False
    size = np.linalg.norm(_effect(whole, bands[0])) * whole.noise[bands[0].start]
    # The test multiplies the effect's rounding error by the surprises, which a conflict elsewhere makes large.
    rounding = ROUNDING * whole.surprise_strain * (1 + np.linalg.norm(whole.surprises(offsets)))
    return bool(size > CLEAR_EFFECT and size > rounding)


def cheap_shifts(whole: Factorisation) -> int:
    """How many rows it is cheaper to shift, with a pass over the means for each, than to remove."""
    gains = int(whole.plan.first_gain[-1])
    affordable = 10 * gains // (whole.rows.count + whole.rows.entries)
    return min(affordable, MOST_SHIFTS, MOST_EFFECTS // max(1, whole.freedom)) if gains > COSTLY else 0


def _every_shift(whole: Factorisation, bands: list[slice]) -> Floats | None:
    """A basis of all that shifts of the rows do to the surprises, if that is cheap.

    With flat priors or repeated exact observations it could not be told from rounding error.
    """
    rows = np.r_[*bands]
    if (
        len(rows) > cheap_shifts(whole)
        or whole.repeats_itself
        or np.isinf(whole.sds).any()
        or whole.surprise_strain > 1e6
    ):
        return None
    shifts = np.zeros((len(rows), whole.rows.count))
    shifts[np.arange(len(rows)), rows] = np.where(whole.noise[rows].all(), whole.noise[rows], 1.0)
    basis, spread, _ = np.linalg.svd(whole.surprises(shifts).T, full_matrices=False)
    return np.asarray(basis[:, spread > 1e-8 * spread.max(initial=0.0)])


class _Test:
    """`rest` is the graph without the group, or the basis of `_every_shift`. A testable group of one row needs none."""

    def __init__(self, whole: Factorisation, rest: Factorisation | Floats | None, bands: list[slice]) -> None:
        self.whole, self.rest, self.freedom = whole, rest, 1
        if rest is not None:
            self.freedom = whole.freedom - rest.freedom if isinstance(rest, Factorisation) else rest.shape[1]
        directions = []
        for rows in bands:
            effect = _effect(whole, rows)
            size, noise = np.linalg.norm(effect), whole.noise[rows].max()
            if size > 0 and (noise == 0 or size * noise > 1e-10):
                directions.append(effect / size)
        basis, spread, _ = np.linalg.svd(
            np.reshape(directions, (len(directions), whole.freedom)).T, full_matrices=False
        )
        self.biases = basis[:, spread > 1e-7]

    def statistics(self, surprises: Floats, offsets: Floats) -> tuple[Floats, Floats]:
        """The misfit and the bias, for one set of offsets or for a matrix of them."""
        bias = np.square(surprises @ self.biases).sum(-1)
        if self.rest is None:
            return bias, bias
        if not isinstance(self.rest, Factorisation):
            return np.square(surprises @ self.rest).sum(-1), bias
        misfit = np.square(surprises).sum(-1) - np.square(self.rest.surprises(offsets)).sum(-1)
        return np.maximum(0.0, misfit), bias

    def p(self, misfit: Floats, bias: Floats) -> Floats:
        return p_of_both(misfit, self.freedom, bias, self.biases.shape[1])


class Bench:
    """The graph in one state of its switches, less the factors that are `ignored`."""

    def __init__(self, graph: Graph, scenario: Scenario, ignored: Sequence[Factor] = ()) -> None:
        self.graph, self.scenario, self.ignored = graph, scenario, ignored
        self.bands: dict[Factor, slice] = {}
        self.plain, self.offsets = self._prepare(graph)
        # Checks get a system of their own, since they make far more of the graph lead to an observation.
        self.checked = self.plain
        if graph.checks:
            self.checked, self.offsets = self._prepare(replace(graph, factors=(*graph.factors, *graph.checks)))

    def _prepare(self, graph: Graph) -> tuple[Factorisation, Floats]:
        system = System.of(graph)
        self.bands |= {factor: band.rows for factor, band in zip(graph.factors, system.rows.bands, strict=True)}
        factorisation, offsets = system.prepare(graph, self.scenario)
        return self._without(factorisation, self.ignored), offsets

    def _without(self, factorisation: Factorisation, factors: Sequence[Factor]) -> Factorisation:
        removed: NDArray[np.bool_] = np.zeros(factorisation.rows.count, bool)
        for factor in factors:
            removed[self.bands[factor]] = True
        return factorisation.without(removed) if factors else factorisation

    def _whole(self, group: Group) -> Factorisation:
        if group.kind != "driver":
            return self.plain
        return self._without(self.checked, [check for check in self.graph.checks if check not in group.factors])

    def _test(self, group: Group, whole: Factorisation) -> _Test | None:
        bands = [self.bands[factor] for factor in group.factors]
        if group.kind == "driver":
            rest = self.plain
        elif not any(whole.leads_to_observation(rows) for rows in bands):
            return None
        elif _is_one_testable_row(whole, bands, self.offsets):
            return _Test(whole, None, bands)
        elif (shifts := _every_shift(whole, bands)) is not None:
            return _Test(whole, shifts, bands) if shifts.shape[1] else None
        else:
            rest = self._without(whole, group.factors)
        return _Test(whole, rest, bands) if whole.freedom > rest.freedom else None

    def outcome(self, group: Group) -> Outcome:
        """One test, with no correction for their number."""
        whole = self._whole(group)
        if group.kind == "driver" and whole.contradiction(self.offsets):
            return Outcome(np.inf, 0, 0.0)
        if test := self._test(group, whole):
            misfit, bias = test.statistics(whole.surprises(self.offsets), self.offsets)
            return Outcome(float(misfit), test.freedom, float(test.p(misfit, bias)))
        return Outcome()

    def run(self, groups: Sequence[Group], level: float) -> list[Outcome]:
        """Test each group, and correct for their number."""
        outcomes = [self.outcome(group) for group in progress(groups, "Testing for conflicts")]
        testable = [group for group, outcome in zip(groups, outcomes, strict=True) if outcome.freedom]
        alone = np.array([outcome.p_alone for outcome in outcomes])
        corrected = np.minimum(1, alone * len(testable))
        # The tests share their data, often wholly, so Bonferroni's bound is loose. Where that could decide a verdict,
        # find how small the least p-value is when nothing is in conflict (Westfall and Young's min-p).
        if ((alone < level) & (corrected >= level)).any():
            count = min(MOST_SIMULATIONS, SIMULATED_ROWS // (len(self.offsets) * len(testable)))
            if count >= FEWEST_SIMULATIONS:
                as_small = np.searchsorted(self._least_p(testable, count), alone, side="right")
                corrected = np.clip((as_small + 1) / (count + 1), alone, corrected)
        return [replace(outcome, p=float(p)) for outcome, p in zip(outcomes, corrected, strict=True)]

    def _least_p(self, groups: Sequence[Group], count: int) -> Floats:
        tests = [test for group in groups if (test := self._test(group, self._whole(group)))]
        noise, rng, least = self.checked.noise, np.random.default_rng(0), []
        for batch in np.array_split(range(count), 1 + count * len(noise) // 2_000_000):
            offsets = noise * rng.standard_normal((len(batch), len(noise)))
            surprises = {whole: whole.surprises(offsets) for whole in {test.whole for test in tests}}
            least.append(np.min([test.p(*test.statistics(surprises[test.whole], offsets)) for test in tests], axis=0))
        return np.sort(np.concatenate(least))
