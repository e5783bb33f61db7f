"""Conditions share the static parameters, against dense closed forms."""

import numpy as np
import pytest
from scipy import stats

from couplers import Agree, Drive, Pool
from metamodel import Clock, Evidence, InputError, Metamodel, Network, Switch, Variable
from metamodel.networks import Fitted, Inner

CLOCK = Clock(count=4)


def parameter(mean, sd):
    return Variable(static=True, mean=mean, sd=sd, role="parameter")


class Dense:
    """Values as an offset, then a loading on each standard normal."""

    def __init__(self):
        self.used, self.agreements, self.data = 0, [], []

    def normal(self, mean, sd):
        self.used += 1
        return (mean if np.ndim(mean) else mean * np.eye(200)[0]) + sd * np.eye(200)[self.used]

    def chain(self, push, keep, sd):
        values = [self.normal(0, 1)]
        for time in range(1, CLOCK.count):
            values.append(self.normal(keep * values[-1] + push[time], sd))
        return values

    def observe(self, series, values, sd):
        self.data += [self.normal(series[time] - value * np.eye(200)[0], sd) for time, value in values.items()]

    def check(self, posterior, expected):
        def log_density(rows):
            return stats.multivariate_normal(rows[:, 0], rows[:, 1:] @ rows[:, 1:].T).logpdf(0 * rows[:, 0])

        rows = np.array(self.agreements + self.data)
        for name, values in expected.items():
            values = np.atleast_2d(values)
            gain = values[:, 1:] @ np.linalg.pinv(rows[:, 1:])
            np.testing.assert_allclose(posterior.mean(name), values[:, 0] - gain @ rows[:, 0], atol=1e-9)
            sds = np.linalg.norm(values[:, 1:] - gain @ rows[:, 1:], axis=1)
            np.testing.assert_allclose(posterior.sd(name), sds, atol=1e-9)
        agreed = log_density(np.array(self.agreements)) if self.agreements else 0
        assert posterior.engine == "exact" and posterior.log_evidence == pytest.approx(log_density(rows) - agreed)


def chain(push, keep, sd):
    return Variable(first={"mean": 0, "sd": 1}, mean=f"{keep}*x[t-1] + {push}", sd=sd)


SOURCE = Network("a", variables={"k": parameter(1, 0.5), "x": chain("k", 0.5, 0.3)})
CELL = Network(
    "b",
    constants={"gain": 2},
    variables={"k": parameter(0.5, 1), "u": Variable(role="input"), "x": chain("gain*u + k", 0.8, 0.2)},
)
SENSOR = Network("c", variables={"k": parameter(2, 1), "x": chain("k", 0.9, 1), "aside": Variable(mean="k", sd=1)})
COUPLERS = [Drive("b.u", "a.x", sd=0.1), Agree("b.x", "c.x", sd=0.5, timescale=1)]
JOINT = Metamodel([SOURCE, CELL, SENSOR], time=CLOCK, couplers=COUPLERS)


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [3, 2, 1, 0]])
def test_conditions_share_parameters_and_have_their_own_chance(order):
    dense = Dense()
    a, b, c, one = dense.normal(1, 0.5), dense.normal(0.5, 1), dense.normal(2, 1), np.eye(200)[0]

    def experiment(b=b, gain=2, course=None):
        source = dense.chain([a] * 4, 0.5, 0.3)
        inputs = [dense.normal(x, 0.1) for x in source] if course is None else np.outer(course, one)
        cell, sensor = dense.chain([gain * u + b for u in inputs], 0.8, 0.2), dense.chain([c] * 4, 0.9, 1)
        dense.agreements += [dense.normal(x - y, 0.5 * np.sqrt(2)) for x, y in zip(cell, sensor, strict=True)]
        return source, cell, sensor

    wild, knockout, other = experiment(), experiment(b=0 * b), experiment(b=2 * b + a, gain=1)
    fed = experiment(course=[0, 1, 2, 3])
    entries = [
        (wild[1], Evidence("b.x", values={1: 3, 3: 8}, sd=0.4)),
        (knockout[1], Evidence("b.x", values={2: 4}, sd=0.4, condition={"k": 0})),
        (knockout[0], Evidence("a.x", values={3: 1}, sd=0.4, condition={"b.k": 0})),
        (other[2], Evidence("c.x", values={3: 7}, sd=0.4, condition={"b.k": "2*b.k + a.k", "b.gain": 1})),
    ]
    joint = JOINT
    for series, entry in (entries[index] for index in order):
        dense.observe(series, dict(zip(entry.data.times.astype(int), entry.data.values, strict=True)), 0.4)
        joint = joint.observe(entry.variable, entry.data, sd=0.4, condition=entry.condition)
    dense.observe(fed[1], {3: 11}, 0.4)
    joint = joint.observe("b.x", {3: 11}, sd=0.4, condition={"u": {0: 0, 3: 3}})
    expected = {"a.k": a, "b.k": b, "c.k": c, "b.x": wild[1], "b.x (k = 0)": knockout[1], "a.x (b.k = 0)": knockout[0]}
    dense.check(joint.infer(), expected | {"b.x (gain = 1, k = 2*k + a.k)": other[1]})
    assert list(joint.replace().graph.series) == list(joint.graph.series)


def test_only_what_differs_is_copied_and_no_copy_goes_back_to_a_model(tmp_path):
    before = list(JOINT.graph.series)
    joint = JOINT.observe("b.x", {2: 4}, sd=0.4, condition={"k": 0})
    graph, posterior = joint.graph, joint.infer()
    shown = {name: copy for name, copy in graph.copies["b.k = 0"].items() if not graph[copy].hidden}
    assert shown == {"a.x": "a.x (b.k = 0)", "c.x": "c.x (b.k = 0)"} | {f"b.{x}": f"b.{x} (k = 0)" for x in "kux"}
    assert list(JOINT.graph.series) == before and not JOINT.graph.copies
    assert list(posterior.parameters().parameter) == ["a.k", "b.k", "c.k"] and not graph.cut_off()
    assert list(posterior.backpropagate(draws=10)["b"].inputs) == ["u"]
    nodes = {name: graph.nodes(name) for name in ("a.x", "a.x (b.k = 0)", "b.x (k = 0)")}
    np.testing.assert_allclose(posterior.before.sd[nodes["a.x (b.k = 0)"]], posterior.before.sd[nodes["a.x"]])
    inputs = posterior.mean("b.u (k = 0)")
    assert posterior.same_inputs.mean[nodes["b.x (k = 0)"]][1] == pytest.approx(2 * inputs[1])
    assert "agreement of b.x, c.x (b.k = 0)" in set(posterior.conflicts().source)
    assert "(k = 0)" not in joint.draw(tmp_path / "graph.svg").svg


def test_a_conflict_in_one_condition_is_named_and_drawn():
    posterior = JOINT.observe("b.x", {2: 4}, sd=0.1).observe("c.x", {3: 60}, sd=0.1, condition={"b.k": 0}).infer()
    table = posterior.conflicts().set_index("source").verdict
    assert table["agreement of b.x, c.x (b.k = 0)"] == "conflict"
    assert "contradicts" in posterior.draw(level="variables").svg


def test_a_constant_that_is_not_set_can_still_change():
    observed = JOINT.observe("b.x", {2: 4}, sd=0.4, condition={"gain": "gain/2"}).with_constants({"b.gain": 3})
    direct = JOINT.with_constants({"b.gain": 3}).observe("b.x", {2: 4}, sd=0.4, condition={"gain": 1.5})
    assert observed.infer().log_evidence == pytest.approx(direct.infer().log_evidence)


def test_a_condition_overrides_a_switch():
    switch = Switch(states={"low": {"c": 0}, "high": {"c": 3}})
    joint = Metamodel([Network("m", switches={"s": switch}, variables={"x": Variable(mean="c", sd=1)})])
    assert joint.observe("m.x", 3, sd=1, condition={"c": 1}).infer().probabilities("m.s")["low"] == pytest.approx(0.5)


def test_a_surrogate_s_chance_is_drawn_anew_and_its_error_only_where_it_runs_anew():
    def surrogate(name, chance):
        inner = {
            "~bias": Inner(mean=0, sd=1, static=True, error=True),
            "~drift": Inner(mean=0, sd=1, error=True),
            "~luck": Inner(mean=0, sd=chance, static=True),
        }
        held = Variable(first={"mean": 0, "sd": 1}, mean="held[t-1]", sd=0, role="parameter")
        variables = {"k": parameter(0, 1), "u": Variable(role="input", mean=0, sd=0), "held": held, **inner}
        y = Variable(mean="k + u + held + `~bias` + `~drift` + `~luck`", sd=0)
        return Fitted(name, variables=variables | {"y": y}, terms={"data": "-k^2"})

    for chance, upstream in ((0, set()), (1, {"a.~luck", "a.~drift", "a.y", "b.u"})):
        joint = Metamodel([surrogate("a", chance), surrogate("b", 1)], time=CLOCK, couplers=[Drive("b.u", "a.y")])
        graph = joint.observe("b.y", {1: 0}, sd=1, condition={"k": 0}).graph
        assert graph.copies["b.k = 0"].keys() == {"b.k", "b.y", "b.~drift", "b.~luck"} | upstream
        assert sum(factor.noise == "term" for factor in graph.factors) == 2


def test_a_static_input_follows_its_agreement_and_a_parameter_is_not_dragged():
    first = Network("a", variables={"k": parameter(1, 1), "y": Variable(mean="2*k", sd=0)})
    second = Network(
        "b", variables={"u": Variable(role="input"), "k": parameter(2, 1), "y": Variable(mean="u + k", sd=0)}
    )
    joint = Metamodel([first, second], couplers=[Agree("a.y", "b.u", sd=0)])
    posterior = joint.observe("b.y", 13, sd=1, condition={"a.k": 5}).infer()
    assert (posterior.mean("b.u (a.k = 5)"), posterior.mean("b.k")) == pytest.approx((10, 2.5))

    joint = Metamodel([first, second], couplers=[Agree("a.k", "b.k", sd=0), Drive("b.u", 0, sd=0)])
    with pytest.raises(InputError, match=r"changes a\.k, which is joined with b\.k.* Set that in the condition too"):
        joint.observe("b.y", 0, sd=1, condition={"a.k": 0})
    for variable, condition in (("a.y", {"a.k": 0}), ("b.y", {"a.k": 0, "b.k": 0})):
        assert joint.observe(variable, 0, sd=1, condition=condition).infer().mean("b.k") == pytest.approx(1.5)


def test_a_pooled_parameter_follows_or_must_be_set():
    joint = JOINT.replace(couplers=[COUPLERS[0], Pool("a.k", "b.k")])
    assert joint.observe("b.x", {1: 0}, sd=1, condition={"a.k": 3}).infer().mean("b.k (a.k = 3)") == pytest.approx(3)
    with pytest.raises(InputError, match=r"changes b\.k, which is joined with a\.k"):
        joint.observe("b.x", {1: 0}, sd=1, condition={"k": 3})


def test_an_input_that_is_set_leaves_its_agreement():
    joint = Metamodel([SOURCE, CELL], time=CLOCK, couplers=[Agree("a.x", "b.u", sd=0.1, timescale=1)])
    posterior = joint.observe("b.x", {3: 50}, sd=1, condition={"u": 10}).infer()
    assert (posterior.mean("a.k"), posterior.sd("a.k")) == pytest.approx((1, 0.5))
    assert posterior.graph.copies == {"b.u = 10": {"b.u": "b.u (u = 10)", "b.x": "b.x (u = 10)"}}
