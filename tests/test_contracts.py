"""The built-in couplers and kinds of surrogate meet the public contracts, and wrong plugins do not."""

from dataclasses import replace
from importlib.metadata import EntryPoint
from typing import Literal

import numpy as np
import pytest

from couplers import Agree, Drive, Pool, Set
from metamodel import Clock, LogNormal, Network, Ode, State, Variable, plugins
from metamodel.extending import OK, Coupler, Name, Number, Origin, Outcome, Simulator
from metamodel.testing import ContractError, check_coupler, check_model, check_surrogate
from surrogates.linear import Linear


def built_in(group):
    return [name for name in plugins.installed(group) if plugins.is_built_in(group, name)]


@pytest.fixture
def register(monkeypatch):
    def register(group, name, kind):
        entry = EntryPoint(name, f"{__name__}:{kind.__name__}", f"metamodel.{group}")
        monkeypatch.setitem(plugins.installed(group), name, entry)

    return register


def network(name, mean, sd, unit):
    level = Variable(mean=mean, sd=sd, unit=unit, static=True, role="parameter")
    return Network(name, variables={"level": level, "x": Variable(mean="level", sd=sd, unit=unit)})


MODELS, CLOCK = [network("a", 1, 1, "mM"), network("b", 3000, 1000, "uM")], Clock(count=3, unit="min")
COUPLERS = {
    "agree": (Agree("a.level", "b.level", sd=0), "b.level", 2000),
    "drive": (Drive("b.x", "2*a.x", sd=1), "b.x", 2000),
    "pool": (Pool("a.level", "b.level"), "a.level", 2),
    "set": (Set("b.x", value=7), "b.x", 7),
}


@pytest.mark.parametrize("name", built_in("couplers"))
def test_a_built_in_coupler_meets_the_contract(name):
    coupler, variable, mean = COUPLERS[name]
    assert check_coupler(coupler, MODELS, time=CLOCK).mean(variable) == pytest.approx(mean)


@pytest.mark.parametrize("name", built_in("surrogates"))
def test_a_built_in_kind_of_surrogate_meets_the_contract(name):
    decay = Ode("decay", parameters={"k": LogNormal(1, 0.3)}, states={"y": State(3, "-k*y")}, times=[0, 1, 2])
    check_surrogate(name, [decay] if name == "ode" else None)


class Copy(Coupler):
    """b.x follows a.x, with one `fault`."""

    kind: Literal["copy"] = "copy"
    fault: str = ""
    _gain: float = 1.0

    def model_post_init(self, context):
        self._gain = np.random.default_rng().random() if self.fault == "state" else 1.0

    def factors(self, scope, place):
        target = scope.graph.series["b.x"] if self.fault == "lookup" else scope["b.x"]
        mean = Name(scope["a.x"].name) if self.fault == "units" else scope.convert(Name(scope["a.x"].name), target)
        origin = Origin("coupler", self.name or "copy", ("b.x",), place)
        changes = {"place": {"place": ("couplers", 0)}, "kind": {"kind": "model"}, "label": {"label": "copy"}}
        origin = replace(origin, **changes.get(self.fault, {}))
        factors = scope.define(origin, target, [(self._gain * mean, Number(1.0))])
        return {"nothing": [], "nested": [factors]}.get(self.fault, factors)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("nothing", "gives no factor"),
        ("nested", "must give Factors"),
        ("place", "does not have the place"),
        ("kind", "has the kind 'model'"),
        ("label", "ignore its `name`"),
        ("lookup", r"answers a metamodel without b with KeyError\('b.x'\)"),
        ("units", "ignores the unit of a.x"),
        ("state", "written and read back"),
    ],
)
def test_a_wrong_coupler_fails(register, fault, message):
    register("couplers", "copy", Copy)
    with pytest.raises(ContractError, match=f"^the coupler Copy: .*{message}"):
        check_coupler(Copy(fault=fault), MODELS, time=CLOCK)


class Decay(Simulator):
    """y = exp(-k t), with one `fault`."""

    kind: Literal["decay"] = "decay"
    fault: str = ""

    @property
    def differentiable(self):
        return True

    def run(self, batch):
        k = batch.parameters["k"]
        y = np.exp(-k[:, None] * batch.times)
        slopes = -batch.times * y[:, None] * (1.1 if self.fault == "derivative" else 1)
        k *= 2 if self.fault == "in place" else 1
        wrong = {
            "transposed": y.T,
            "mixed": y / y.mean(),
            "unseeded": y + np.random.default_rng().random(),
            "seeded": y + np.random.default_rng(batch.seed).random(),
            "undefined": y * np.nan,
            "constant": y * 0,
        }
        status = [OK] * (1 if self.fault == "status" else batch.runs)
        values = {"Y" if self.fault == "name" else "y": wrong.get(self.fault, y)}
        return Outcome(values, status, "test", {"y": slopes})

    def updated(self, values):
        return self if self.fault == "stale" else super().updated(values)

    def write(self, path):
        Simulator.write(self.updated({"k": 1}) if self.fault == "written" else self, path)


def decay(fault):
    return Decay("m", fault=fault, parameters={"k": LogNormal(1, 0.3)}, outputs=["y"], times=[0, 0.5, 1, 2])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("status", "1 statuses for 3 runs"),
        ("name", "leaves out the output y"),
        ("transposed", r"y has the shape \(4, 3\), and not \(3,\) or \(3, 4\)"),
        ("undefined", "y is not finite"),
        ("in place", "changes the batch's values of k"),
        ("unseeded", "only from batch.seed"),
        ("mixed", "depends on the other runs"),
        ("constant", "no result depends on its parameters"),
        ("stale", "does not run at its new values"),
        ("written", "written and read back gives another y"),
        ("derivative", "the derivative of y in k is wrong"),
    ],
)
def test_a_wrong_model_fails(register, fault, message):
    register("models", "decay", Decay)
    with pytest.raises(ContractError, match=rf"^the model m \(Decay\): .*{message}"):
        check_model(decay(fault))


def test_the_same_plugins_pass_without_a_fault_once_they_are_installed(register):
    with pytest.raises(ContractError, match="unknown kind of model 'decay'"):
        check_model(decay(""))
    register("models", "decay", Decay)
    register("couplers", "copy", Copy)
    check_model(decay(""))
    check_model(decay("seeded"))
    assert check_coupler(Copy(), MODELS, time=CLOCK).mean("b.x") == pytest.approx(1000)


class Pickled(Linear):
    def fit(self, *given):
        return {"model": object()}


class Unseeded(Linear):
    def fit(self, *given):
        return super().fit(*given) | {"start": np.random.default_rng().random(1)}


class Centring(Linear):
    def fit(self, task, runs, *rest):
        runs.parameters[:] -= 0.01
        return super().fit(task, runs, *rest)


class Forgetful(Linear):
    def variables(self, task, state):
        return {}


class Untidy(Linear):
    def variables(self, task, state):
        return super().variables(task, state) | {"helper": Variable(mean=0, sd=1)}


class Sure(Linear):
    def fit(self, *given):
        return {key: own * (not key.startswith("error")) for key, own in super().fit(*given).items()}


class Vague(Linear):
    def variables(self, task, state):
        return {name: Variable(mean=0, sd=10, static=True) for name in task.outputs}


class Unwilling(Linear):
    def objection(self, task):
        return "never"


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (Pickled, "'model' of its state cannot be saved"),
        (Unseeded, "one seed gives two fits"),
        (Centring, "fit changes the runs"),
        (Forgetful, "no variable for the output level"),
        (Untidy, "helper is no output"),
        (Sure, "too sure of level"),
        (Vague, "learns too little of level"),
        (Unwilling, "objects to every model"),
    ],
)
def test_a_wrong_kind_of_surrogate_fails(register, kind, message):
    register("surrogates", "wrong", kind)
    with pytest.raises(ContractError, match=f"^the kind of surrogate 'wrong': .*{message}"):
        check_surrogate("wrong")
