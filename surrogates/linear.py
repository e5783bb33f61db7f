"""A linear-Gaussian network with a learned sparse structure, which the exact engine can solve."""

from collections.abc import Mapping
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import Field

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.formulas import Call, Formula, Name, Number
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from metamodel.spec import Whole
from surrogates.error import Error, fit_error, persistent_error
from surrogates.linear_structure import best_families

FOLDS = 5
ELSEWHERE = 1e-3
"""The weight of a run that is not in focus."""


class Linear(Kind):
    """Each output is linear in a few parameters, inputs and other outputs, up to `lags` slices back.

    A parameter that spans decades may enter by its logarithm.
    """

    rank: ClassVar[float] = 1

    lags: Whole = Field(default=3, ge=0)

    def fit(self, task: Task, runs: Runs, tolerance: Mapping[str, float], rng: np.random.Generator) -> State:
        folds = np.empty(len(runs), dtype=int)
        folds[np.lexsort((rng.random(len(runs)), runs.focus))] = np.arange(len(runs)) % FOLDS
        slices = max(values[0].size for values in runs.outputs.values())
        enough = np.array([max(tolerance.get(name, 0), 1e-5 * np.std(runs.outputs[name])) for name in task.outputs])
        best = None
        for lags in range(min(self.lags, slices - 1) + 1):
            design = _Design(task, runs, lags, folds)
            residuals = design.held_out()[runs.focus]
            misses = np.sqrt(np.mean(residuals**2, axis=(0, 1)))
            # A stochastic model's mean can be right while the memory of its noise is not, so there the score decides.
            loss = design.learn()[2] if task.stochastic else np.log(np.maximum(misses, enough) + 1e-300).mean()
            if np.isfinite(misses).all() and (best is None or loss < best[0] - 0.1):
                best = loss, design, residuals
            if not task.stochastic and (misses <= enough).all():
                break
        assert best is not None
        _, design, residuals = best
        coefficients, noise, _ = design.learn()
        state = {"coefficients": coefficients, "noise": noise * task.stochastic}
        if task.stochastic:
            errors = design.doubts(coefficients, noise, residuals, rng)
        else:
            errors = [fit_error(design.own(residuals, index), by_slice=False) for index in range(len(task.outputs))]
        for name, error in zip(task.outputs, errors, strict=True):
            state |= error.state(f"error of {name}")
        return state

    def variables(self, task: Task, state: State) -> dict[str, Variable]:
        coefficients, noise = state["coefficients"], state["noise"]
        columns = _columns(task, len(coefficients) - 1)
        variables: dict[str, Variable] = {}
        for index, name in enumerate(task.outputs):
            static = name in task.static
            *first, rest = (
                {"mean": _sum(row[index], columns), "sd": float(sd[index])}
                for row, sd in zip(coefficients[: 1 if static else None], noise, strict=False)
            )
            inner, error = persistent_error(name, Error.read(state, f"error of {name}"))
            variables |= inner | {f"~{name}": Inner(**rest, first=first, static=static)}
            variables[name] = Variable(mean=Name(f"~{name}") + error, sd=0, static=static)
        return variables


def _columns(task: Task, lags: int) -> list[Formula]:
    """All that an output may depend on. The outputs themselves follow the constant."""
    moving = [*task.inputs, *(f"~{name}" for name in task.outputs if name not in task.static)]
    return [
        Number(1.0),
        *(Name(f"~{name}") for name in task.outputs),
        *map(Name, task.parameters),
        *(Call("log", (Name(name),)) for name, wide in zip(task.parameters, task.logarithmic, strict=True) if wide),
        *map(Name, task.inputs),
        *(Name(name, lag) for lag in range(1, lags + 1) for name in moving),
    ]


def _sum(coefficients: Floats, columns: list[Formula]) -> Formula:
    terms = (float(number) * column for number, column in zip(coefficients[1:], columns[1:], strict=True) if number)
    return sum(terms, Number(float(coefficients[0])))


class _Design:
    """The `_columns` in every run and slice. Each of the first `lags` slices has a network of its own: a phase."""

    def __init__(self, task: Task, runs: Runs, lags: int, folds: np.ndarray) -> None:
        self.task, self.lags, self.folds, self.focus = task, lags, folds, runs.focus
        slices = max(values[0].size for values in runs.outputs.values())
        self.static = np.array([name in task.static for name in task.outputs])
        outputs = [
            np.broadcast_to(runs.outputs[name].reshape(len(runs), -1), (len(runs), slices)) for name in task.outputs
        ]
        self.outputs = np.stack(outputs, axis=-1)
        fixed = np.hstack([runs.parameters, np.log(runs.parameters[:, task.logarithmic])])
        inputs = runs.inputs[..., :slices].transpose(0, 2, 1) if task.inputs else self.outputs[..., :0]
        moving = np.dstack([inputs, self.outputs[..., ~self.static]])
        earlier = [moving[:, np.maximum(np.arange(slices) - lag, 0)] for lag in range(1, lags + 1)]
        self.table = np.dstack(
            [np.ones((len(runs), slices)), self.outputs, fixed[:, None].repeat(slices, axis=1), inputs, *earlier]
        )
        self.ends = 1 + len(outputs) + fixed.shape[1] + len(task.inputs) + moving.shape[2] * np.arange(lags + 1)
        """How many columns each phase may read."""
        self.timeless = self.ends[0] - (len(task.inputs) if task.clock else 0)
        """How many a static output may."""

        self.centre, spread = self.table.mean(axis=(0, 1)), self.table.std(axis=(0, 1))
        self.spread = np.where(spread > 1e-13 * abs(self.centre), spread, np.maximum(abs(self.centre), 1e-300))
        self.centre[0] = 0
        scaled = (self.table - self.centre) / self.spread * np.sqrt(np.where(runs.focus, 1, ELSEWHERE))[:, None, None]
        self.products = [
            np.array([(rows := part[folds == fold].reshape(-1, part.shape[2])).T @ rows for fold in range(FOLDS)])
            for part in np.split(scaled, range(1, lags + 1), axis=1)
        ]
        self.fits: dict[int, tuple[Floats, Floats, float]] = {}

    def learn(self, without: int = -1) -> tuple[Floats, Floats, float]:
        """The coefficients and the sd of the noise, by phase and output, and the score of the whole."""
        if without in self.fits:
            return self.fits[without]
        count, slices = len(self.static), self.table.shape[1]
        coefficients, noise = np.zeros((self.lags + 1, count, len(self.centre))), np.zeros((self.lags + 1, count))
        still, moving = ((1 + np.flatnonzero(which)).tolist() for which in (self.static, ~self.static))
        total, runs = 0.0, int(np.sum(self.folds != without))
        for phase, parts in enumerate(self.products):
            products = parts[np.arange(FOLDS) != without].sum(axis=0)
            products, rows = products / products[0, 0], runs * (slices - phase if phase == self.lags else 1)
            families = best_families(products, rows, moving, [*still, *range(1 + count, self.ends[phase])], 1e-10)
            if not phase:
                families |= best_families(products, runs, still, range(1 + count, self.timeless), 1e-10)
            for child, family in families.items():
                row = family.coefficients * self.spread[child] / self.spread
                row[0] += self.centre[child] - row @ self.centre
                coefficients[phase, child - 1] = row
                noise[phase, child - 1] = np.sqrt(family.variance) * self.spread[child]
                total += family.score
        self.fits[without] = coefficients, noise, total
        return self.fits[without]

    def roll(self, coefficients: Floats, rows: np.ndarray, shocks: Floats | None = None) -> Floats:
        """The outputs of some runs, from their parameters and inputs alone, with `shocks` as the noise."""
        table, count = self.table[rows], len(self.static)
        result = np.zeros((*table.shape[:2], count))
        coefficients = coefficients.copy()
        coefficients[:, self.static] = coefficients[0, self.static]
        solved = np.linalg.inv(np.eye(count) - coefficients[:, :, 1 : 1 + count])
        table[..., 1 : 1 + count] = 0
        moving = np.flatnonzero(~self.static)
        with np.errstate(all="ignore"):
            for now in range(table.shape[1]):
                phase = min(now, self.lags)
                for lag in range(1, phase + 1):
                    table[:, now, self.ends[lag] - len(moving) : self.ends[lag]] = result[:, now - lag, moving]
                sums = table[:, now] @ coefficients[phase].T + (0 if shocks is None else shocks[:, now])
                result[:, now] = sums @ solved[phase].T
        # Too large to square: an unstable network.
        return np.where(abs(result) < 1e100, result, np.nan)

    def held_out(self) -> Floats:
        """The residuals of each run's rollout under the network that was learned without it."""
        residuals = self.outputs.copy()
        for fold in np.unique(self.folds):
            residuals[self.folds == fold] -= self.roll(self.learn(fold)[0], self.folds == fold)
        return residuals

    def own(self, residuals: Floats, index: int) -> Floats:
        """Those of one output."""
        return residuals[:, 0, index] if self.static[index] else residuals[..., index]

    def doubts(self, coefficients: Floats, noise: Floats, residuals: Floats, rng: np.random.Generator) -> list[Error]:
        """The errors of a stochastic model: the jackknife's, and any clear excess of the residuals over its noise."""
        rows = np.flatnonzero(self.focus)
        means = np.array([self.roll(self.learn(fold)[0], rows) for fold in range(FOLDS)])
        jackknife = np.concatenate(means - means.mean(axis=0)) * np.sqrt(FOLDS - 1)
        repeats = np.zeros(400, dtype=int)
        shocks = rng.standard_normal((len(repeats), *self.outputs.shape[1:]))
        shocks *= noise[np.minimum(np.arange(shocks.shape[1]), self.lags)]
        shocks[..., self.static] = shocks[:, :1, self.static]
        chance = np.mean(self.roll(coefficients, repeats, shocks).var(axis=0), axis=0)
        squares = np.mean(residuals**2, axis=1)
        excess = squares.mean(axis=0) - chance - 3 * squares.std(axis=0) / np.sqrt(len(squares))
        errors = [fit_error(self.own(jackknife, index), by_slice=False) for index in range(len(chance))]
        return [
            replace(fit_error(self.own(residuals, index)), sd=np.sqrt(excess[[index]]))
            if excess[index] > error.sd[0] ** 2
            else error
            for index, error in enumerate(errors)
        ]
