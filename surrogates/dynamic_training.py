"""Levenberg-Marquardt on whole rollouts. Each step sees a sample of the runs and slices, so its cost is bounded."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from metamodel.input_models.signal import Floats
from surrogates.dynamic_model import Shape, Weights, features, gain, jacobian

type Rollout = tuple[Floats, Floats]
"""Residuals and features, by run and slice."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Runs in standard units, by run and slice. Each counts with the square of its `importance`."""

    given: Floats
    outputs: Floats
    importance: Floats
    offsets: Floats
    tolerance: Floats
    noisy: bool

    def __len__(self) -> int:
        return len(self.given)

    def __getitem__(self, rows: Any) -> Examples:
        return replace(self, given=self.given[rows], outputs=self.outputs[rows], importance=self.importance[rows])

    def rollout(self, weights: Weights) -> Rollout:
        """What a model makes of them."""
        v = features(weights, self.given)
        return self.outputs - gain(weights, self.given) * (v @ weights.readout.T + self.offsets), v


@dataclass(eq=False)
class Learner:
    """A model's weights, which are drawn gently towards the `prior` ones that they started from."""

    shape: Shape
    flat: Floats
    prior: Floats
    damping: float = 1e-2

    @property
    def weights(self) -> Weights:
        """As views."""
        return self.shape.split(self.flat)

    def grown(self, states: int, units: int, inputs: int, examples: Examples, rng: np.random.Generator) -> Learner:
        """A larger model with the same outputs. The new states filter the inputs, each on its own time scale."""
        old, shape = self.shape, replace(self.shape, states=states, units=units)
        fresh, new = np.zeros(shape.size), states - old.states
        weights, slices, spread = shape.split(fresh), examples.given.shape[1], 0.2 if examples.noisy else 0.3
        for part in (weights.gates, weights.values):
            part[old.units :] = rng.normal(0, spread, part[old.units :].shape)
        weights.values[old.units :, -1] = 1
        weights.targets[old.states :] = rng.normal(0, 0.05, (new, weights.targets.shape[1]))
        weights.targets[old.states :, states : states + inputs] = rng.normal(0, 1, (new, inputs))
        lifetimes = np.geomspace(1, max(2, slices / 4), 2 * new)[rng.integers(2) :: 2]
        weights.rates[old.states :, -1] = np.log(np.expm1(1 / lifetimes))
        larger = Learner(shape, fresh, fresh.copy())
        kept = np.r_[: old.states, states : states + old.given + old.units]
        for source, target in ((self.flat, larger.flat), (self.prior, larger.prior)):
            for name, small, large in zip(Weights._fields, old.split(source), shape.split(target), strict=True):
                reads_states = name in ("gates", "values", "targets", "readout")
                large[: len(small), kept[: small.shape[1]] if reads_states else slice(None)] = small
        return larger

    def train(self, examples: Examples, steps: int, size: int, rng: np.random.Generator) -> None:
        """Take so many steps, each on runs of about `size` slices in all."""
        count = len(examples)
        batch = min(count, max(12, size // examples.given.shape[1]))
        chances = examples.importance / examples.importance.sum()
        known, earlier = None, np.zeros((self.shape.size,) * 2)
        for _ in range(steps):
            chosen = examples if batch == count else examples[rng.choice(count, batch, replace=False, p=chances)]
            rollout = known if known and batch == count else chosen.rollout(self.weights)
            loss = _Loss(chosen, rollout[0], count)
            curvature, gradient = loss.linearised(self.weights, rollout, rng)
            if np.isfinite(curvature.diagonal()).all():
                # The curvature of earlier samples keeps a step from undoing what they taught.
                earlier = curvature + 0.8 * (1 - batch / count) * earlier
                known = self._step(loss, earlier.copy(), gradient) or rollout

    def _step(self, loss: _Loss, curvature: Floats, gradient: Floats) -> Rollout | None:
        """The damping follows Nielsen, report IMM-REP-1999-05."""
        from scipy.linalg.lapack import dposv

        away, diagonal = self.flat - self.prior, curvature.diagonal().copy()
        gradient, metric = gradient - loss.decay * away, loss.emphasis.mean() + diagonal
        for _ in range(5):
            np.fill_diagonal(curvature, diagonal * (1 + 1e-6) + loss.decay + self.damping * metric)
            _, move, failed = dposv(curvature.T, gradient, lower=True)
            if not failed:
                found = loss.batch.rollout(self.shape.split(self.flat + move))
                won = (loss.before - loss.squares(found[0])) @ loss.emphasis - loss.decay * move @ (2 * away + move)
                if won > 0:
                    ratio = min(won / (move @ (gradient + self.damping * metric * move)), 1)
                    self.flat = self.flat + move
                    self.damping *= max(1 / 3, 1 - (2 * ratio - 1) ** 3)
                    return found
            self.damping = min(4 * self.damping, 1e3)
        return None


class _Loss:
    """Of one sample of the runs. Without noise, what they all miss alike counts less: a table can supply it."""

    def __init__(self, batch: Examples, residuals: Floats, total: int) -> None:
        self.batch, self.shares = batch, batch.importance**2 / np.sum(batch.importance**2)
        self.before = self.squares(residuals)
        # Each output counts by its own error, but none is chased far below the others or its tolerance.
        self.emphasis = 1 / (self.before + batch.tolerance**2 + 0.1 * self.before.mean() + 1e-14)
        # A unit normal prior on the weights, if a run has so many independent residuals in each output.
        worth = 1 if batch.noisy else 5
        self.decay = float(np.mean(self.before * self.emphasis)) / (worth * total) + 1e-12 * self.emphasis.mean()

    def _centred(self, values: NDArray[Any]) -> NDArray[Any]:
        if self.batch.noisy:
            return values
        return np.asarray(values - np.tensordot((0.8 * self.shares).astype(values.dtype), values, 1))

    def squares(self, residuals: Floats) -> Floats:
        """The mean square of each output."""
        centred = self._centred(residuals)
        return np.asarray(self.shares @ np.einsum("rso,rso->ro", centred, centred) / residuals.shape[1])

    def linearised(self, weights: Weights, rollout: Rollout, rng: np.random.Generator) -> tuple[Floats, Floats]:
        """Half its curvature and half its downward gradient, from residuals that are spread over the clock."""
        residuals, v = rollout
        runs, slices, outputs = residuals.shape
        wanted = 12_000 if self.batch.noisy else 5 * sum(part.size for part in weights)
        count = min(slices, wanted // (runs * outputs) + 2)
        edges = np.linspace(0, slices, count + 1).astype(int)
        picks = rng.integers(edges[:-1], edges[1:], (outputs, count)) * outputs + np.arange(outputs)[:, None]
        now, output = np.divmod(np.sort(picks.ravel()), outputs)
        scale = np.sqrt(self.shares[:, None] * self.emphasis[output] * np.diff(edges).repeat(outputs) / slices)
        with np.errstate(all="ignore"):
            slopes = jacobian(weights, v, np.stack([now, output], axis=1), self.batch.offsets)
            slopes *= gain(weights, self.batch.given)[:, 0, output, None].astype(np.float32)
            slopes = self._centred(slopes)
            slopes *= scale.astype(np.float32)[..., None]
            table, misses = slopes.reshape(scale.size, -1), scale * self._centred(residuals[:, now, output])
            return (table.T @ table).astype(float), (misses.ravel().astype(np.float32) @ table).astype(float)
