"""The contract of every installed sampler, and what is particular to the ensemble and to NUTS."""

import multiprocessing
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from known_targets import DECAY_TIMES, Funnel, decay
from scipy import stats

from metamodel import InputError, plugins
from metamodel.diagnostics import DiagnosticWarning, failure_of
from metamodel.sampling import Density, Sampler, rounds, sample
from metamodel.sampling.ensemble import Ensemble
from metamodel.sampling.nuts import Nuts
from metamodel.sampling.unbounded import Unbounded
from metamodel.testing import ContractError, check_sampler, check_sampler_seed
from metamodel.testing.targets import TARGETS, Bounded, Correlated, Failing, TwoModes

every_sampler = pytest.mark.parametrize("name", plugins.installed("samplers"))


def brief(name):
    """For tests that need no accuracy."""
    return plugins.load("samplers", name)(**{"nuts": {"tune": 20, "draws": 4, "acceptance": 0.4}}.get(name, {}))


def assert_same(first, second):
    np.testing.assert_array_equal(first.draws, second.draws)
    np.testing.assert_array_equal(first.log_likelihood, second.log_likelihood)
    assert (first.log_evidence, first.evaluations) == (second.log_evidence, second.evaluations)


@every_sampler
@pytest.mark.parametrize("target", TARGETS)
def test_contract(name, target):
    check_sampler(name, [target()])


class Exact(Sampler):
    """Independent draws from the closed form, which pass every diagnostic, with one `fault`."""

    fault: str = ""

    def begin(self, density, previous, effort, rng):
        target = density.target
        draws = target.exact_draws(rng)
        if self.fault == "narrow":
            draws = 0.85 * draws + 0.15 * draws.mean(axis=0)
        elif self.fault == "uncorrelated":
            draws = rng.permuted(draws, axis=0)
        elif self.fault == "equal modes":
            draws = draws[(draws[:, 0] < 0) | (rng.random(len(draws)) < 0.25)]
        elif self.fault == "apart":
            draws = draws + rng.normal(size=draws.shape[1]) * draws.std(axis=0)
        evidence = target.log_evidence + np.log(2) * (self.fault == "evidence")
        found = density.log_likelihood(draws := draws[:2000])
        return {"progress": 1.0, "draws": draws, "draws_log_likelihood": found, "log_evidence": evidence}

    def advance(self, density, state, rng):
        raise AssertionError("a finished run was advanced")


@pytest.mark.parametrize("target", TARGETS)
def test_the_known_answers_agree_with_importance_sampling(target):
    target, rng = target(), np.random.default_rng(1)
    check_sampler(Exact(), [target], rounds=1)
    exact = target.exact_draws(rng)
    wide = stats.multivariate_t(np.zeros(exact.shape[1]), np.corrcoef(exact.T), df=2)
    steps = wide.rvs(1_000_000, rng)
    points = exact.mean(axis=0) + exact.std(axis=0) * steps
    logs = np.add(*Density(target).log_posterior(points)) - wide.logpdf(steps) + np.log(exact.std(axis=0)).sum()
    assert np.log(np.exp(logs).mean()) == pytest.approx(target.log_evidence, abs=0.03)
    assert (abs(np.average(steps, axis=0, weights=np.exp(logs))) < 0.03).all()


@pytest.mark.parametrize(
    ("fault", "target", "message"),
    [
        ("narrow", Correlated, "quantiles"),
        ("narrow", Bounded, "quantiles"),
        ("uncorrelated", Correlated, "quantiles"),
        ("equal modes", TwoModes, "quantiles"),
        ("evidence", Failing, "evidence"),
    ],
)
def test_a_wrong_sampler_fails_the_contract(fault, target, message):
    with pytest.raises(ContractError, match=f"wrong {message}"):
        check_sampler(Exact(fault=fault), [target()], rounds=1)


def test_runs_that_disagree_are_marked_as_failed(monkeypatch):
    calibration = decay()
    exact_draws = lambda self, rng: rng.normal([-0.5, 2], 0.05, (2000, 2))  # noqa: E731
    monkeypatch.setattr(type(calibration.likelihood), "exact_draws", exact_draws, raising=False)
    monkeypatch.setattr(type(calibration.likelihood), "log_evidence", 0.0, raising=False)
    assert not calibration.fit(Exact()).failure
    with pytest.warns(DiagnosticWarning, match="R-hat"):
        fit = calibration.fit(Exact(fault="apart"), rounds=2)
    assert fit.sample.rounds == 2
    assert set(fit.parameters()["diagnostics"]) == {"failed"}
    assert "failed its diagnostics" in repr(fit)
    assert "failed its diagnostics" in fit.updated().model.doc


class Counted(Failing):
    """It raises an `error` in the call after the last that is `allowed`."""

    def __init__(self, allowed=np.inf, error=None):
        super().__init__()
        self.calls, self.allowed, self.error = [], allowed, error

    def log_likelihood(self, points):
        self.calls.append(len(points))
        if len(self.calls) > self.allowed:
            raise self.error
        return super().log_likelihood(points)

    def fingerprint(self):
        return "counted"


@every_sampler
def test_a_stopped_run_resumes_to_the_same_draws(name, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(rounds, "SAVE_EVERY", -1.0)
    monkeypatch.setattr(rounds.Sample, "diagnostics", [rounds.Diagnostic("another round", 1, 0, "")])
    threads, legacy = threading.active_count(), np.random.get_bit_generator().state["state"]
    with ThreadPoolExecutor(1) as one:
        options = {"sampler": brief(name), "runs": 2, "rounds": 2, "seed": 5, "executor": one}
        whole = sample(counted := Counted(), **options)
        for share, error in ((0.25, KeyboardInterrupt), (0.55, ZeroDivisionError)):
            with pytest.raises(error):
                sample(Counted(share * len(counted.calls), error), keep=tmp_path, **options)
        assert_same(whole, sample(rest := Counted(), keep=tmp_path, **options))
        assert_same(whole, sample(Counted(0, AssertionError), keep=tmp_path, **options))
    assert 0 < len(rest.calls) < 0.75 * len(counted.calls)
    assert threading.active_count() <= threads
    assert capfd.readouterr() == ("", "")
    np.testing.assert_equal(np.random.get_bit_generator().state["state"], legacy)


@every_sampler
def test_the_seed_alone_decides_the_draws(name):
    check_sampler_seed(brief(name))


def test_a_sampler_with_random_numbers_of_its_own_fails_the_contract():
    class Unseeded(Exact):
        def begin(self, density, previous, effort, rng):
            return super().begin(density, previous, effort, np.random.default_rng())

    with pytest.raises(ContractError, match="one seed gives two results"):
        check_sampler_seed(Unseeded())


def test_processes_and_dask_give_the_same_fit():
    from distributed import Client

    target, options = decay().likelihood.roughest(), {"runs": 2, "rounds": 1}
    local = sample(target, **options)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert_same(local, sample(target, executor=processes, **options))
    with Client(processes=False, n_workers=1, threads_per_worker=3, dashboard_address=None) as client:
        assert_same(local, sample(target, executor=client, **options))


KILLED = """
import os, signal, sys
from known_targets import decay
from metamodel.sampling import rounds

def put_and_die(*arguments, put=rounds.Store.put, saved=[]):
    if arguments[0].folder.name == "kept" and len(saved) == 3:
        os.kill(os.getpid(), signal.SIGKILL)
    saved += [1] * (arguments[0].folder.name == "kept")
    return put(*arguments)

rounds.SAVE_EVERY, rounds.Store.put = -1.0, put_and_die
decay().fit(runs=2, keep=sys.argv[1])
"""


@pytest.mark.skipif(sys.platform == "win32", reason="there is no SIGKILL")
def test_a_killed_fit_resumes_to_the_same_result(tmp_path, monkeypatch):
    whole, found, get = decay().fit(runs=2), [], rounds.Store.get
    command = [sys.executable, "-c", KILLED, tmp_path / "kept"]
    assert subprocess.run(command, cwd=Path(__file__).parent, check=False).returncode == -signal.SIGKILL
    monkeypatch.setattr(rounds.Store, "get", lambda *given: found.append(entry := get(*given)) or entry)
    assert_same(whole.sample, decay().fit(runs=2, keep=tmp_path / "kept").sample)
    assert any(entry and 0 <= entry.get("progress", 1) < 1 for entry in found)


def rank_test(count, assumed_sd):
    """Talts et al., arXiv:1804.06788: the truth has a uniform rank among the draws. The least of three p-values."""
    rng, truth, ranks = np.random.default_rng(0), decay(), []
    for seed, point in enumerate(truth.likelihood.space.draw(count, rng)):
        rate, start = 10 ** point[0], point[1]
        target = decay(start * np.exp(-rate * DECAY_TIMES) + rng.normal(0, 0.2, 4), assumed_sd).likelihood
        result = sample(target.roughest(), seed=seed, runs=2, rounds=1)
        below = result.log_likelihood < target.log_likelihood(point[None])
        ranks.append([*(result.draws < point).mean(axis=(0, 1)), below.mean()])
    return stats.kstest(ranks, "uniform", axis=0).pvalue.min()


def test_simulation_based_calibration():
    assert rank_test(60, assumed_sd=0.2) > 0.003


def test_simulation_based_calibration_finds_a_wrong_likelihood():
    assert rank_test(20, assumed_sd=0.1) < 0.003


def started_from(kind, fault, **options):
    return type(kind.__name__, (kind,), {"first": lambda self: Exact(fault=fault), "__module__": __name__})(**options)


@pytest.mark.parametrize("kind", [Ensemble, Nuts])
def test_chains_correct_a_poor_start(kind, monkeypatch):
    monkeypatch.setattr("metamodel.sampling.nuts.JUMPS", 0)
    check_sampler(started_from(kind, "narrow"), [Correlated()], runs=2)


@pytest.mark.parametrize("kind", [Ensemble, Nuts])
def test_chains_correct_the_weights_of_modes(kind):
    check_sampler(started_from(kind, "equal modes"), [TwoModes()], runs=2)


def test_a_mode_that_the_chains_leave_out_fails():
    draws = TwoModes().exact_draws(np.random.default_rng(0))
    heavy, light = draws[draws[:, 0] > 0], draws[draws[:, 0] < 0]
    starts = np.concatenate([heavy[:1940], light[:60]])
    assert "missed" in failure_of(Ensemble().diagnostics([{"pass_draws": starts, "draws": heavy[-2000:]}]))
    assert not failure_of(Ensemble().diagnostics([{"pass_draws": heavy[:2000], "draws": heavy[-2000:]}]))


def test_divergences_fail():
    result = sample(Funnel(), started_from(Nuts, "", acceptance=0.5, draws=40, tune=40), runs=2, rounds=1)
    assert "divergent paths" in failure_of(result.diagnostics)


def test_the_gradient_without_bounds_is_that_of_the_density():
    density = Density(target := Bounded())
    draws = target.exact_draws(np.random.default_rng(0))[:50]
    free = Unbounded(target.space, draws)
    np.testing.assert_allclose(free.points(positions := free.of(draws))[0], draws, atol=1e-10)
    up, down = ([free.log_density(density, positions + step)[0] for step in np.eye(4) * size] for size in (1e-5, -1e-5))
    np.testing.assert_allclose(free.log_density(density, positions)[1].T, np.subtract(up, down) / 2e-5, atol=1e-4)


def test_nuts_and_the_ensemble_agree_on_an_ode():
    nuts, ensemble = (decay().fit(name, runs=2) for name in ("nuts", "ensemble"))
    assert (nuts.engine, nuts.log_evidence, ensemble.log_evidence) == ("nuts", None, None)
    assert stats.ks_2samp(nuts.points, ensemble.points).statistic.max() < 0.07


def test_a_missing_nutpie_is_named_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie.compiled_pyfunc", None)
    with pytest.raises(InputError, match=r'pip install "nutpie>='):
        sample(Counted(0, AssertionError), "nuts")
