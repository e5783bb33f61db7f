import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.integrate import solve_ivp
from test_docs import examples

from inputs import yeast
from inputs.studies.yeast import Yeast
from inputs.yeast import findings
from inputs.yeast.courses import ALPHA
from inputs.yeast.data import ABSOLUTE, COURSES
from inputs.yeast.equations import MOLECULE
from inputs.yeast.published import GENES
from metamodel import InputError
from metamodel.diagnostics import DiagnosticWarning
from metamodel.sampling import Sample


def by_hand(p, variant):
    """The equations once more. The states are the mRNAs, the proteins and the integrals of both."""
    genes = list(GENES[: {1: 7, 2: 8}.get(variant, 9)])
    order = ["SWI5", "SWI4", "SWI4", "NDD1", "CLN3", "SWI4" if variant == 1 else "HCM1", "NDD1", "SWI4", "SWI4"]
    activator, n = [genes.index(gene) for gene in order[: len(genes)]], len(genes)
    basal, k, d_p, m0, p0 = (np.array([p[f"{kind}_{g}"] for g in genes]) for kind in ("basal", "k", "d_p", "m0", "p0"))

    def rates(_, state):
        m, protein = state[:n], state[n : 2 * n]
        made, lost = basal + k * protein[activator], d_p * protein
        if variant >= 3:
            made[[0, 4]] /= 1 + (protein[8] / np.array([p["K_CLN3"], p["K_SWI4"]])) ** 4
        if variant == 4:
            lost[5] += p["d_apc"] * protein[5] / (1 + (protein[1] / p["K_apc"]) ** 4)
        return np.r_[made - p["d_m"] * m, p["r"] * m - lost, state[: 2 * n] / 9600]

    course = solve_ivp(rates, (0, 9600), np.r_[m0, p0, np.zeros(2 * n)], rtol=1e-9, atol=1e-16, dense_output=True).sol
    return [f"{kind}_{gene}" for kind in "mp" for gene in genes], course


@pytest.mark.parametrize(("variant", "count"), [(1, 37), (2, 42), (3, 49), (4, 51)])
def test_the_likelihood_is_that_of_the_equations(variant, count):
    calibration, rng = yeast.calibration(variant), np.random.default_rng(variant)
    p = {name: own.prior.quantile(rng.uniform(0.3, 0.7)) for name, own in calibration.declared.items()}
    names, course = by_hand(p, variant)
    average, expected = dict(zip(names, course(9600)[len(names) :], strict=True)), 0
    for row in calibration.points().itertuples():
        scale = p[f"sd_{row.dataset.split()[0]}"]
        if np.isnan(row.time):
            expected += stats.t.logpdf(np.log10(row.measured), 3, np.log10(average[row.observable]), scale)
            expected -= np.log(row.measured * np.log(10))
        else:
            ratio = course(row.time)[names.index(row.observable)] / average[row.observable]
            expected += stats.t.logpdf(row.measured, 3, np.log2(ratio), scale)
    assert (len(calibration.model.free), len(calibration.free)) == (count, count + 5)
    assert calibration.log_likelihood(p) == pytest.approx(expected, abs=1e-4)


def test_the_average_transcription_balances_the_mrna():
    held_out = yeast.calibration().replace(datasets=[one.replace(sd=1) for one in yeast.held_out()], parameters={})
    p = {name: own.nominal for name, own in held_out.declared.items()}
    start, end = by_hand(p, 4)[1]([0, 9600]).T
    made = (end[:9] - start[:9]) / 9600 + p["d_m"] * end[18:27]
    assert held_out.simulate().predicted[26:35].to_numpy() == pytest.approx(made * 24088.56, rel=1e-5)


def test_the_tables_are_the_published_ones(shared):
    folder = shared / "data/yeast"
    own = yeast.time_courses().set_index(["gene", "time_min"]).log2_ratio
    given = pd.read_csv(folder / "timecourse.csv").query("study == @ALPHA").set_index(["gene", "time_min"]).log2_ratio
    assert own.to_dict() == given.to_dict()

    levels = yeast.calibration().points().query("time.isna()")
    found = {(row.dataset, row.observable): row.measured / MOLECULE for row in levels.itertuples()}
    rows = pd.read_csv(folder / "absolute.csv").itertuples()
    assert found == pytest.approx({(row.study, f"{row.kind[0]}_{row.gene}"): row.molecules_per_cell for row in rows})

    rates = pd.read_csv(folder / "rates.csv")
    per_second = np.where(rates.unit == "min", np.log(2) / rates.value, rates.value) / np.where(
        rates.unit.str.endswith("min"), 60, 1
    )
    assert np.concatenate([one.data.values for one in yeast.held_out()]) == pytest.approx(per_second)


def test_fitted_clocks_are_the_reference_ones(shared):
    folder = shared / "data/yeast"
    fitted = yeast.time_courses(folder / "timecourse.csv")
    pd.testing.assert_frame_equal(fitted, yeast.time_courses(folder / "timecourse.csv", folder / "timing_fitted.csv"))
    assert fitted.study.nunique() == 5
    assert "Pramila2006_dyeB" not in set(fitted.study)


def written(tmp_path, text, name="courses.csv"):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return tmp_path / name


def cosines(period=100, peak=30, heading="time_min", per_minute=1):
    rows = [
        f"my run,{gene},{t * per_minute},{np.cos(2 * np.pi * (t - peak - lag) / period)}\n"
        for gene, lag in (("Cln2", 0), ("CLB2", 40))
        for t in range(0, 250, 10)
    ]
    return f"study,gene,{heading},log2_ratio\n" + "".join(rows)


@pytest.mark.parametrize(("peak", "first"), [(30, 30), (55, 55), (90, -10)])
@pytest.mark.parametrize("clock", [{}, {"heading": "Time (h)", "per_minute": 1 / 60}])
def test_a_course_is_put_on_the_cycle_of_the_model(tmp_path, peak, first, clock):
    courses = yeast.time_courses(written(tmp_path, cosines(peak=peak, **clock).replace("my run", "my\xa0run", 9)))
    own = courses.query("study == 'my run'")
    assert own.time.to_numpy() / 60 == pytest.approx((own.time_min.to_numpy() - first) * 0.8 + 22.3 * 80 / 63)
    assert own.time.between(0, 9600).all()
    assert len(own) >= 32
    assert "sd_my run" in yeast.calibration(1, courses).free


HEADER, CLOCKS = "study,gene,time_min,log2_ratio\n", "study,period_min,cln2_peak_min\n"


@pytest.mark.parametrize(
    ("text", "timing", "message"),
    [
        (HEADER + "a,CLN22,0,1\n", None, "line 2: unknown gene 'CLN22'. Did you mean 'CLN2'"),
        (HEADER + "a,CLN2,,1\n", None, "line 2: the time and the ratio must be finite"),
        (HEADER + "Lu2007,CLN2,0,1\n", None, "cannot name a study"),
        (HEADER + "a,CLN2,0,\n", None, "no measurements"),
        (HEADER + "a,CLB2,0,1\n", None, "timecourse.a: its clock cannot be fitted without CLN2"),
        (cosines(heading="time"), None, "no column has times with a unit"),
        (cosines(period=200), None, "no clear cycle"),
        (cosines(), CLOCKS + "other,60,20\n", "clocks.csv has no row of this name"),
        (cosines(), CLOCKS + "my run,0,20\n", "line 2: 'my run' needs a period"),
        (cosines(), CLOCKS + "my run,60,20\nmy run,70,20\n", "line 3: 'my run' has a second row"),
        (cosines(), CLOCKS + "my run,60,900\n", "no point lies in the model's two cycles"),
    ],
    ids=range(11),
)
def test_faulty_courses_are_refused(tmp_path, text, timing, message):
    with pytest.raises(InputError, match=message):
        yeast.time_courses(written(tmp_path, text), timing and written(tmp_path, timing, "clocks.csv"))


def rates(degradation, transcription, translation):
    quantities = ["degradation: d_m", "transcription of CLN3", "transcription of CLN2", "translation: r"]
    ratios = np.array([degradation, transcription, transcription, translation])
    table = pd.DataFrame({"quantity": quantities, "measured": 0.01, "log10_ratio": ratios, "q50": 0.01 * 10**ratios})
    return table.assign(q05=table.q50 / 2, inside=abs(ratios) < 0.3)


def verdicts(scores, narrow, tables):
    r2 = {variant: pd.DataFrame({"r2": own, "r2_spline": spline}) for variant, (own, spline) in scores.items()}
    found = *findings.of_variants(r2), *findings.of_intervals(narrow, 54), *findings.of_rates(tables)
    return [one.agrees for one in found]


def test_the_papers_own_figures_agree_with_it_and_others_do_not():
    spline, vague = [0.46, 0.72], rates(0, 0, 0)
    tables = {ABSOLUTE: vague, COURSES: vague, "all": rates(0.4, 0.1, 2)}
    assert verdicts({1: ([0.07, 0.19], spline), 4: ([0.31, 0.6], spline)}, findings.NARROW, tables) == [True] * 14
    scores, narrow = {1: ([0.1, 0.5], [0.5, 0.9]), 4: ([0.2, 0.6], [0.5, 0.9])}, {ABSOLUTE: 12, COURSES: 25, "all": 30}
    assert verdicts(scores, narrow, tables | {"all": rates(-1.1, 1.2, 0)}) == [False] * 14


@pytest.fixture
def quick_fits(monkeypatch):
    """In place of minutes of sampling: runs that disagree, in the middle fifth of each prior."""

    def sample(target, sampler, **options):
        shares = np.random.default_rng(0).uniform(0.4, 0.6, (120, len(target.space)))
        points = target.space.quantile(shares[shares[:, 0].argsort()])
        likelihood = target.log_likelihood(points).reshape(4, -1)
        return Sample(target.space, points.reshape(4, 30, -1), likelihood, None, [], "smc", 1, 120, 0)

    monkeypatch.setattr("metamodel.calibration.calibration.sample", sample)


def test_the_study_compares_variants_and_kinds_of_data(quick_fits):
    with pytest.warns(DiagnosticWarning):
        results = Yeast(compare="all").results(seed=0)
    tables = results.tables
    assert set(tables) <= set(Yeast.writes)
    assert tables["r2.csv"].groupby("variant").size().tolist() == [7, 8, 9, 9]
    assert tables["intervals.csv"].groupby("datasets").under_half.sum().tolist() == [51, 51, 51]
    assert tables["findings.csv"].here.tolist()[4:8] == ["51 of 51"] * 3 + ["51 against 51 + 51"]
    assert "other fits that failed is 6" in results.failure
    assert [len(section.figures) for section in results.sections[1:5]] == [16, 2, 7, 1]


def test_another_variant_is_not_held_to_the_findings_of_the_fourth(quick_fits, tmp_path):
    with pytest.warns(DiagnosticWarning):
        results = Yeast(variant=1, timecourse=written(tmp_path, cosines())).results(seed=0)
    assert results.tables["findings.csv"].paper.tolist() == ["from 0.07 to 0.19", "from 0.46 to 0.72"]
    assert results.tables["timing.csv"].to_numpy().tolist() == [[ALPHA, 63, 22.3], ["my run", 100, 30]]


def test_the_manuals_example_runs():
    assert examples("docs/yeast.md")["runs"].ok.all()
