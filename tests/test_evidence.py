"""The options that evidence shares with a calibration's data sets."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import integrate, stats
from test_docs import examples

from couplers import Drive
from metamodel import (
    Clock,
    Dataset,
    Evidence,
    HalfNormal,
    InputError,
    LogNormal,
    LogUniform,
    Measurements,
    Metamodel,
    Network,
    Variable,
)
from metamodel.formulas import Name, Number
from metamodel.graph import Factor
from metamodel.plots.curves import evidence
from surrogates import from_networkx

CLOCK = Clock(count=11, step=0.5, unit="min")
LINE = Network(
    "m",
    constants={"start": 2, "dose": 1},
    variables={
        "k": Variable(static=True, mean=1, sd=0.2, role="parameter"),
        "u": Variable(role="input", mean=0, sd=0),
        "y": Variable(mean="start + k*dose*time + u", sd=0, unit="mM", molar_mass=180),
    },
)
JOINT = Metamodel([LINE], time=CLOCK)
TIMES, VALUES = np.array([1, 2.25, 2.25, 4]), np.array([3.4, 4.6, 5.1, 7.1])
DATA = Dataset(VALUES, TIMES)
K = np.linspace(0.05, 2.8, 4001)


def integrated(log_likelihood):
    """The mean and sd of k, and the log evidence."""
    density = np.exp(log_likelihood) * stats.norm(1, 0.2).pdf(K)
    total = integrate.trapezoid(density, K)
    mean = integrate.trapezoid(K * density, K) / total
    return mean, np.sqrt(integrate.trapezoid((K - mean) ** 2 * density, K) / total), np.log(total)


def check(joint, log_likelihood, engine=None):
    posterior, (mean, sd, log_evidence) = joint.infer(), integrated(log_likelihood)
    within = 1e-4 if engine == "exact" else 0.1
    assert (posterior.engine == "exact") == (engine == "exact") and not posterior.failure
    assert posterior.mean("m.k") == pytest.approx(mean, abs=within * sd)
    assert posterior.sd("m.k") == pytest.approx(sd, rel=within)
    assert posterior.log_evidence == pytest.approx(log_evidence, abs=within)
    return posterior


def line(times=TIMES, dose=1):
    return 2 + K[:, None] * dose * times


def test_plain_evidence_is_one_normal_factor():
    graph = JOINT.observe("m.y", Dataset(1000 * VALUES, TIMES, unit="uM"), sd=0.3).graph
    factor = graph.factors[-1]
    assert type(factor) is Factor and graph.factors[:-1] == JOINT.graph.factors and graph.memo is JOINT.graph.memo
    assert (factor.mean, factor.sd, factor.sds) == (Name("m.y"), Number(0.3), None)
    np.testing.assert_allclose([factor.positions, factor.values], [2 * TIMES, VALUES])


@pytest.mark.parametrize(
    ("options", "density"),
    [
        ({"noise": "laplace"}, lambda y: stats.laplace(y, 0.3).logpdf(VALUES)),
        ({"noise": "student-t", "freedom": 4}, lambda y: stats.t(4, y, 0.3).logpdf(VALUES)),
        ({"noise": "log-normal"}, lambda y: stats.lognorm(0.3, scale=y).logpdf(VALUES)),
        ({"transform": "log10", "power": 0.5}, lambda y: stats.lognorm(0.3 * np.log(10), scale=y).logpdf(VALUES) / 2),
    ],
)
def test_each_noise_matches_quadrature(options, density):
    check(JOINT.observe("m.y", DATA, sd=0.3, **options), density(line()).sum(axis=1))


@pytest.mark.parametrize(
    ("entry", "predicted", "sd"),
    [
        (Measurements("a", "m.y/2 + time", values=DATA, sd=0.5), line() / 2 + TIMES, 0.5),
        (Measurements("a", "y", model="m", values=VALUES, time=TIMES, sd=[1, 2, 3, 4]), line(), [1, 2, 3, 4]),
        (Evidence("m.y", values=DATA, scale=1.1, sd=0.5), 1.1 * line(), 0.5),
        (Evidence("m.y", values=VALUES, time="90 s", sd="300 uM"), line(1.5 + 0 * TIMES), 0.3),
        (Evidence("m.y", values=VALUES, average=(1.25, 4), sd=2), line(2.625 + 0 * TIMES), 2),
        (Evidence("m.y", values=DATA, condition={"dose": [1, 2, 1, 1]}, sd=1), line(dose=np.array([1, 2, 1, 1])), 1),
        (Measurements("a", "4*m.k", values=VALUES, sd=2), 4 * K[:, None], 2),
    ],
)
def test_linear_data_sets_stay_exact(entry, predicted, sd):
    check(JOINT.replace(evidence=[entry]), stats.norm(predicted, sd).logpdf(VALUES).sum(axis=1), "exact")


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({"relative_to": {"time": 0.75}}, line(0.75)),
        ({"relative_to": {"dose": 0.5}}, line(dose=0.5)),
        ({"relative_to": "average", "average": (0, 3)}, line(1.5)),
    ],
)
def test_ratios_match_quadrature(options, reference):
    values = (line() / reference)[1800]
    joint = JOINT.observe("m.y", Dataset(values, TIMES), sd=0.03, **options)
    check(joint, stats.norm(line() / reference, 0.03).logpdf(values).sum(axis=1))


def test_an_estimated_scale_and_sd_are_parameters_of_no_model(tmp_path):
    scale, noise = np.geomspace(20, 500, 100)[:, None, None], np.linspace(0.2, 160, 80)[:, None, None, None]
    prior = stats.lognorm(0.3, scale=100).pdf(scale) * stats.halfnorm(scale=40).pdf(noise)
    likelihood = stats.norm(scale * line()[::20], noise).pdf(100 * VALUES).prod(axis=-1, keepdims=True)
    marginal = integrate.trapezoid(
        integrate.trapezoid(prior * likelihood, noise.ravel(), axis=0), scale.ravel(), axis=0
    )
    options = {"scale": LogNormal(100, 0.3), "sd": HalfNormal(40), "name": "blot"}
    joint = JOINT.observe("m.y", Dataset(100 * VALUES, TIMES, unit="a.u."), **options)
    posterior = check(joint, np.interp(K, K[::20], np.log(marginal.ravel())))
    assert list(posterior.parameters().parameter) == ["m.k", "ref.blot.sd", "ref.blot.scale"]
    assert list(posterior.backpropagate(draws=10)["m"].values) == ["k"]
    shown = evidence(posterior.graph, posterior.graph["m.y"], posterior.after)
    np.testing.assert_allclose(shown.value * posterior.marginal("ref.blot.scale").quantile(0.5), 100 * VALUES)
    assert "blot.scale" in joint.draw(level="variables").svg
    assert list(JOINT.graph.series) == ["m.k", "m.u", "m.y"]


def test_data_sets_share_a_scale_by_naming_a_reference():
    joint = JOINT.replace(references={"gain": Variable(static=True, mean=3, sd=0)})
    for times, values in zip(TIMES.reshape(2, 2), VALUES.reshape(2, 2), strict=True):
        joint = joint.observe("m.y", Dataset(3 * values, times), scale="gain", sd=1)
    check(joint, stats.norm(3 * line(), 1).logpdf(3 * VALUES).sum(axis=1))


def test_an_observable_that_joins_models_is_converted():
    other = Network("n", variables={"z": Variable(role="input", unit="uM")})
    joint = Metamodel([LINE, other], time=CLOCK, couplers=[Drive("n.z", "m.y", sd=0)])
    total = Measurements("total", "m.y + n.z", unit="M", values=Dataset(2 * VALUES, TIMES, unit="mM"), sd="1 mM")
    density = stats.norm(2e-3 * line(), 1e-3).logpdf(2e-3 * VALUES)
    check(joint.observe(total), density.sum(axis=1), "exact")
    with pytest.raises(InputError, match=r"evidence\.0\.observable: joins .* 'unit'"):
        joint.observe(Measurements("total", "m.y + n.z", values=DATA, sd=1))


def test_other_noise_keeps_the_units_of_plain_evidence():
    data = Dataset(180 * VALUES, 60 * TIMES, unit="mg/L", time_unit="s")
    for sd in (0.3, "54 mg/L"):
        plain, other = (JOINT.observe("m.y", data, sd=sd, **more).graph.factors[-1] for more in ({}, {"power": 0.5}))
        np.testing.assert_allclose([other.positions, other.values], [plain.positions, plain.values])
        assert other.sd.value == pytest.approx(0.3)
    assert len(JOINT.observe("m.y", 3, sd=1, noise="laplace").graph.factors[-1].values) == CLOCK.count


def test_a_file_reads_back_to_the_same_factors(tmp_path):
    (tmp_path / "doses.csv").write_text("time,ligand,y\n1,2,4.1\n1,0.5,2.4\n3,2,8.2\n")
    entries = [
        Evidence("m.y", file=tmp_path / "doses.csv", columns={"dose": "ligand"}, sd=HalfNormal(1), noise="laplace"),
        Evidence("m.y", values=Dataset(VALUES, 60 * TIMES, unit="a.u.", time_unit="s"), scale=LogUniform(1, 9), sd=1),
        Evidence("m.y", values=DATA, condition={"u": {0: 0, 5: 2}, "start": "2*k"}, sd=0.1, transform="log2"),
        Measurements("ratio", "y^2", model="m", values=[1.2, 1.5], time=["60 s", 2], relative_to={"time": "0 s"}),
        Measurements("mean", "m.y", values=pd.DataFrame({"y (uM)": [3000], "sd": [100]}), average=(0, 2), power=0.5),
    ]
    joint = JOINT.replace(evidence=entries)
    joint.write(tmp_path / "joint.yaml")
    again = Metamodel.read(tmp_path / "joint.yaml")
    assert list(again.graph.series) == list(joint.graph.series)
    for one, other in zip(joint.graph.factors, again.graph.factors, strict=True):
        assert (one.structure, one.noise, one.power, one.prior) == (
            other.structure,
            other.noise,
            other.power,
            other.prior,
        )
        np.testing.assert_array_equal(one.values, other.values)


def test_saved_results_hold_the_data_and_the_conditions(tmp_path):
    joint = JOINT.observe("m.y", DATA, sd=1).observe("m.y", {1: 2.1}, sd=1, condition={"k": 0.1})
    joint.observe("m.y", {2: 40}, sd=5, scale=10, name="blot").infer().save(tmp_path)
    observed = xr.open_datatree(tmp_path / "posterior.nc")["observed_data"]
    found = {name: observed[name].values.tolist() for name in ("m.y", "m.y (k = 0.1)", "blot")}
    assert found == {"m.y": VALUES.tolist(), "m.y (k = 0.1)": [2.1], "blot": [40]}
    table = pd.read_csv(tmp_path / "marginals.csv").query("variable == 'm.y (k = 0.1)'")
    np.testing.assert_allclose([table["mean"], table["before_mean"]], [2 + 0.1 * CLOCK.times] * 2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"equilibrate": {}}, r"evidence\.0\.equilibrate: a metamodel cannot start in the steady state"),
        ({"condition": {"Dose": 1}}, r"condition\.Dose: unknown name 'Dose'\. Did you mean 'dose'"),
        ({"condition": {"y": 1}}, "m.y is none. For an initial value"),
        ({"condition": {"k": {0: 1, 5: 2}}}, "only an input can vary in time"),
        ({"condition": {"u": {0: 1, 2: 2}}}, "Cover the whole run"),
        ({"condition": {"k": "y"}}, "m.y changes in time"),
        ({"scale": "gian"}, r"scale: unknown name 'gian'"),
        ({"noise": "laplace", "sd": 0}, "Only normal noise on the linear scale can be exact"),
        ({"noise": "laplace", "sd": None}, "'sd' is missing"),
        ({"noise": "laplace", "sd": "0.1 + 0.1*y"}, r"sd: joins"),
        ({"sd": stats.norm()}, "an sd is positive"),
        ({"sd": -1}, "cannot be negative"),
        ({"freedom": 4}, "only Student-t noise has this"),
        ({"relative_to": {"time": 9}}, "relative_to: .*Make its clock longer"),
        ({"data": [1], "time": "steady"}, "no steady state"),
        ({"data": [1], "time": 7}, r"evidence\.0\.time: time 7 \(row 1\) is outside the clock of m\.y"),
        ({"data": {1: -1}, "noise": "log-normal"}, "has no logarithm"),
    ],
)
def test_bad_options_name_the_place_and_the_fix(options, message):
    with pytest.raises(InputError, match=message):
        JOINT.observe("m.y", **{"data": DATA, "sd": 1} | options)


def test_bad_data_sets_name_the_place_and_the_fix():
    with pytest.raises(InputError, match=r"observable: unknown name 'y'\. Did you mean 'm\.y'"):
        JOINT.observe(Measurements("a", "y", values=DATA))
    with pytest.raises(InputError, match=r"model: unknown model 'n'"):
        JOINT.observe("n", [Measurements("a", "y", values=DATA)])
    with pytest.raises(InputError, match="reads no variable"):
        JOINT.observe(LINE, Measurements("a", "start", value=2, sd=1))
    with pytest.raises(InputError, match="the column 'dose' would not set"):
        JOINT.observe(LINE, Measurements("a", "y", values=pd.DataFrame({"time": 1, "dose": [2, 2], "y": [3, 4]})))


def test_the_graph_of_variables_says_what_is_not_normal():
    graph = JOINT.observe("m.y", DATA, sd=HalfNormal(1), noise="student-t", power=0.5).to_networkx()
    assert graph.nodes["ref.m.y.sd"]["prior"] == {"kind": "half-normal", "sd": 1}
    assert {"noise": "student-t", "freedom": 3, "power": 0.5}.items() <= graph.nodes["ref.evidence.0"].items()
    with pytest.raises(InputError, match="only normal nodes are imported"):
        from_networkx(graph, "m")


def test_the_example_in_the_docs_runs():
    assert not examples("docs/evidence.md")["posterior"].failure
