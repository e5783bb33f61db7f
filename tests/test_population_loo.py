"""Cross-validation of populations, against the exact evidence of a linear model with and without what is left out."""

from itertools import product
from math import factorial, perm

import numpy as np
import pandas as pd
import pytest
from decaying_cells import common_folder
from scipy import stats
from scipy.special import logsumexp

from metamodel import Function, InputError, LogNormal, Normal, Population, Traces, compare_models
from metamodel.diagnostics import DiagnosticWarning
from metamodel.population import refits
from metamodel.population.integrals import choices
from metamodel.population.leaving import Leaving

SD, SPREAD, OUTLIER = 0.3, 0.5, 9


def lines(times, a, b):
    a, b = np.reshape(a, (-1, 1)), np.reshape(b, (-1, 1))
    return {"x": a + b * times, "y": 2 * a - b * times}


def table(outlier=0.0):
    """Three cells, two channels, unequal lengths and a missing value."""
    rng, parts = np.random.default_rng(3), []
    for cell, a, count in [("p", -0.8, 4), ("q", -0.5, 6), ("r", 1.0, 5)]:
        times = np.arange(count) / 2
        values = {name: one[0] + rng.normal(0, SD, count) for name, one in lines(times, a, 0.6).items()}
        parts.append(pd.DataFrame({"cell": cell, "time": times, **values}))
    found = pd.concat(parts, ignore_index=True)
    found.loc[6, "y"] = np.nan
    found.loc[5, "x"] += outlier
    return found


def fitted(data, sd=SD, slope=None, **options):
    priors = {"a": Normal(0, 1), "b": Normal(0, 1) if slope is None else slope}
    model = Function("lines", lines, parameters=priors, outputs=["x", "y"], vectorised=True)
    options = {"clusters": 2, "shared": ["b"] if slope is None else [], "spread": SPREAD} | options
    return Population(model, Traces(data, ["x", "y"]), sd=sd, noise="independent", **options).fit(keep=common_folder())


def log_evidence(data, sd):
    """Of two clusters with Dirichlet weights: a sum over labels, and quadrature over the spreads and the sd."""
    is_x, y = (data.channel == "x").to_numpy(), data.value.to_numpy()
    own = np.column_stack([(data.cell == cell) * np.where(is_x, 1.0, 2.0) for cell in "pqr"])
    design = np.column_stack([own, np.where(is_x, 1, -1) * data.time])
    nodes, weights = np.polynomial.legendre.leggauss(14)
    spreads = (nodes + 1) * 2.5 * SPREAD
    weights = np.log(weights * 2.5 * SPREAD) + stats.halfnorm.logpdf(spreads, scale=SPREAD)
    grid, terms = np.linspace(-5, 5, 201), []
    sds, masses = (np.array([sd]), 0.0) if sd == SD else (SD * np.exp(grid), stats.norm.logpdf(grid) + np.log(0.05))
    pairs = np.indices((14, 14)).reshape(2, -1).T
    for labels in map(np.array, product([0], [0, 1], [0, 1])):
        prior = np.tile(np.eye(4), (len(pairs), 1, 1))
        prior[:, :3, :3] = (labels[:, None] == labels) + spreads[pairs[:, labels], None] ** 2 * np.eye(3)
        axes, lengths, _ = np.linalg.svd(design @ np.linalg.cholesky(prior), full_matrices=False)
        along, variances = (y @ axes)[..., None] ** 2, lengths[..., None] ** 2 + sds**2
        twice = (along / variances + np.log(variances)).sum(1) + (y @ y - along.sum(1)) / sds**2
        twice += (len(y) - 4) * np.log(sds**2) + len(y) * np.log(2 * np.pi)
        chance = 2 * factorial(labels.sum()) * factorial(3 - labels.sum()) / factorial(4)
        terms.append(np.log(chance) + logsumexp(weights[pairs].sum(1)[:, None] + masses - twice / 2))
    return logsumexp(terms)


def exact(fit, unit):
    data, sd = fit.population.traces.table(), fit.population.sd
    kept = [data.cell != cell for cell in "pqr"] if unit == "cell" else [data.index != row for row in data.index]
    return log_evidence(data, sd) - np.array([log_evidence(data[rows], sd) for rows in kept])


@pytest.fixture(scope="module")
def fit():
    return fitted(table())


@pytest.fixture(scope="module")
def spoilt():
    """An outlier that doubles the estimate of the noise."""
    return fitted(table(3.0), sd=LogNormal(SD, 1))


@pytest.fixture(scope="module")
def comparison(fit):
    return compare_models({"flat $x$": fitted(table(), slope=0.0), "sloped": fit})


@pytest.mark.parametrize(("unit", "count"), [("point", 29), ("cell", 3)])
def test_matches_exact_refits(fit, unit, count):
    result, truth = fit.loo(unit), exact(fit, unit)
    assert not result.failure
    assert result.leave_out == unit
    assert f"one {unit} at a time" in repr(result)
    assert len(result.pointwise()) == count
    assert result.pointwise().elpd_loo.to_numpy() == pytest.approx(truth, abs=0.12)
    assert result.elpd == pytest.approx(truth.sum(), abs=0.25)
    assert result.se == pytest.approx(truth.std() * count**0.5, rel=0.1)
    assert 0 < result.p_loo < 6
    assert float(result.to_arviz().elpd_i.sum()) == pytest.approx(result.elpd)


def test_integrating_a_cell_out_gives_the_same_points(fit):
    leaving = Leaving(fit.sample, 2, 1600, 0)
    leaving.good_k = -np.inf
    found = leaving.values(0)
    assert set(found.method) == {"integrated PSIS"}
    assert found.elpd_loo.to_numpy() == pytest.approx(exact(fit, "point")[:8], abs=0.05)


def test_an_outlier_is_repaired_by_a_refit(spoilt):
    result = spoilt.loo()
    found = result.pointwise()
    assert not result.failure
    assert found.first_k[OUTLIER] > 0.7
    assert found.method[OUTLIER] == "refit"
    assert found.elpd_loo.to_numpy() == pytest.approx(exact(spoilt, "point"), abs=0.2)


def test_the_cell_of_an_outlier_is_repaired_by_a_refit(spoilt):
    result = spoilt.loo("cell")
    found = result.pointwise()
    assert not result.failure
    assert found.method[1] == "refit"
    assert all(abs(found.elpd_loo - exact(spoilt, "cell")) < np.where(found.method == "refit", 0.2, 0.5))


def test_cells_of_an_unknown_number_of_clusters_that_share_their_parameter():
    fit = fitted(table(), slope=0.6, by_cluster="a", clusters=None)
    data = fit.population.traces.table()

    def evidence(cells):
        rows = data[data.cell.isin(cells)]
        is_x, terms, totals = (rows.channel == "x").to_numpy(), [], np.arange(1, 13)
        for labels in {tuple(map(one.index, one)) for one in product(cells, repeat=len(cells))}:
            sizes, own = np.unique_counts(labels).counts, rows.cell.map(dict(zip(cells, labels, strict=True))).values
            chances = [perm(total, len(sizes)) / perm(total + len(cells) - 1, len(cells)) for total in totals]
            chance = np.average(chances, weights=0.5**totals) * np.prod(list(map(factorial, sizes)))
            matrix = (own[:, None] == own) * np.outer(2 - is_x, 2 - is_x) + SD**2 * np.eye(len(rows))
            mean = np.where(is_x, 0.6, -0.6) * rows.time
            terms.append(np.log(chance) + stats.multivariate_normal(mean, matrix).logpdf(rows.value))
        return logsumexp(terms)

    truth = [evidence(list("pqr")) - evidence(list(rest)) for rest in ("qr", "pr", "pq")]
    assert fit.loo("cell").pointwise().elpd_loo.to_numpy() == pytest.approx(truth, abs=0.15)


def test_an_unrepaired_k_fails_wherever_it_is_shown(spoilt):
    with pytest.warns(DiagnosticWarning, match="unrepaired Pareto k"):
        result = spoilt.loo(refits=0)
    (failed,) = [check for check in result.diagnostics if not check.passed]
    assert "cell q, x at time 0.5" in failed.meaning
    assert result.to_arviz().warning
    both = compare_models({"one": result, "other": result})
    section = both.section()
    for text in (repr(result), repr(both), section.text, section.figures[0].canvas.svg.decode()):
        assert "failed" in text
    for shown in (result.pointwise(), both.table(), section.tables[0].numbers):
        assert set(shown.diagnostics) == {"failed"}


def test_a_refit_whose_chains_disagree_fails(spoilt, monkeypatch):
    monkeypatch.setattr(refits, "ROUNDS", 1)
    monkeypatch.setattr(refits, "rhat", lambda drawn: 1.2)
    with pytest.warns(DiagnosticWarning, match="R-hat of a refit is 1.2"):
        spoilt.loo(draws=800, refits=1)


@pytest.mark.parametrize("apart", [1, 4, 12])
def test_the_bridge_knows_its_error(apart):
    """Two normal densities, of which the first has e^3 times the integral."""
    rng = np.random.default_rng(apart)
    draws = [(rng.normal(apart, 1, (4, 250)), rng.normal(0, 1, (4, 100))) for _ in range(60)]
    found, errors = np.transpose([refits.bridge(*(3 + apart * (x - apart / 2) for x in pair)) for pair in draws])
    if apart > 10:
        assert errors.min() > 1
    else:
        assert np.sqrt(np.mean((found - 3) ** 2)) == pytest.approx(errors.mean(), rel=0.3)


def test_the_cluster_of_a_lone_cell_vanishes_with_it(fit):
    states = fit.states.at(np.s_[:2])._replace(labels=np.array([[0, 0, 1], [0, 1, 1]]))
    chances = np.exp(choices(fit.sample.problem.prior, states, 2, np.random.default_rng(0)).log_chances)
    assert chances[:, :2] == pytest.approx(np.array([[3 / 4, 0], [1 / 2, 1 / 2]]))
    assert chances[:, 2:].sum(axis=1) == pytest.approx([1 / 4, 0])


def test_the_true_model_comes_first(comparison):
    found = comparison.table()
    differences = np.subtract(*(one.pointwise().elpd_loo for one in comparison.results.values()))
    assert list(found) == ["model", "elpd_loo", "se", "elpd_diff", "dse", "weight", "p_loo", "leave_out"]
    assert list(found.model) == ["sloped", "flat $x$"]
    assert list(found.elpd_diff) == pytest.approx([0, differences.sum()])
    assert found.dse[1] == pytest.approx(differences.std() * 29**0.5)
    assert found.weight[0] > 0.8
    assert "sloped predicts best, by more" in comparison.section().text
    assert b"flat $x$" in comparison.section().figures[0].canvas.svg


def test_what_cannot_be_compared_is_refused(fit, spoilt, comparison):
    for fits, options, message in [
        ({"a": fit, "b": spoilt}, {}, "b: its data are not those of a: cell q has the value"),
        ({"a": fit}, {}, "two or more"),
        ([fit, fit], {}, "by name"),
        ({"a": fit, "b": 3}, {}, "b: expected the fit"),
        ({"a": fit, "b": fit}, {"leave_out": "cells"}, "leave_out"),
        (comparison.results, {"leave_out": "cell"}, "leaves out points, not cells"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_models(fits, **options)
