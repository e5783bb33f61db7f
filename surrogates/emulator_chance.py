"""The spread of a stochastic model's runs about their mean, learned without replicates.

A residual is an sd times a process of unit variance. In each slice, that has a correlation with the best linear
prediction from a few earlier values, of the same output or others. The sd and the correlation are smooth in the
parameters. A full covariance matrix would be too rough: its error moves a posterior by sqrt(slices / runs) sds.
"""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from metamodel.conversion.kind import State
from metamodel.conversion.task import rms
from metamodel.formulas import Formula, Name, tabulated
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from surrogates.emulator_layer import TINY

MOST_CAUSES, MOST_SLICES, FOLDS = 5, 24, 5
RATES = (1.0, 0.5, 0.25, 0.1, 0.03)
"""Those at which a memory of an output's past may forget. It stands for a state that the model does not report."""
Cause = tuple[int, int, float]
"""An output, a lag and, for its memory, a rate."""


class Field:
    """A smooth function of the point, the slice and the `level` of the output's mean there. Far out it is constant."""

    def __init__(self, points: Floats, level: Floats) -> None:
        near, (first, second) = 1.5 * np.tanh(points / 1.5), np.triu_indices(points.shape[1])
        pairs = (first == second) | (points.shape[1] <= 5)
        self.terms = np.column_stack([np.ones(len(near)), near, 0.4 * near[:, first[pairs]] * near[:, second[pairs]]])
        self.level = level / np.sqrt(9 + level**2)
        orders = np.arange(min(4, level.shape[1]))[:, None]
        self.waves = np.cos(np.pi * orders * np.sqrt(np.linspace(0, 1, level.shape[1]))) / (1 + orders)

    def __call__(self, weights: Floats) -> Floats:
        table = weights @ self.waves
        return np.asarray(self.terms @ table[2:] + self.level * (table[0] + self.level * table[1]))

    def fit(self, start: Floats, step: Callable[[Floats], Floats], used: Floats) -> tuple[Floats, Floats]:
        """Weights, and a number to add in each slice, by Fisher scoring. Cross-validation over the runs sets the ridge.

        `step` gives the score of each run and slice over its information. Only the `used` slices count.
        """
        runs, weights = len(self.terms), np.zeros((2 + self.terms.shape[1], len(self.waves)))
        if not len(slices := np.flatnonzero(used)):
            return weights, start
        slices = slices[np.unique(np.linspace(0, len(slices) - 1, MOST_SLICES).astype(int))]
        level = self.level[:, slices, None]
        terms = np.concatenate([level, level**2, self.terms[:, None].repeat(len(slices), axis=1)], axis=2)
        design = (terms[..., None] * self.waves.T[slices, None]).reshape(runs, len(slices), -1)
        design -= design.mean(axis=0)
        folds = [design[fold::FOLDS].reshape(-1, weights.size) for fold in range(FOLDS)]
        grams = np.array([fold.T @ fold for fold in folds])
        spectra, vectors = np.linalg.eigh(np.concatenate([grams.sum(axis=0) - grams, grams.sum(axis=0)[None]]))
        ridges, found = len(slices) * np.logspace(-2, 4, 13), np.tile(start, (runs, 1))
        for _ in range(8):
            working = (found + step(found))[:, slices]
            working -= working.mean(axis=0)
            sums = np.array([fold.T @ working[index::FOLDS].ravel() for index, fold in enumerate(folds)])
            rest = np.vstack([sums.sum(axis=0) - sums, sums.sum(axis=0)])
            tried = vectors @ ((rest[:, None] @ vectors).swapaxes(1, 2) / (spectra[..., None] + ridges))
            losses = (tried[:-1] * (grams @ tried[:-1] - 2 * sums[..., None])).sum(axis=(0, 1))
            weights = tried[-1, :, losses.argmin()].reshape(weights.shape)
            found = found.mean(axis=0) + (smooth := self(weights)) - smooth.mean(axis=0)
            found += used * step(found).mean(axis=0)
        return weights, (found - self(weights)).mean(axis=0)


def fit_spread(points: Floats, means: Floats, residuals: Floats) -> State:
    """The sd of one output, given each by run and slice."""
    state = {"centre": means.mean(axis=0), "scale": means.std(axis=0) + rms(residuals, 0) + TINY}
    sd = rms(residuals, 0)
    sd[sd < 1e-9 * (sd.max() + abs(state["centre"]))] = 0
    squares = (residuals / (sd + TINY)) ** 2 * (sd > 0) + 1e-6

    def step(logs: Floats) -> Floats:
        return np.minimum(squares * np.exp(-logs) - 1, 12)

    weights, logs = _field(state, points, means).fit(np.zeros(len(sd)), step, (sd > 0).astype(float))
    state |= {"spread": weights, "sd": sd * np.exp(logs / 2)}
    return state | {"sd": state["sd"] * rms(residuals / (spread(state, points, means) + TINY), 0)}


def spread(state: State, points: Floats, means: Floats) -> Floats:
    """The sd that `fit_spread` found."""
    return np.asarray(state["sd"] * np.exp(_field(state, points, means)(state["spread"] / 2)))


def links(state: State, points: Floats, means: Floats) -> tuple[Floats, Floats]:
    """The correlation of the unit process with its prediction, and the sd that is left."""
    angles = _field(state, points, means)(state["link"]) + state["angle"]
    return np.tanh(angles), 1 / np.cosh(angles)


def fit_chance(points: Floats, means: Sequence[Floats], residuals: Sequence[Floats]) -> Iterator[State]:
    """All of the chance of each output. Those with one slice must come first."""
    states = [fit_spread(points, *pair) for pair in zip(means, residuals, strict=True)]
    units = [
        own / (spread(state, points, mean) + TINY) * (state["sd"] > 0)
        for state, mean, own in zip(states, means, residuals, strict=True)
    ]
    for index, (state, unit) in enumerate(zip(states, units, strict=True)):
        causes, slopes, predicted = _predicted(index, units)
        size = rms(predicted, 0)
        used = (size > 1e-6).astype(float)
        predicted, slopes = predicted * used / (size + TINY), slopes * (used / (size + TINY))[:, None]

        def step(angles: Floats, unit: Floats = unit, predicted: Floats = predicted) -> Floats:
            missed = unit - (correlation := np.tanh(angles)) * predicted
            score = correlation + missed * predicted - correlation * (missed * np.cosh(angles)) ** 2
            return np.asarray(np.minimum((score / (1 + correlation**2)).clip(-6, 6), 10 - angles))

        weights, angles = _field(state, points, means[index]).fit(np.arctanh(size.clip(max=1 - 1e-8)), step, used)
        yield state | {"causes": np.reshape(causes, (-1, 3)), "slopes": slopes, "link": weights, "angle": angles}


def chance_variables(
    state: State, index: int, names: Sequence[str], correlation: Formula, sd: Formula, *, static: bool
) -> dict[str, Variable]:
    """The unit process of one output, and any memory of it. `names` are those of all outputs' unit processes."""
    variables: dict[str, Variable] = {}
    present: list[Formula] = []
    past: list[Formula] = []
    for (other, lag, rate), slopes in zip(state["causes"].tolist(), state["slopes"].T, strict=True):
        cause = Name(names[int(other)], int(lag))
        if rate:
            memory = Name(f"{cause.name} memory", 1)
            variables[memory.name] = Inner(first={"mean": 0}, mean=(1 - rate) * memory + rate * cause, sd=0)
            cause = memory
        (past if lag else present).append((float(slopes[0]) if static else tabulated(slopes)) * cause)

    def mean(terms: list[Formula]) -> Formula | float:
        return correlation * sum(terms[1:], terms[0]) if terms else 0.0

    first = {"mean": mean(present)} if past else ()
    return variables | {names[index]: Inner(first=first, mean=mean(present + past), sd=sd, static=static)}


def _field(state: State, points: Floats, means: Floats) -> Field:
    return Field(points, ((means - state["centre"]) / state["scale"]).clip(-1e6, 1e6))


def _predicted(index: int, units: Sequence[Floats]) -> tuple[list[Cause], Floats, Floats]:
    """The causes that earn their place, their slopes in each slice, and what they predict."""
    unit, (runs, count) = units[index], units[index].shape
    offered: list[Cause] = [(other, 0, 0.0) for other in range(index)]
    if count > 1:
        offered += [(other, 1, 0.0) for other, own in enumerate(units) if own.shape[1] > 1]
        offered += [(index, 1, rate) for rate in RATES]
    table = np.stack([*(np.broadcast_to(_values(units[o], *rest), unit.shape) for o, *rest in offered), unit])
    products = table.transpose(2, 0, 1) @ table.transpose(2, 1, 0)
    varies = products[:, -1, -1] > 0

    def regression(chosen: list[int]) -> tuple[float, Floats]:
        gram, sums = products[:, chosen][:, :, chosen], products[:, chosen, -1]
        slopes = np.linalg.solve(gram + 1e-8 * runs * np.eye(len(chosen)), sums[..., None])[..., 0]
        left = (products[:, -1, -1] - (slopes * sums).sum(axis=1))[varies] / runs + 1e-6
        slices = float(varies.sum())
        # Each slope costs what it would lose on new runs, and each cause what chance alone could gain.
        price = slices * runs / max(runs - len(chosen) - 2, 0.1) + 2 * math.sqrt(slices)
        return float(runs / 2 * np.log(left).sum() + len(chosen) * price), slopes

    chosen: list[int] = []
    while len(chosen) < MOST_CAUSES:
        remembers = any(offered[one][2] for one in chosen)
        free = [one for one, cause in enumerate(offered) if one not in chosen and not (remembers and cause[2])]
        best = min([chosen, *([*chosen, one] for one in free)], key=lambda tried: regression(tried)[0])
        if best is chosen:
            break
        chosen = best
    slopes = regression(chosen)[1]
    return [offered[one] for one in chosen], slopes, np.einsum("krs,sk->rs", table[chosen], slopes)


def _values(unit: Floats, lag: float, rate: float) -> Floats:
    from scipy.signal import lfilter

    if rate:
        unit = lfilter([0, rate], [1, rate - 1], unit, axis=1)
    return np.column_stack([np.zeros(len(unit)), unit[:, :-1]]) if lag else unit
