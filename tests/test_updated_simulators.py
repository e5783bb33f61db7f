"""Backpropagation to models that run, and their results on disk."""

import json

import numpy as np
import pandas as pd
import pytest

from couplers import Drive
from metamodel import Clock, Function, InputError, LogNormal, Measurements, Metamodel, Network, Ode, State, Variable
from metamodel.cli import main
from metamodel.conversion.surrogate import Surrogate
from metamodel.plots import plot_fit
from surrogates import convert

TIMES, CLOCK = np.arange(1, 11.0), Clock(step=1, count=11)
DECAY = Ode("d", parameters={"k": LogNormal(0.3, 0.5), "s": 0.5, "v": 1.0}, states={"x": State(6, "s*v - k*x")})


def decay(k, s, times=TIMES):
    return s / k + (6 - s / k) * np.exp(-k * times)


def noisy(values, sd=0.1):
    return values + sd * np.random.default_rng(0).normal(size=len(values))


def timed(values):
    return dict(zip(TIMES, values, strict=True))


DATA = {
    "plain": noisy(decay(0.4, 0.8)),
    "slow": noisy(decay(0.2, 0.8)),
    "blot": 50 * np.exp(noisy(np.log(decay(0.4, 0)))),
}


@pytest.fixture(scope="module")
def conditions():
    source = Network("n", variables={"s": Variable(prior=LogNormal(0.5, 0.5), role="parameter")})
    blot = {"noise": "log-normal", "scale": LogNormal(10, 2), "condition": {"v": 0}}
    datasets = [
        Measurements("plain", "x", values=timed(DATA["plain"]), sd=0.1),
        Measurements("slow", "x", values=timed(DATA["slow"]), sd=0.1, condition={"k": "0.5*k"}),
        Measurements("blot", "x", values=timed(DATA["blot"]), sd=0.1, **blot),
        Measurements("mean", "x", value=3.0, average=(0, 10), sd=0.2),
    ]
    joint = Metamodel([DECAY, source], time=CLOCK, couplers=[Drive(DECAY["s"], source["s"], sd=0)])
    return joint.observe("d", datasets).infer()


def test_a_driven_parameter_is_updated_and_a_conditioned_one_is_not(conditions, tmp_path):
    updated = conditions.backpropagate()
    own = updated["d"]
    assert list(own.draws) == ["k", "s"]
    assert own.needed == ()
    assert own.values["s"] == updated["n"].values["s"] == pytest.approx(0.8, abs=0.06)
    own.write(tmp_path / "d.yaml")
    run = Metamodel.read(tmp_path / "d.yaml").models["d"].simulate()
    np.testing.assert_allclose(run.x[0], decay(**own.values, times=CLOCK.times), rtol=1e-5)
    np.testing.assert_allclose(own.simulate(runs=3, times=[4]).x[:, 0], decay(*own.draws[:3].values.T, 4), rtol=1e-5)


def test_the_fit_is_that_of_the_original_under_each_condition(conditions):
    own = conditions.backpropagate()["d"]
    fit = own.fit.set_index("source")
    for suffix, (k, s) in {"_before": (0.3, 0.5), "": own.values.values()}.items():
        gaps = {"plain": DATA["plain"] - decay(k, s), "slow": DATA["slow"] - decay(k / 2, s)}
        gaps["blot"] = (logs := np.log(DATA["blot"] / decay(k, 0))) - logs.mean()
        for name, gap in gaps.items():
            spread = np.var(np.log(DATA[name]) if name == "blot" else DATA[name])
            assert fit.loc[name, f"rmse{suffix}"] == pytest.approx(np.mean(gap**2) ** 0.5 / 0.1, rel=1e-3)
            assert fit.loc[name, f"r2{suffix}"] == pytest.approx(1 - np.mean(gap**2) / spread, rel=1e-3)
        average = np.mean(decay(k, s, np.linspace(0, 10, 1001)))
        assert fit.loc["mean", f"rmse{suffix}"] == pytest.approx(abs(3 - average) / 0.2, abs=0.1)
    assert f"{fit.rmse.slow:.3g}" in repr(own)
    ax = plot_fit(own, "blot")
    np.testing.assert_allclose(ax.lines[-1].get_ydata().astype(float), DATA["blot"])
    np.testing.assert_allclose(ax.lines[1].get_ydata(), 50 * decay(0.4, 0, ax.lines[1].get_xdata()), rtol=0.2)
    assert plot_fit(own, "mean").get_ylabel() == "mean"
    with pytest.raises(InputError, match="no fit"):
        plot_fit(conditions.backpropagate()["n"])


def test_a_model_takes_its_coupled_input_along(tmp_path):
    sink = Ode("sink", parameters={"c": LogNormal(1, 0.5)}, inputs=["u"], states={"y": State(0, "c*u")})
    joint = Metamodel([DECAY, sink], time=CLOCK, couplers=[Drive(sink["u"], DECAY["x"], sd=0)])
    updated = joint.observe("sink.y", {10: 30}, sd=0.5).infer().backpropagate()
    own, (times, values) = updated["sink"], updated["sink"].inputs["u"]
    np.testing.assert_allclose(values, decay(updated["d"].values["k"], 0.5, times), rtol=0.01)
    # Only the product of the parameter and the input is known, so they must come from the same draw.
    assert own.simulate().y[:, -1].std() == pytest.approx(0.5, rel=0.25)
    own.write(tmp_path / "sink.yaml")
    end = Metamodel.read(tmp_path / "sink.yaml").models["sink"].simulate().y[0, -1].item()
    assert end == pytest.approx(own.values["c"] * np.trapezoid(values, times), rel=1e-4)
    assert own.fit.rmse.item() == pytest.approx(abs(end - 30) / 0.5, abs=0.01)
    np.testing.assert_allclose(pd.read_csv(tmp_path / "sink.inputs.csv").values.T, [times, values])
    assert updated["d"].fit.empty


def test_a_save_runs_a_model_twice_and_survives_a_function_with_no_name(tmp_path, monkeypatch):
    model = Function("f", lambda a: a * a, parameters={"a": LogNormal(1, 0.5)}, outputs=["y"])
    posterior, runs, run = Metamodel([model]).observe("f.y", 2, sd=0.1).infer(), [], Function.run
    monkeypatch.setattr(Function, "run", lambda self, batch: runs.append(batch.runs) or run(self, batch))
    posterior.save(tmp_path)
    own = posterior.backpropagate()["f"]
    assert pd.read_csv(tmp_path / "fit.csv").rmse.item() == pytest.approx(own.fit.rmse.item())
    assert runs == [2]
    assert Metamodel.read(tmp_path / "updated/f.yaml").infer().mean("f.a") == own.values["a"]
    row = pd.read_csv(tmp_path / "surrogates.csv").iloc[0]
    recorded = json.loads((tmp_path / "run.json").read_text())["surrogates"]
    assert recorded == {"f": {"kind": row.kind, "runs": row.runs, "spent": row.spent}}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert all(text in page for text in ("Fit of the updated models", "Surrogates", row.kind))


def test_a_surrogate_without_its_model_gives_values_but_no_run(tmp_path):
    convert(Function("f", lambda a: 3 * a, parameters={"a": LogNormal(1, 0.5)}, outputs=["y"])).save(tmp_path / "f.npz")
    own = Metamodel([Surrogate.load(tmp_path / "f.npz")]).observe("f.y", 6, sd=0.03).infer().backpropagate()["f"]
    assert own.values["a"] == pytest.approx(2, abs=0.01)
    assert own.fit.empty
    own.write(tmp_path / "f.yaml")
    with pytest.raises(InputError, match="only its surrogate"):
        own.simulate()


FILE = """
time: {step: 1, count: 11}
models:
  d:
    kind: surrogate
    model:
      kind: ode
      parameters: {k: {kind: log-normal, centre: 0.3, sd_log: 1}}
      states: {x: {initial: 6, rate: "-k*x^2"}}
evidence: [{variable: d.x, values: {1: 1.5, 5: 0.375}, sd: 0.01}]
"""


def test_the_command_passes_its_seed_on_and_fails_with_the_loop(tmp_path, capsys):
    (file := tmp_path / "m.yaml").write_text(FILE)

    def status(*options):
        with pytest.raises(SystemExit) as stop:
            main(["run", str(file), "--out", str(tmp_path / "out"), *options])
        return stop.value.code

    assert status("--seed", "5") == 0
    assert "d: ode surrogate" in capsys.readouterr().out
    means = [Metamodel.read(file).infer(seed=seed).mean("d.k") for seed in (0, 5)]
    assert means[0] != pytest.approx(means[1], rel=1e-9)
    assert pd.read_csv(tmp_path / "out/parameters.csv")["mean"].item() == pytest.approx(means[1], rel=1e-12)
    assert status("--set", "models.d.using=linear", "--set", "models.d.runs=10") == 3
    assert set(pd.read_csv(tmp_path / "out/fit.csv").diagnostics) == {"failed"}
