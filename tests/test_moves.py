"""The default sampler's moves, and its way with a posterior that no mixture can follow."""

import math

import numpy as np
import pytest
from scipy import stats

from metamodel import Normal, Uniform
from metamodel.sampling import Density, Space, Target, moves, sample
from metamodel.sampling.chains import Chains
from metamodel.sampling.mixture import Mixture


class Wedge(Target):
    """x is exponential and cut off, and y is normal about 2x. The force is deliberately wrong by a third."""

    space, force_cost = Space({"x": Uniform(0, 2), "y": Normal(0, 1000)}), 2.0

    def log_likelihood(self, points):
        return -points[:, 0] - 2 * (points[:, 1] - 2 * points[:, 0]) ** 2

    def force(self, points, fineness):
        found, slopes = self.gradient(points)
        return found, 1.3 * slopes


@pytest.mark.parametrize("kind", [moves.LOCAL, moves.DIFFERENCE, moves.HAMILTONIAN])
def test_a_move_keeps_the_posterior(kind, monkeypatch):
    rng, density, first = np.random.default_rng(kind), Density(Wedge()), stats.truncexpon(2)
    x = first.rvs(8000, random_state=rng)
    points = np.column_stack([x, rng.normal(2 * x, 0.5)])
    mover, start = moves.Moves(density, points[:2000], 1.0, {}, rng, 30), points[2000:]
    monkeypatch.setattr(mover, "_choose", lambda: kind)
    chains = Chains(start, *density.log_posterior(start))
    for _ in range(15 if kind == moves.HAMILTONIAN else 80):
        chains = mover.step(chains)
    x, y = chains.points.T
    assert np.corrcoef(x, start[:, 0])[0, 1] < 0.5
    assert stats.kstest(x, first.cdf).pvalue > 0.001
    assert stats.kstest(y - 2 * x, stats.norm(0, 0.5).cdf).pvalue > 0.001


def test_a_mixture_draws_from_its_density():
    rng = np.random.default_rng(0)
    cloud = np.concatenate([rng.normal([0, 0], [1, 1e-3], (1500, 2)), rng.normal([6, 0.01], [0.5, 2e-3], (500, 2))])
    mixture = Mixture(cloud, np.ones(2), rng)
    points = mixture.draw(40_000, rng)
    inner = stats.multivariate_normal([6, 0.01], np.square([0.4, 1.5e-3]))
    assert np.exp(inner.logpdf(points) - mixture.log_density(points)).mean() == pytest.approx(1, abs=0.04)


class Bananas(Target):
    """Ten pairs, in each of which y lies near x². The prior of y is so wide that x stays standard normal."""

    pairs, sd, force_cost = 10, 0.3, 2.0
    space = Space({f"x{i}": Normal(0, 1) for i in range(pairs)} | {f"y{i}": Uniform(-5, 25) for i in range(pairs)})

    def log_likelihood(self, points):
        return self.force(points, 0)[0]

    def force(self, points, fineness):
        x, y = np.split(points, 2, axis=1)
        z = (y - x**2) / self.sd
        peak = -self.pairs * math.log(self.sd * math.sqrt(2 * math.pi))
        return peak - (z**2).sum(axis=1) / 2, np.hstack([2 * x * z, -z]) / self.sd


@pytest.mark.long
def test_a_curved_posterior_in_many_dimensions():
    first = sample(Bananas(), rounds=1)
    assert not {check.name: check for check in first.diagnostics}["change of the log evidence"].passed
    result = sample(Bananas())
    assert all(check.passed for check in result.diagnostics)
    assert result.log_evidence == pytest.approx(-10 * math.log(30), abs=0.4)
    x, y = np.split(result.draws.reshape(-1, 20), 2, axis=1)
    assert x.std() == pytest.approx(1, abs=0.04)
    assert (y - x**2).std() == pytest.approx(0.3, rel=0.02)


class Needle(Target):
    """Half of the evidence is in a funnel at (4, 4), whose tip is too narrow for chains to meet."""

    space, force_cost = Space({"x": Uniform(-6, 6), "y": Uniform(-6, 6)}), 2.5
    sds, weights = np.array([1, 0.2, 0.04, 0.01]), np.array([1e-9, 1e-9, 1e-9, 1])

    def log_likelihood(self, points):
        squares = ((points - 4) ** 2).sum(axis=1, keepdims=True)
        funnel = np.logaddexp.reduce(np.log(self.weights / self.sds**2) - squares / self.sds**2 / 2, axis=1)
        return np.logaddexp(funnel, -((points + 2) ** 2).sum(axis=1) / 2) - math.log(2 * math.pi)

    def force(self, points, fineness):
        steps = 1e-8 * np.eye(2)
        slopes = [self.log_likelihood(points + step) - self.log_likelihood(points - step) for step in steps]
        return self.log_likelihood(points), np.transpose(slopes) / 2e-8


def test_climbs_find_a_mode_that_no_chain_meets():
    result = sample(Needle(), rounds=3)
    assert result.log_evidence == pytest.approx(math.log(2 / 144), abs=0.1)
    assert (result.draws[..., 0] > 3.9).mean() == pytest.approx(0.5, abs=0.05)
