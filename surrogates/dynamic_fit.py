"""Fitting a dynamic surrogate: a state-space model for all runs, and a correction by slice for those in focus."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamodel.input_models.signal import Floats
from surrogates.dynamic_model import Shape
from surrogates.dynamic_training import Examples, Learner

Mask = NDArray[np.bool_]
Setting = tuple[float, float]
"""Of a correction: the width of its window, as a share of the clock, and its ridge."""


@dataclass(frozen=True)
class Plan:
    """How long to train. It counts steps and not seconds, so that a seed gives the same model on a busy machine."""

    sizes: tuple[tuple[int, int, int], ...]
    """The states, units and steps of each model in turn."""
    sample: int
    """The slices that one of those steps sees. Later steps see more."""
    further: int
    """The steps that the best model then gets."""
    elsewhere: float
    """The importance of a run that is not in focus."""
    margin: float
    """By how much a larger model must lower the logarithm of the error."""


EXACT = Plan(((2, 4, 12), (4, 8, 25), (6, 10, 20)), 4000, 20, 0.2, 0.15)
NOISY = Plan(((2, 2, 15), (2, 5, 12), (4, 8, 12)), 12_000, 5, 0.7, 0.002)


@dataclass(frozen=True, eq=False)
class Region:
    """Where the runs in focus lie: their parameters jointly, and their states and inputs slice by slice."""

    middle: Floats
    whitening: Floats
    course: Floats
    narrowness: Floats

    @classmethod
    def of(cls, v: Floats, shape: Shape, inputs: int) -> Region:
        """From their features. Nineteen in twenty of their slices get a squared distance below 1."""
        fixed, moving = v[:, 0, shape.parameters], v[..., : shape.states + inputs]
        centred, variances = fixed - fixed.mean(axis=0), moving.var(axis=0)
        covariance = centred.T @ centred / len(v)
        covariance += np.diag(np.diag(covariance) * len(covariance) / len(v) ** 2 + 1e-8)
        whitening = np.linalg.inv(np.linalg.cholesky(covariance))
        narrowness = 1 / np.sqrt(variances + 0.2 * variances.mean(axis=0) + 1e-6)
        region = cls(fixed.mean(axis=0), whitening, moving.mean(axis=0), narrowness)
        edge = np.sqrt(max(np.quantile(region.distance(v, shape), 0.95), 1))
        return replace(region, whitening=whitening / edge, narrowness=narrowness / edge)

    def distance(self, v: Floats, shape: Shape) -> Floats:
        """Squared, by run and slice."""
        fixed = np.sum(((v[:, :1, shape.parameters] - self.middle) @ self.whitening.T) ** 2, axis=2)
        return np.asarray(
            fixed + np.sum(((v[..., : self.course.shape[1]] - self.course) * self.narrowness) ** 2, axis=2)
        )


@dataclass(frozen=True, eq=False)
class Model:
    """All that gives the mean, and how it does on every run."""

    shape: Shape
    flat: Floats
    region: Region
    corrections: Floats
    """By slice, feature and output. Far from the region they fade."""
    settings: list[Setting]
    residuals: Floats
    beyond: Floats
    """By run and slice, how far the squared distance exceeds 1."""


def faded(correction: Any, beyond: Any) -> Any:
    """As arrays or as formulas."""
    return correction / (1 + beyond**2 / 4)


def fit_model(
    examples: Examples, focus: Mask, shape: Shape, inputs: int, rng: np.random.Generator
) -> tuple[Model, Model, Mask, Model | None]:
    """The model of all the runs, that of all but some, and which those are.

    For noisy runs there is also a control, which had the last steps of training too, but without those runs.

    The model grows until the runs that are held out meet the tolerance, and a larger one must be clearly better.
    """
    held = np.zeros(len(focus), dtype=bool)
    for group in (np.flatnonzero(focus), np.flatnonzero(~focus)):
        held[rng.permutation(group)[: min((len(group) + 2) // 4, 40)]] = True
    plan = NOISY if examples.noisy else EXACT
    weighted = replace(examples, importance=np.where(focus, 1, plan.elsewhere))
    learner = Learner(shape, np.zeros(shape.size), np.zeros(shape.size))

    def judged(learner: Learner) -> tuple[Model, float]:
        model = _corrected(learner, examples, focus & ~held, inputs, focus & held)
        squares = np.mean(model.residuals[focus & held] ** 2, axis=(0, 1))
        return model, float(np.log(np.maximum(squares / (examples.tolerance**2 + 1e-12), 1)).mean() / 2)

    best = None
    for states, units, steps in plan.sizes:
        learner = learner.grown(states, units, inputs, examples, rng)
        learner.train((examples if best is None else weighted)[~held], steps, plan.sample, rng)
        model, excess = judged(learner)
        if best is None or not excess or excess < best[2] - plan.margin:
            best = learner, model, excess
        if not excess:
            break
    assert best is not None
    learner, trial, excess = best
    further = replace(learner)
    further.train(weighted[~held], plan.further, 2 * plan.sample, rng)
    model, now = judged(further)
    if now <= excess:
        learner, trial = further, model

    def finished(rows: Mask) -> Model:
        own = replace(learner)
        own.train(weighted[rows], 5, max(16_000, 2 * plan.sample), rng)
        return _corrected(own, examples, focus & rows, inputs, trial.settings)

    return finished(np.ones_like(held)), trial, held, finished(~held) if examples.noisy else None


def _corrected(learner: Learner, examples: Examples, rows: Mask, inputs: int, choice: Mask | list[Setting]) -> Model:
    """Ridge regression of the residuals of some `rows` on the features, in each slice or window of slices.

    The `choice` is the setting for each output, or else the runs by which to choose it.
    """
    residuals, v = examples.rollout(learner.weights)
    shape, slices = learner.shape, v.shape[1]
    region = Region.of(v[rows], shape, inputs)
    beyond = np.maximum(region.distance(v, shape) - 1, 0)
    centre = v[rows].mean(axis=0)
    varying = np.r_[: shape.states + inputs, shape.parameters, shape.states + shape.given : v.shape[2]]
    table = (v[rows] - centre)[..., varying].transpose(1, 2, 0)
    gram, shared = table @ table.mT, table @ residuals[rows].transpose(1, 0, 2)
    mean, identity = residuals[rows].mean(axis=0), np.eye(len(varying)) * (np.mean(gram.diagonal(0, 1, 2)) + 1e-12)

    def solved(setting: Setting) -> Floats:
        width, ridge = setting
        result = np.zeros((slices, v.shape[2], shape.outputs))
        if np.isfinite(ridge):
            result[:, varying] = np.linalg.solve(_smooth(gram, width) + ridge * identity, _smooth(shared, width))
        result[:, shape.parameters.stop] = _smooth(mean, width) - np.einsum("sf,sfo->so", centre, result)
        return result

    def change(corrections: Floats, rows: Mask | slice) -> Floats:
        return np.asarray(faded((v[rows].transpose(1, 0, 2) @ corrections).transpose(1, 0, 2), beyond[rows, :, None]))

    if not isinstance(choice, list):
        tried = [(0.0, ridge) for ridge in (1e-4, 3e-3, 0.1, 1.0, np.inf)] + [(0.05, 1e-2), (0.05, 1.0), (0.05, np.inf)]
        # Slopes make inference dearer, so they must help.
        losses = [
            np.mean((residuals[choice] - change(solved(one), choice)) ** 2, axis=(0, 1)) * (1 + 0.1 * (one[1] < np.inf))
            for one in tried
        ]
        choice = [tried[index] for index in np.argmin(losses, axis=0)]
    found = {setting: solved(setting) for setting in choice}
    corrections = np.stack([found[setting][..., index] for index, setting in enumerate(choice)], axis=2)
    return Model(shape, learner.flat, region, corrections, choice, residuals - change(corrections, slice(None)), beyond)


def _smooth(values: Floats, width: float) -> Floats:
    """Along the slices, which come first."""
    if not width:
        return values
    places = np.linspace(0, 1, len(values))
    knots = np.linspace(0, 1, round(1 / width) + 1)
    tents = np.maximum(1 - abs(places[:, None] - knots) / width, 0)
    return np.tensordot(tents, np.tensordot(tents.T / (tents.sum(axis=0)[:, None] + 1e-300), values, 1), 1)
