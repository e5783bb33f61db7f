import numpy as np
import pytest
from random_graphs import RandomMetamodel
from scipy import stats

from couplers import Agree, Drive, Set
from metamodel import Clock, Metamodel, Network, Variable
from metamodel.conflicts import bench
from metamodel.conflicts.groups import Group
from metamodel.inference.exact import Factorisation

SLICES, NOISE = 30, 0.3


def estimate(name, mean=0, sd=1, role="parameter"):
    return Network(name, constants={"k0": mean}, variables={"k": Variable(mean="k0", sd=sd, role=role)})


def test_two_estimates_give_the_classical_test():
    joint = Metamodel([estimate("a", 0, 1), estimate("b", 9, 2)], couplers=[Agree("a.k", "b.k", sd=0.5)])
    table = joint.infer().conflicts()
    assert table.columns[:6].tolist() == ["source", "variable", "time", "overlap", "p", "verdict"]
    assert table.p_alone.tolist() == pytest.approx([2 * stats.norm.sf(9 / 5.5**0.5)] * 3)
    assert set(table.verdict) == {"conflict"}
    assert table.set_index("source").shifted["prior of b.k"]


def test_being_informed_is_neither_a_conflict_nor_a_shift():
    [row, _] = Metamodel([estimate("a", 0, 100)]).observe("a.k", 50, sd=0.01).infer().conflicts().itertuples()
    assert row.overlap < 0.01
    assert (row.verdict, row.shifted) == ("consistent", False)


def test_what_nothing_else_speaks_about_is_untestable():
    joint = Metamodel([estimate("a", 50), estimate("b", role="input")], couplers=[Drive("b.k", "a.k")])
    table = joint.infer().conflicts()
    assert table.verdict.tolist() == ["untestable"] * 2
    assert table.p.isna().all()


@pytest.mark.parametrize(("mean", "p"), [("a.k", 6 / 5**0.5), ("0.75*own + 0.25*a.k", 6 / 5**0.5), ("own + a.k", None)])
def test_a_driver_is_compared_with_the_targets_own_model(mean, p):
    joint = Metamodel([estimate("a", 6, 1), estimate("b", 0, 2, "output")], couplers=[Drive("b.k", mean)])
    found = joint.infer().conflicts().query("kind == 'driver'").p.tolist()
    assert found == pytest.approx([2 * stats.norm.sf(p)] if p else [])


def test_an_input_observed_far_from_its_prior_is_reported_once():
    variables = {
        "meal": Variable(mean=0, sd=0.1, role="input"),
        "k": Variable(static=True, mean=1, sd=1, role="parameter"),
    }
    model = Network("m", variables=variables | {"G": Variable(mean="k + meal", sd=0.1)})
    joint = Metamodel([model], time=Clock(count=5), references={"meal": Variable(mean="m.meal", sd=0.01)})
    table = joint.observe("ref.meal", 5, sd=0.01).observe("m.G", 6, sd=0.1).infer().conflicts()
    [row] = table.query("verdict == 'conflict'").itertuples()
    assert row.variable == "m.meal"
    assert "use a set" in row.note
    advised = joint.replace(couplers=[Set("m.meal", value=5)]).observe("m.G", 6, sd=0.1)
    assert "conflict" not in set(advised.infer().conflicts().verdict)


def test_two_data_sets_on_one_variable_are_told_apart():
    table = Metamodel([estimate("a")]).observe("a.k", 0, sd=1).observe("a.k", 9, sd=1).infer().conflicts()
    assert table.source.is_unique
    assert table.source[0] == "evidence on a.k (evidence.1)"


def test_the_odd_one_of_an_agreement_comes_first():
    models = [estimate(name, 7 * (name == "c"), role="output") for name in "abcd"]
    table = Metamodel(models, couplers=[Agree(*(f"{name}.k" for name in "abcd"), sd=0.1)]).infer().conflicts()
    assert (table.variable[0], table.verdict[0]) == ("c.k", "conflict")


class Laboratories:
    """Three groups estimate one rate, each with its stated error, and one has a time course that depends on it."""

    def __init__(self):
        course = Network(
            "a",
            constants={"k0": 0},
            variables={
                "k": Variable(static=True, mean="k0", sd=1, role="parameter"),
                "x": Variable(first={"mean": "k"}, mean="0.5*x[t-1] + k", sd=NOISE),
            },
        )
        others = [Network(name, constants={"k0": 0}, variables={"k": course.variables["k"]}) for name in "bc"]
        couplers = [Agree("a.k", "b.k", sd=0.1), Agree("b.k", "c.k", sd=0.1)]
        self.joint = Metamodel([course, *others], time=Clock(count=SLICES), couplers=couplers)

    def simulate(self, rng, prior_bias=0, data_bias=0):
        rates = rng.normal(3) + np.cumsum([0, *rng.normal(0, 0.1 * 2**0.5, 2)])
        beliefs = rates + rng.normal(size=3) + [0, prior_bias, 0]
        x = np.convolve(rates[0] + rng.normal(0, NOISE, SLICES), 0.5 ** np.arange(SLICES))[:SLICES]
        joint = self.joint.with_constants({f"{name}.k0": belief for name, belief in zip("abc", beliefs, strict=True)})
        joint = joint.observe("a.x", x + rng.normal(0, 1, SLICES), sd=1, name="first")
        return joint.observe("a.x", x + rng.normal(data_bias, 1, SLICES), sd=1, name="second").infer()


@pytest.mark.parametrize("level", [0.05, 0.2])
def test_false_alarms_come_at_the_stated_rate(level):
    laboratories, rng, trials = Laboratories(), np.random.default_rng(0), round(40 / level)
    tables = [laboratories.simulate(rng).conflicts(level) for _ in range(trials)]
    alarms = sum((table.verdict == "conflict").any() for table in tables)
    assert stats.binomtest(alarms, trials, level).pvalue > 0.01
    alone = [table.set_index("source").p_alone["prior of b.k"] for table in tables]
    assert stats.kstest(alone, "uniform").pvalue > 0.01


def test_a_model_biased_by_four_sd_is_found():
    laboratories, rng = Laboratories(), np.random.default_rng(1)
    tables = [laboratories.simulate(rng, prior_bias=4).conflicts().set_index("source") for _ in range(200)]
    assert np.mean([table.verdict["prior of b.k"] == "conflict" for table in tables]) >= 0.9


def test_a_small_bias_that_lasts_is_found():
    laboratories, rng = Laboratories(), np.random.default_rng(2)
    bias = 5 * np.sqrt(2 / SLICES)  # five sd of the gap between the two data sets' means
    tables = [laboratories.simulate(rng, data_bias=bias).conflicts().set_index("source") for _ in range(50)]
    assert np.mean([table.verdict["second"] == "conflict" for table in tables]) >= 0.9


def test_constants_in_a_drive_count_as_the_numbers_that_they_are_now():
    def verdicts(mean, w):
        models = [estimate("a", 50), estimate("b", 9, role="output")]
        joint = Metamodel(models, time=Clock(count=4), couplers=[Drive("b.k", mean)])
        table = joint.with_constants({"a.k0": w}).infer().conflicts()
        return table.query("kind == 'driver'")[["verdict", "freedom"]].to_numpy().tolist()

    assert verdicts("a.k0*own", 3) == verdicts("a.k0*own + a.k", 1) == []
    assert verdicts("a.k0*own + a.k", 0.5) == verdicts("0.5*own + a.k", 0.5) == [["conflict", 4]]
    assert verdicts("where(time < 1, a.k0, 1)*own + a.k", 0.5) == [["conflict", 1]]


def test_a_driver_that_certainly_contradicts_its_target_is_a_conflict(tmp_path):
    joint = Metamodel([estimate("a", 1, 0), estimate("b", 10, 0, "output")], couplers=[Drive("b.k", "a.k")])
    posterior = joint.infer()
    assert posterior.conflicts().loc[0, ["kind", "verdict", "p"]].tolist() == ["driver", "conflict", 0]
    posterior.save(tmp_path)
    assert "conflict" not in set(joint.with_constants({"a.k0": 10}).infer().conflicts().verdict)


def test_a_static_parameter_is_tested_without_another_factorisation(monkeypatch):
    variables = {f"k{i}": Variable(static=True, mean=0, sd=10.0**i, role="parameter") for i in range(6)}
    variables["y"] = Variable(mean=" + ".join(f"k{i}*sin({i + 1}*time)" for i in range(6)), sd=0.1)
    posterior = Metamodel([Network("m", variables=variables)], time=Clock(count=20)).observe("m.y", 0, sd=1).infer()
    removed, without = [], Factorisation.without
    monkeypatch.setattr(Factorisation, "without", lambda self, rows: removed.append(rows.sum()) or without(self, rows))
    assert set(posterior.conflicts().verdict) == {"consistent"}
    assert removed == [20]


@pytest.mark.parametrize("seed", range(30))
def test_the_shortcut_for_one_row_agrees_with_its_removal(seed, monkeypatch):
    graph = RandomMetamodel(seed).metamodel.graph
    rows = [Group("parameter", factor.origin, (factor,)) for factor in graph.factors if len(factor.positions) == 1]
    tests = bench.Bench(graph, next(graph.scenarios()))
    quick = tests.run(rows, 1e-300)
    monkeypatch.setattr(bench, "CLEAR_EFFECT", np.inf)
    slow = tests.run(rows, 1e-300)
    assert [one.freedom for one in quick] == [one.freedom for one in slow]
    statistics = [one.statistic for one in slow]
    assert [one.statistic for one in quick] == pytest.approx(statistics, rel=1e-5, abs=1e-5, nan_ok=True)
