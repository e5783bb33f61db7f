"""The moves of a population of chains, and the choice between them by how far each carries for its cost."""

import math
from functools import cached_property

import numpy as np

from metamodel.priors.base import Floats
from metamodel.sampling.chains import Chains
from metamodel.sampling.density import Density
from metamodel.sampling.hamiltonian import metric, trajectories
from metamodel.sampling.mixture import Mixture, spread
from metamodel.sampling.sampler import State

LOCAL, DIFFERENCE, HAMILTONIAN = range(3)
ACCEPTANCE = (0.4, 0.4, 0.55)
JITTER = (2.5, 3.0, 1.0)
"""Step sizes range over so many powers of e below the tuned one. Chains in a narrow region need the short ones."""
LEAST_SHARE = 0.05
"""Of the work, for each cheap move. One that seldom succeeds may still be the only way between two regions."""
LENGTH = 3.0
"""Of a Hamiltonian trajectory, in the units of its metric."""
FORCE_ERROR = 0.4
"""In the same units. More would waste trajectories, and less would waste time on forces."""


class Moves:
    """Moves that are shaped by a `population` near the distribution of the likelihood to a `power`.

    None costs more than `longest` log likelihoods, or one. What they learn is in `memory`, from which moves for a
    nearby power can start.
    """

    def __init__(
        self,
        density: Density,
        population: Floats,
        power: float,
        memory: State,
        rng: np.random.Generator,
        longest: float = 0.0,
    ) -> None:
        self.density, self.population, self.power, self.rng, self.longest = density, population, power, rng, longest
        size = population.shape[1]
        self.covariance = spread(population, density.space.widths)
        self.sizes = np.array(memory.get("sizes", [3 / math.sqrt(size), 2, size**-0.25]), dtype=float)
        self.gains = np.array(memory.get("gains", np.full((3, size + 1), np.nan)))
        """For each move, coordinate and the log likelihood: the mean square step, in variances, for a unit of cost."""
        self.fineness = int(memory.get("fineness", 12))
        self.slopes = memory.get("slopes", np.zeros((0, size)))
        """Of the log density at points that the chains have passed, over the root of the power that it had."""
        self.spent, self.travelled = np.zeros(3), np.zeros(size + 1)

    @property
    def memory(self) -> State:
        return {"sizes": self.sizes, "gains": self.gains, "fineness": self.fineness, "slopes": self.slopes}

    @cached_property
    def mixture(self) -> Mixture:
        """What gives local moves their shape."""
        return Mixture(self.population, self.density.space.widths, self.rng)

    def step(self, chains: Chains) -> Chains:
        """One move of all the chains."""
        kind, rng = self._choose(), self.rng
        if kind == HAMILTONIAN:
            moved, chance, cost = self._fly(chains)
        else:
            points, correction = self.propose(kind, chains.points)
            proposed = Chains(points, *self.density.log_posterior(points))
            (moved, chance), cost = chains.step(proposed, self.power, correction, rng), 1.0
        self.tune(kind, chance)
        steps = np.column_stack([moved.points - chains.points, moved.likelihood - chains.likelihood])
        gain = np.minimum(steps**2 / np.append(self.covariance.diagonal(), chains.likelihood.var() + 1e-9), 4).mean(0)
        self.gains[kind] = gain / cost if np.isnan(self.gains[kind, 0]) else 0.6 * self.gains[kind] + 0.4 * gain / cost
        self.spent[kind], self.travelled = self.spent[kind] + cost, self.travelled + gain
        return moved

    def tune(self, kind: int, chance: Floats) -> None:
        """Adjust a move's step size, given its chances of acceptance."""
        self.sizes[kind] = min(self.sizes[kind] * math.exp(1.5 * (chance.mean() - ACCEPTANCE[kind])), 5.0)

    def _choose(self) -> int:
        kinds = 3 if 2 * self.density.target.force_cost <= self.longest else 2
        if (untried := np.isnan(self.gains[:kinds, 0])).any():
            return int(untried.argmax())
        if self.spent[:2].min() <= LEAST_SHARE * self.spent.sum():
            return int(self.spent[:2].argmin())
        worth = self.gains[:kinds] @ (self.travelled + 0.05) ** -2.0  # what has moved least counts most
        if kinds == 3 and not self.spent[HAMILTONIAN] and worth[HAMILTONIAN] > 0.2 * worth.max():
            return HAMILTONIAN  # or its gain would never be measured again
        return int(worth.argmax())

    def _jittered(self, kind: int, count: int) -> Floats:
        return np.asarray(self.sizes[kind] * np.exp(self.rng.uniform(-JITTER[kind], 0.4, count)))

    def propose(self, kind: int, points: Floats) -> tuple[Floats, Floats | float]:
        """New points by a cheap move, and the correction of Hastings."""
        rng, (count, size) = self.rng, points.shape
        sizes = self._jittered(kind, count)
        if kind == LOCAL:
            return self.mixture.wander(points, sizes, rng)
        # Differential evolution in a random subspace (Vrugt et al., Int J Nonlinear Sci Numer Simul 10:273).
        one, other = self.population[rng.integers(len(self.population), size=(2, count))]
        draws = rng.random(points.shape)
        chosen = draws <= np.maximum(draws.min(axis=1), size ** rng.uniform(-1.3, 0.3, count))[:, None]
        lengths = np.where(rng.random(count) < 0.1, 1.0, sizes / np.sqrt(chosen.sum(axis=1)))
        jitter = 1e-3 * np.sqrt(self.covariance.diagonal()) * rng.standard_normal(points.shape)
        return points + chosen * lengths[:, None] * (one - other + jitter), 0.0

    def _fly(self, chains: Chains) -> tuple[Chains, Floats, float]:
        density, rng, cost, fineness = self.density, self.rng, self.density.target.force_cost, self.fineness
        slopes = np.nan_to_num(density.force(chains.points, fineness)[1], nan=0, posinf=0, neginf=0)
        seen = (self.power * slopes + density.space.prior_gradient(chains.points)) / math.sqrt(self.power)
        # A metric that depended on where a chain is now would upset the balance of its move.
        root = metric(self.covariance, (self.slopes if len(self.slopes) else seen) * math.sqrt(self.power))
        self.slopes, sizes = np.concatenate([seen, self.slopes])[:1000], self._jittered(HAMILTONIAN, len(slopes))
        steps = int(np.clip(rng.uniform(0.6, 1.4) * LENGTH / self.sizes[HAMILTONIAN], 1, self.longest / cost - 1))
        ends, lost = trajectories(density, chains, self.power, slopes, root, sizes, steps, fineness, rng)
        if not self.spent[HAMILTONIAN]:
            some = slice(None, None, max(1, len(slopes) // 16))
            errors = self.power * (density.force(chains.points[some], 2 * fineness)[1] - slopes[some]) @ root
            error = np.median(np.nan_to_num(np.linalg.norm(errors, axis=1)))
            change = 1.5 if error > FORCE_ERROR else 1 / 1.5 if error < FORCE_ERROR / 3 else 1
            self.fineness = int(np.clip(round(fineness * change), 8, 400))
        return *chains.step(ends, self.power, lost, rng), (steps + 1) * cost
