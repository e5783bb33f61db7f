"""The studies of Huber and Finley, against the reference likelihoods and posteriors."""

import json

import numpy as np
import pandas as pd
import pytest
from exact_fits import fit_of
from scipy import stats
from test_docs import examples

from inputs.receptors.findings import findings, kd_errors
from inputs.receptors.fits import PUBLISHED, Pair
from inputs.studies.egfr import Egfr
from inputs.studies.gpcr import Gpcr
from metamodel import InputError


@pytest.mark.parametrize(("study", "expected"), [(Gpcr, 4.987), (Egfr, -303.235)])
def test_the_log_likelihood_at_the_reported_values(study, expected):
    assert study().calibration(augmented=False).log_likelihood() == pytest.approx(expected, abs=2e-3)


def test_a_prediction_is_a_density_of_log10_kd():
    assert examples("docs/receptors.md")["augmented"].log_likelihood() == pytest.approx(
        4.987 + stats.norm.logpdf(np.log10(101), np.log10(5), 0.8), abs=2e-3
    )
    terms = Egfr(ranking_power=True).calibration(augmented=True).simulate().set_index("dataset").log_likelihood
    assert terms["Kd12"] == pytest.approx(0.53 * stats.norm.logpdf(np.log10(864), np.log10(15), 1.3))
    with pytest.raises(InputError, match="ranking_power: this Kd comes from a measured structure"):
        Gpcr(ranking_power=True).results(0)


def test_another_data_set_can_be_held_out():
    names = [dataset.name for dataset in Egfr().calibration(augmented=False, held_out="pPLCg").datasets]
    assert names == ["pEGFR", "GrbEGFR", "GrbShc", "pShc"]


@pytest.mark.parametrize("helpful", [True, False])
def test_the_findings_follow_the_fits(helpful):
    """The draws are made up: only the off rates differ between the fits, by a decade."""
    case, rng, calibration = Gpcr().case(), np.random.default_rng(0), Gpcr().calibration(augmented=False)
    right = np.log10(list(case.reported.values()))
    wrong = right - [name == "koff" for name in case.reported]
    fits = [fit_of(calibration, rng.normal(centre, 0.1, (2000, 8))) for centre in (wrong, right)]
    pair = Pair(case, *fits[:: 1 if helpful else -1], case.datasets[-1])
    table = findings({PUBLISHED: pair}, kd_errors(0)).set_index("figure")
    assert table.agrees["5c"] == helpful
    assert pair.rates.set_index("parameter").loc["koff", "baseline" if helpful else "augmented"] == pytest.approx(
        1, 0.02
    )
    errors = abs(
        np.log10(np.array([37, 6060, 5.63, 30700, 864, 0.135, 7.8, 22200, 7.8]))
        - np.log10([20, 0.2 / 0.06, 0.05 / 0.003, 6, 15, 0.6 / 0.09, 0.1 / 0.003, 2.14, 0.1 / 0.003])
    )
    expected = stats.spearmanr([0.57, 0.46, 0.53, 0.47, 0.53, 0.54, 0.51, 0.43, 0.67], errors)
    assert table.p["4b"] == pytest.approx(expected.pvalue)


@pytest.fixture(scope="module")
def gpcr():
    return Gpcr().pair(0)


@pytest.mark.parametrize(("name", "evidence", "second_mode"), [("baseline", 16.85, 0.26), ("augmented", 13.85, 0.01)])
def test_the_gpcr_posteriors(gpcr, shared, name, evidence, second_mode):
    fit, expected = gpcr.fits[name], pd.read_csv(shared / "expected" / "receptor_posteriors.csv")
    expected = expected[(expected.model == "gpcr") & (expected.fit == name)].set_index("parameter")
    found = fit.parameters().set_index("parameter")
    assert not fit.failure and set(found.index) == set(expected.index)
    assert fit.log_evidence == pytest.approx(evidence, abs=0.2)
    assert (abs(found.log10_mean - expected.log10_mean) / expected.log10_sd).max() < 0.15
    assert abs(found.log10_sd / expected.log10_sd - 1).max() < 0.15
    assert (fit.draws().k_hyd > 10**-1.8).mean() == pytest.approx(second_mode, abs=0.05)


def test_the_study_writes_the_chosen_fit_from_the_cache(gpcr, tmp_path, monkeypatch):
    monkeypatch.setattr("metamodel.sampling.smc.Smc.advance", None)
    Gpcr(augmented=False).results(0).save(tmp_path)
    written = pd.read_csv(tmp_path / "parameters.csv")
    assert written["mean"].to_numpy() == pytest.approx(gpcr.baseline.parameters()["mean"].to_numpy())
    assert json.loads((tmp_path / "run.json").read_text())["log_evidence"] == gpcr.baseline.log_evidence
    assert set(pd.read_csv(tmp_path / "findings.csv").figure) == {"4a", "4b", "5b", "5c", "6c", "7b"}
    assert {f"fig-{name}.pdf" for name in ("4a", "5a", "6", "7a")} <= {one.name for one in tmp_path.rglob("*.pdf")}
