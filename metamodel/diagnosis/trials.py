"""How well a linear graph fits once some faults are allowed, and whether its tests for conflict then pass.

A fault's biases move the surprises along known directions, so their best sizes come from least squares. If the faults
that are allowed include the true one, what is left is independent standard normals, whatever its size.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csc_array
from scipy.special import chdtrc

from metamodel.conflicts.bench import p_of_both
from metamodel.conflicts.groups import Group
from metamodel.diagnosis.faults import Fault, Faults
from metamodel.graph import Factor
from metamodel.inference.exact import Factorisation
from metamodel.inference.marginals import Floats

NO_EFFECT = 1e-9
"""A bias of a row's usual size that moves the surprises by less is rounding error."""
INDEPENDENT = 1e-6
"""The least angle at which one direction counts as different from the others."""
KEPT_GAINS = 20_000_000


class Gain(NamedTuple):
    """By how much some faults lower the sum of squared surprises, and with how many unknown numbers."""

    statistic: float
    freedom: int

    @property
    def p(self) -> float:
        """The chance of so large a gain where they explain nothing."""
        return float(chdtrc(self.freedom, self.statistic)) if self.freedom else 1.0

    @property
    def score(self) -> float:
        """It weighs the gain against the number of unknowns."""
        return float(score(self.statistic, self.freedom)) if self.freedom else 0.0


def score(statistic: ArrayLike, freedom: ArrayLike) -> Floats:
    """Twice the log likelihood ratio of a chi-square variable, if its terms have the variance that suits them best."""
    ratio = np.maximum(1.0, np.divide(statistic, freedom))
    return np.asarray(np.multiply(freedom, ratio - 1 - np.log(ratio)))


@dataclass
class _Rest:
    """The graph without some factors."""

    factorisation: Factorisation
    surprises: Floats
    effects: dict[Fault, Floats] = field(default_factory=dict)


class Trials:
    """The factors that are `ignored` are left out of every trial."""

    def __init__(self, faults: Faults, ignored: Iterable[Factor] = ()) -> None:
        self.faults, self.layout, self.ignored = faults, faults.layout, frozenset(ignored)
        kept = np.clip(KEPT_GAINS // max(1, self.layout.whole.plan.first_gain[-1]), 2, 64)
        self._rest = lru_cache(int(kept))(self._factorised)
        self._fits: dict[frozenset[Fault], Gain] = {}
        self._sizes: dict[Fault, Floats] = {}
        self._tests: dict[Group, tuple[Fault, Fault]] = {}

    def gain(self, added: Iterable[Fault], given: Collection[Fault] = ()) -> Gain:
        """What some faults explain beyond those `given`."""
        before, after = self._left(frozenset(given)), self._left(frozenset([*given, *added]))
        return Gain(max(0.0, before.statistic - after.statistic), max(0, before.freedom - after.freedom))

    def p(self, group: Group, given: Collection[Fault]) -> float:
        """The `p_alone` of a row in the table of conflicts, once some faults are allowed. It is 1 if untestable."""
        freed, shifted = self.tested(group)
        if not (misfit := self.gain([freed], given)).freedom:
            return 1.0
        return float(p_of_both(*misfit, *(misfit if misfit.freedom == 1 else self.gain([shifted], given))))

    def tested(self, group: Group) -> tuple[Fault, Fault]:
        """The two faults that a group is tested for: anything, and a constant bias."""
        if group not in self._tests:
            part, faults = self.layout.owner(group.factors[0]), self.faults
            self._tests[group] = faults.freed(part, "", "removed", group.factors), faults.shifted(part, group.factors)
        return self._tests[group]

    def corrected(self, faults: Collection[Fault], without: Iterable[Factor]) -> tuple[Factorisation, Floats]:
        """The graph `without` some factors, and its offsets with the best size of each bias added."""
        rest, offsets = self._rest(self._removed(faults).union(without)), self.layout.offsets
        biased = [(fault, fault.biases) for fault in faults if fault.biases is not None]
        sizes = self._solved(rest, [fault for fault, _ in biased])[0]
        for fault, biases in biased:
            own, sizes = np.split(sizes, [biases.shape[1]])
            offsets = offsets + biases @ (own * self._sizes[fault])
        return rest.factorisation, offsets

    def _removed(self, faults: Iterable[Fault]) -> frozenset[Factor]:
        return self.ignored.union(*(fault.removed for fault in faults))

    def _factorised(self, removed: frozenset[Factor]) -> _Rest:
        whole = self.layout.whole
        rest = whole.without(self.layout.mask(removed)) if removed else whole
        return _Rest(rest, np.nan_to_num(rest.surprises(self.layout.offsets), posinf=0, neginf=0))

    def _left(self, faults: frozenset[Fault]) -> Gain:
        """The misfit that remains."""
        if faults not in self._fits:
            self._fits[faults] = self._solved(self._rest(self._removed(faults)), faults)[1]
        return self._fits[faults]

    def _solved(self, rest: _Rest, faults: Iterable[Fault]) -> tuple[Floats, Gain]:
        effects = [self._effects(rest, fault, fault.biases) for fault in faults if fault.biases is not None]
        directions = np.concatenate([np.zeros((0, len(rest.surprises))), *effects])
        basis, spread, axes = np.linalg.svd(directions.T, full_matrices=False)
        kept = spread > INDEPENDENT
        along = rest.surprises @ basis[:, kept]
        left = rest.surprises - basis[:, kept] @ along
        return -(along / spread[kept]) @ axes[kept], Gain(float(left @ left), len(left) - int(kept.sum()))

    def _effects(self, rest: _Rest, fault: Fault, biases: csc_array) -> Floats:
        """How the surprises move with each bias, at the size which moves them by 1 before anything is removed."""
        if fault not in self._sizes:
            base = self._rest(self.ignored)
            effects = _moved(base.factorisation, biases)
            norms = np.linalg.norm(effects, axis=1)
            self._sizes[fault] = 1 / np.where(norms > NO_EFFECT * _usual(biases, self.layout.scales), norms, np.inf)
            base.effects[fault] = effects * self._sizes[fault][:, None]
        if fault not in rest.effects:
            rest.effects[fault] = _moved(rest.factorisation, biases) * self._sizes[fault][:, None]
        return rest.effects[fault]


def _moved(factorisation: Factorisation, biases: csc_array) -> Floats:
    return np.nan_to_num(factorisation.surprises(biases.toarray("F").T), posinf=0, neginf=0)


def _usual(biases: csc_array, scales: Floats) -> Floats:
    """The size of each bias in the `scales` of its rows: the geometric mean over those that it shifts."""
    entries, count = biases.tocoo(), biases.shape[1]
    entries.eliminate_zeros()
    logs = np.bincount(entries.col, np.log(abs(entries.data) / scales[entries.row]), count)
    return np.asarray(np.exp(logs / np.maximum(1, np.bincount(entries.col, minlength=count))))
