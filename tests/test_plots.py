"""What the plots put on their axes."""

from io import BytesIO, StringIO

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from scipy.stats import norm

from couplers import Agree, Drive, Set
from metamodel import Clock, InputError, Metamodel, Network, Switch, Variable
from metamodel.plots import plot_parameters, plot_scan, plot_scenarios, plot_switches, plot_variable


@pytest.fixture
def ax():
    return Figure(figsize=(5, 3.5), layout="constrained").add_subplot()


def cell(name="cell", decay=0.8):
    variables = {
        "k": Variable(mean="k0", sd="k_sd", static=True, role="parameter", unit="mM"),
        "x": Variable(first={"mean": 10}, mean="decay*x[t-1] + k", sd=0.1, unit="mM", lower=0, upper=1000),
    }
    network = Network(name, constants={"k0": 1, "k_sd": 0.1, "decay": decay}, variables=variables)
    return Metamodel([network], time=Clock(count=200, step=0.5, unit="min"))


def pair():
    a = Network("a", variables={"x": Variable(mean=1, sd=2, role="parameter", unit="mM")})
    b = Network("b", variables={"x": Variable(mean=5, sd=2, role="parameter", unit="mM")})
    return Metamodel([a, b], couplers=[Agree("a.x", "b.x", sd=0)]).infer()


def mixture():
    switch = Switch(states={"off": {"m": 0, "s": 0}, "on": {"m": 4, "s": 0.5}}, prior={"off": 0.25, "on": 0.75})
    variables = {"x": Variable(mean="m", sd="s"), "fixed": Variable(mean=2, sd=0, role="parameter")}
    return Metamodel([Network("m", switches={"gene": switch}, variables=variables)])


def line(ax, label):
    [found] = [one for one in ax.lines if one.get_label() == label]
    return found.get_xydata().T


def legend(ax):
    return {text.get_text() for text in ax.get_legend().get_texts()}


def svg(ax):
    with mpl.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(file := StringIO(), format="svg")
    return file.getvalue()


def test_a_time_course_has_means_bands_evidence_and_units(ax):
    posterior = cell().observe("cell.x", {1: 8.5, 2.25: 7.0}, sd=0.2).infer()
    assert posterior.plot("cell.x", ax=ax) is ax
    table = posterior.marginals().query("variable == 'cell.x'")
    np.testing.assert_allclose(line(ax, "after"), [table.time, table["mean"]])
    np.testing.assert_allclose(line(ax, "before"), [table.time, table.before_mean])
    edges = ax.collections[1].get_paths()[0].vertices
    assert np.unique(edges[edges[:, 0] == 10, 1]) == pytest.approx(
        table.set_index("time").loc[10, ["q05", "q95"]].tolist()
    )
    [bars] = ax.containers[0].lines[2]
    np.testing.assert_allclose(bars.get_segments(), [[[1, 8.3], [1, 8.7]], [[2.25, 6.8], [2.25, 7.2]]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("time (min)", "cell.x (mM)")
    assert legend(ax) == {"before", "after", "evidence ± sd"}


def test_only_a_crossed_bound_is_drawn(ax):
    plot_variable(cell().with_constants({"cell.k0": -1}).infer(), "cell.x", ax=ax)
    assert "physical bound" in legend(ax)
    assert [one.get_ydata()[0] for one in ax.lines if one.get_linestyle() == ":"] == [0]


@pytest.mark.parametrize(("mean", "shown"), [("cell.x", True), ("2*cell.x", False)])
def test_evidence_on_a_reference_shows_on_the_variable_that_it_copies(ax, mean, shown):
    joint = cell().replace(references={"x": Variable(mean=mean, sd=0.1, unit="mM")})
    plot_variable(joint.observe("ref.x", {1: 8}, sd=1).infer(), "cell.x", ax=ax)
    assert ("evidence ± sd" in legend(ax)) == shown


def test_a_reference_has_no_before(ax):
    joint = cell().replace(references={"x": Variable(mean="cell.x", sd=0.1, unit="mM")})
    assert legend(plot_variable(joint.infer(), "ref.x", ax=ax)) == {"after"}


def test_the_model_alone_under_the_same_inputs(ax):
    variables = {"u": Variable(role="input", mean=0, sd=1), "y": Variable(mean="2*u", sd=0.1)}
    couplers = [Set("m.u", value=3), Drive("m.y", "own + 1")]
    posterior = Metamodel([Network("m", variables=variables)], time=Clock(count=3), couplers=couplers).infer()
    plot_variable(posterior, "m.y", same_inputs=True, ax=ax)
    assert [line(ax, name)[1, 0] for name in ("before", "alone, same inputs", "after")] == pytest.approx([0, 6, 7])


def test_densities_and_their_overlap(ax):
    posterior = pair()
    plot_variable(posterior, "a.x", ax=ax)
    for name, mean, sd in (("before", 1, 2), ("after", 3, 2**0.5)):
        x, density = line(ax, name)
        np.testing.assert_allclose(density, norm.pdf(x, mean, sd))
    assert f"overlap {posterior.overlap('a.x'):.2f}" in legend(ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("a.x (mM)", "density (per mM)")


def test_a_density_at_one_time_shows_only_the_evidence_of_that_time(ax):
    posterior = cell().observe("cell.x", {1: 8.5, 2: 7.0}, sd=0.2).infer()
    plot_variable(posterior, "cell.x", time=2, ax=ax)
    x, density = line(ax, "after")
    assert x[density.argmax()] == pytest.approx(posterior.mean("cell.x", 2))
    assert list(ax.lines[-1].get_xdata()) == [7.0]
    assert ax.get_xlabel() == "cell.x at time 2 min (mM)"


def test_a_vague_prior_does_not_hide_the_posterior(ax):
    plot_variable(cell().with_constants({"cell.k_sd": 1e6}).observe("cell.k", 3, sd=1).infer(), "cell.k", ax=ax)
    assert ax.get_xlim() == pytest.approx((-5, 11))


def test_a_mixture_with_an_exact_component(ax):
    plot_variable(mixture().infer(), "m.x", ax=ax)
    assert np.trapezoid(*line(ax, "after")[::-1]) == pytest.approx(0.75, abs=1e-3)
    assert "after (25% exact)" in legend(ax)
    assert list(ax.lines[-1].get_xdata()) == [0, 0]


def test_an_exact_value(ax):
    plot_variable(mixture().infer(), "m.fixed", ax=ax)
    assert "after (exact)" in legend(ax)
    assert ax.get_xlim()[0] < 2 < ax.get_xlim()[1]


@pytest.mark.filterwarnings("error")
def test_scenarios_keep_their_names_as_typed_in_a_legend_clear_of_the_data(ax):
    names = ["_control", r"$5 or \frac$", "Ca²⁺ <β>"]
    joint = cell("$m$")
    posteriors = {name: joint.with_constants({"$m$.k0": index + 1}).infer() for index, name in enumerate(names)}
    plot_scenarios(posteriors, "$m$.x", ax=ax)
    for name, posterior in posteriors.items():
        np.testing.assert_allclose(line(ax, name)[1], posterior.mean("$m$.x"))
    for text in (">_control<", r">$5 or \frac$<", ">Ca²⁺ &lt;β&gt;<", ">$m$.x (mM)<"):
        assert text in svg(ax)
    ax.figure.savefig(BytesIO(), format="png")
    assert ax.bbox.y1 < ax.get_legend().get_window_extent().y0 < ax.figure.bbox.y1


def test_parameters_are_measured_in_sds_of_their_own_model(ax):
    plot_parameters(pair(), ax=ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a.x", "b.x"]
    assert line(ax, "before")[0] == pytest.approx([0, 0])
    assert line(ax, "after")[0] == pytest.approx([1, -1])
    assert np.ptp(ax.collections[1].get_segments()[0][:, 0]) == pytest.approx(2 * norm.ppf(0.95) / 2**0.5)


def test_a_parameter_with_no_spread(ax):
    assert line(plot_parameters(mixture().infer(), ax=ax), "after")[0] == pytest.approx([0])


def test_switches(ax):
    posterior = mixture().observe("m.x", 2, sd=1).infer()
    before, after = ([bar.get_width() for bar in bars] for bars in plot_switches(posterior, ax=ax).containers)
    assert before == pytest.approx([0.25, 0.75])
    assert after == pytest.approx(list(posterior.probabilities("m.gene").values()))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["m.gene = off", "m.gene = on"]


def test_a_scan_of_one_constant_is_a_line_in_rising_order(ax):
    plot_scan(cell().scan("cell.x", {"cell.k0": [3, 1, 2], "cell.k_sd": [0.1]}), ax=ax)
    np.testing.assert_allclose(line(ax, "after"), [[1, 2, 3], [5, 10, 15]])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("cell.k0", "mean of cell.x (mM)")


def test_a_scan_of_two_constants_is_a_heat_map(ax):
    scan = cell().scan("cell.k", {"cell.k0": [1, 2, 4], "cell.k_sd": [0.1, 0.2]})
    scan["cell.k0"].attrs.update(long_name="inflow", units="mM")
    [mesh] = plot_scan(scan, centre=2, marks={"$A$": (2, 0.1)}, ax=ax).collections
    np.testing.assert_allclose(mesh.get_array(), [[1, 2, 4]] * 2)
    assert mesh.get_clim() == pytest.approx((0, 4))
    assert (ax.get_xlabel(), mesh.colorbar.ax.get_ylabel()) == ("inflow (mM)", "mean of cell.k (mM)")
    assert ">$A$<" in svg(ax)


@pytest.mark.filterwarnings("ignore:This result failed")
@pytest.mark.parametrize(
    "plot",
    [
        lambda posterior, ax: plot_variable(posterior, "cell.x", ax=ax),
        lambda posterior, ax: plot_variable(posterior, "cell.x", time=99.5, ax=ax),
        lambda posterior, ax: plot_scenarios({"good": cell().infer(), "bad": posterior}, "cell.x", ax=ax),
        lambda posterior, ax: plot_parameters(posterior, ax=ax),
        lambda posterior, ax: plot_scan(posterior.metamodel.scan("cell.k", {"cell.k0": [1, 2]}), ax=ax),
    ],
)
def test_a_failed_result_says_so(ax, plot):
    assert "failed" in svg(plot(cell(decay=1000).infer(), ax))


def test_a_long_course_keeps_its_peaks_in_a_small_file(ax):
    values = np.random.default_rng(0).normal(size=100_000)
    values[[54_321, 77_777]] = 50, -40
    network = Network("m", variables={"u": Variable(role="input")})
    posterior = Metamodel([network], time=Clock(count=len(values)), couplers=[Set("m.u", values=values, sd=1)]).infer()
    time, mean = line(plot_variable(posterior, "m.u", ax=ax), "after")
    assert (time[0], time[mean.argmax()], time[mean.argmin()], time[-1]) == (0, 54_321, 77_777, 99_999)
    assert len(time) < 3100
    assert len(svg(ax)) < 200_000


def test_new_axes_change_no_settings():
    backend, settings = pyplot.get_backend(), dict(mpl.rcParams)
    ax = pair().plot("a.x")
    assert ax.figure.number in pyplot.get_fignums()
    pyplot.close(ax.figure)
    assert (pyplot.get_backend(), dict(mpl.rcParams)) == (backend, settings)


@pytest.mark.parametrize(
    ("plot", "message"),
    [
        (lambda ax: plot_variable(pair(), "a.X", ax=ax), "Did you mean 'a.x'"),
        (lambda ax: plot_variable(cell().infer(), "cell.x", time=0.7, ax=ax), "no slice at time 0.7"),
        (lambda ax: plot_variable(cell().infer(), "cell.x", time=[1, 2], ax=ax), "give one time"),
        (lambda ax: plot_variable(cell().infer(), "cell.x", band=95, ax=ax), "between 0 and 1"),
        (lambda ax: plot_scenarios([pair()], "a.x", ax=ax), "by name"),
        (lambda ax: plot_scenarios({"1": pair(), "2": cell("a").infer()}, "a.x", ax=ax), "Plot them apart"),
        (lambda ax: plot_parameters(cell().infer(), ["cell.x"], ax=ax), "unknown parameter"),
        (lambda ax: plot_switches(pair(), ax=ax), "no switches"),
        (lambda ax: plot_scan(cell().scan("cell.k", {"cell.k0": [1]}), "means", ax=ax), "Did you mean 'mean'"),
    ],
)
def test_bad_requests(ax, plot, message):
    with pytest.raises(InputError, match=message):
        plot(ax)
