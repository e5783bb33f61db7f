"""The causes of conflicts: closed forms, refits, planted faults and false alarms."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from curved_models import curved
from planted_chains import CASES, NOISE, TIMES, chain, planted, suspects
from random_graphs import RandomMetamodel
from scipy import stats
from test_docs import ROOT, examples

from couplers import Agree, Drive, Pool
from metamodel import Clock, InputError, LogNormal, Metamodel, Network, Variable
from metamodel.conflicts import bench
from metamodel.conflicts.verdicts import tests_of as run
from metamodel.diagnosis import faults
from metamodel.diagnosis.search import MOST_CONFLICTS, MOST_SUSPECTS, Search
from metamodel.report import Report

Z = stats.norm.ppf(0.95)


def estimate(name, mean=0, sd=1, role="parameter", unit="mM"):
    return Network(name, variables={"k": Variable(mean=mean, sd=sd, role=role, unit=unit)})


def said(conflict):
    return {side.who: (side.value, side.low, side.high) for side in conflict.meeting.sides}


def interval(mean, sd):
    return pytest.approx((mean, mean - Z * sd, mean + Z * sd))


def test_two_estimates_cannot_be_told_apart():
    models = [estimate("a", 0, 1), estimate("b", 9000, 2000, unit="uM")]
    posterior = Metamodel(models, couplers=[Agree("a.k", "b.k", sd=0.5, name="same k")]).infer()
    [conflict] = posterior.diagnose().conflicts
    assert [suspect.name for suspect in conflict.suspects] == ["a", "b", "same k"]
    assert set(conflict.rows) == set(posterior.conflicts().source)
    assert said(conflict) == {"a": interval(0, np.hypot(1, 0.5)), "b": interval(9, np.hypot(2, 0.5))}
    assert conflict.disagreement == "a.k is 9 mM according to b, but 0 mM according to a."
    assert conflict.cause.endswith("the model a, the model b and the coupler “same k”, which cannot be told apart.")


def test_a_third_opinion_tells_them_apart():
    joint = Metamodel([estimate("a", 0, 1)])
    for name, value in {"one": 0.2, "two": 9, "three": -0.5}.items():
        joint = joint.observe("a.k", value, sd=1, name=name)
    [conflict] = joint.infer().diagnose().conflicts
    assert conflict.cause == "The cause is the data set “two”: it is off."
    assert list(said(conflict).values()) == [interval(9, 1), interval(-0.1, 3**-0.5)]


def test_the_odd_one_of_an_agreement_is_named():
    models = [estimate(name, 7 * (name == "c"), role="output") for name in "abcd"]
    joint = Metamodel(models, couplers=[Agree(*(f"{name}.k" for name in "abcd"), sd=0.1, name="all")])
    assert suspects(joint.infer().diagnose()) == [{"c", "all"}]


def test_the_sides_are_the_data_and_a_refit_without_them():
    joint = planted(0, data={"b": 8 * NOISE * ((TIMES >= 10) & (TIMES <= 16))})
    [conflict] = joint.infer().diagnose().conflicts
    at, without = conflict.meeting, joint.replace(evidence=joint.evidence[::2]).infer()
    assert conflict.suspects[0].name == "data on b"
    assert (at.variable, at.unit, at.first, at.last, at.time_unit) == ("b.x", "mM", 10, 16, "min")
    assert at.course.value.tolist() == pytest.approx(joint.evidence[1].data.values)
    assert at.course.other_value.tolist() == pytest.approx(without.mean("b.x", TIMES))
    assert list(said(conflict).values())[1] == interval(without.mean("b.x", at.time), without.sd("b.x", at.time))
    assert not without.diagnose()


@pytest.mark.parametrize("seed", range(8))
def test_the_tests_under_a_fault_are_those_of_a_refit(seed):
    joint = planted(seed, data={"a": 5 * NOISE}, leak={"c": 6})
    search = Search(run(joint.infer(), 0.05))
    [removal] = [fault for fault in search.pool if (fault.part.name, fault.form) == ("data on a", "removed")]
    expected = joint.replace(evidence=joint.evidence[1:]).infer().conflicts().set_index("source").p_alone
    for group in (group for group in search.tests.ranked if group.origin.label in expected):
        assert search.trials.p(group, [removal]) == pytest.approx(expected[group.origin.label], rel=1e-5)


def test_shifting_rows_is_removing_them(monkeypatch):
    joint = planted(0, factor={"b": 1.2})
    removed = joint.infer()
    expected = removed.conflicts().set_index("source"), suspects(removed.diagnose())
    for module in (bench, faults):
        monkeypatch.setattr(module, "cheap_shifts", lambda whole: 100)
    shifted = joint.infer()
    for column in ("statistic", "freedom"):
        assert dict(shifted.conflicts().set_index("source")[column]) == pytest.approx(dict(expected[0][column]))
    assert suspects(shifted.diagnose()) == expected[1]


@pytest.mark.parametrize("case", list(CASES)[1:])
def test_a_planted_fault_is_named(case):
    sizes, causes = CASES[case]
    found = [suspects(planted(seed, **sizes).infer().diagnose()) for seed in range(5)]
    right = [sets for sets in found if len(sets) == len(causes) and set(causes) <= set().union(*sets)]
    assert len(right) >= 4
    assert sum(set().union(*sets) & set("abc") <= set(causes) for sets in right) >= 3


def test_a_model_that_nothing_measures_cannot_be_told_from_the_next():
    [found] = suspects(planted(0, leak={"b": 20}, observed="ac").infer().diagnose())
    assert {"b", "c"} <= found
    assert "a" not in found


def test_false_alarms_come_at_the_level():
    two = chain("ab")
    alarms = sum(bool(planted(seed, joint=two).infer().diagnose(0.2)) for seed in range(40))
    assert 2 <= alarms <= stats.binom.ppf(0.995, 40, 0.2)


def test_the_example_says_what_the_page_says():
    diagnosis = examples("docs/diagnosis.md")["posterior"].diagnose()
    assert repr(diagnosis) in " ".join((ROOT / "docs/diagnosis.md").read_text("utf-8").split())


def test_with_nothing_wrong_it_says_so():
    diagnosis = planted(0).infer().diagnose()
    assert (bool(diagnosis), len(diagnosis.table())) == (False, 0)
    assert repr(diagnosis) == "No conflict was found at the level 0.05."
    with pytest.raises(InputError, match="between 0 and 1"):
        planted(0).infer().diagnose(5)


@pytest.mark.parametrize("sd", [0, 1])
def test_a_driver_against_the_targets_own_model(sd):
    joint = Metamodel([estimate("a", 16, sd), estimate("b", 0, 2 * sd, "output")], couplers=[Drive("b.k", "a.k")])
    diagnosis = joint.infer().diagnose()
    assert suspects(diagnosis) == [{"a", "b", "drive of b.k"}]
    assert said(diagnosis.conflicts[0]) == {"a": interval(16, sd), "b": interval(0, 2 * sd)}


def test_an_input_observed_far_from_its_prior():
    joint = Metamodel([estimate("a", 0, 1, "input")]).observe("a.k", 9, sd=0.5, name="dose")
    [conflict] = joint.infer().diagnose().conflicts
    assert [suspect.name for suspect in conflict.suspects] == ["a", "dose"]
    assert said(conflict) == {"a": interval(0, 1), "“dose”": interval(9, 0.5)}


def test_pooled_priors_that_disagree():
    models = [estimate("a", 1, 1), estimate("b", 9000, 500, unit="uM")]
    [conflict] = Metamodel(models, couplers=[Pool("a.k", "b.k", name="k")]).infer().diagnose().conflicts
    assert {suspect.name for suspect in conflict.suspects} == {"a", "b", "k"}
    assert said(conflict) == {"a": interval(1000, 1000), "b": interval(9000, 500)}


def test_sides_on_a_log_scale_are_in_their_own_unit():
    models = [
        Network(name, variables={"k": Variable(prior=LogNormal(median, 0.2), role="parameter", unit="nM")})
        for name, median in (("a", 1), ("b", 5))
    ]
    joint = Metamodel(models[:1]).observe("a.k", 5, sd=0.1, noise="log-normal", name="assay")
    [conflict] = joint.infer().diagnose().conflicts
    assert said(conflict)["“assay”"] == pytest.approx(5 * np.exp([0, -0.1 * Z, 0.1 * Z]))
    assert said(conflict)["a"] == pytest.approx(np.exp([0, -0.2 * Z, 0.2 * Z]), rel=1e-3)
    [conflict] = Metamodel(models, couplers=[Agree("a.k", "b.k", sd=0.05, scale="log")]).infer().diagnose().conflicts
    assert (conflict.meeting.variable, conflict.meeting.unit) == ("a.k", "nM")
    assert {who: own[0] for who, own in said(conflict).items()} == pytest.approx({"a": 1, "b": 5}, rel=1e-3)


def test_a_prior_that_is_off_in_a_nonlinear_metamodel():
    [found] = suspects(curved(0, prior_bias=-6, width=0.4).infer().diagnose())
    assert found == {"pool"}


def test_data_that_drag_a_nonlinear_metamodel_far_are_named():
    variables = {"k": Variable(prior=LogNormal(0.2, 0.3), role="parameter"), "x": Variable(mean="exp(-k*time)", sd=0)}
    joint = Metamodel([Network("a", variables=variables)], time=Clock(count=21))
    joint = joint.observe("a.x", list(np.exp(-0.2 * np.arange(21))), sd=0.01, name="course")
    posterior = joint.observe("a.k", 0.6, sd=0.001, name="assay").infer()
    assert "assay" not in {fault.part.name for fault in Search(run(posterior, 0.05)).causes[0].faults}
    [conflict] = posterior.diagnose().conflicts
    assert conflict.suspects[0].name == "assay"


@pytest.mark.parametrize("seed", range(12))
def test_the_suspects_do_not_depend_on_units(seed):
    one, other = (RandomMetamodel(seed, units).metamodel.infer() for units in (0, 1))
    assert bool(one.diagnose()) == ("conflict" in set(one.conflicts().verdict))
    assert sorted(map(sorted, suspects(one.diagnose()))) == sorted(map(sorted, suspects(other.diagnose())))


def test_a_large_metamodel_bounds_the_search_and_says_so():
    names = [f"m{index}" for index in range(30)]
    joint = Metamodel(
        [estimate(name, 0, 0.1, "output") for name in names],
        couplers=[Agree(f"{one}.k", f"{other}.k", sd=10) for one, other in pairwise(names)],
    )
    for index, name in enumerate(names[::3]):
        joint = joint.observe(f"{name}.k", 9 - 0.5 * index, sd=0.5, name=f"data on {name}")
    for name in names[1::3]:
        joint = joint.observe(f"{name}.k", 0, sd=0.5)
    diagnosis = joint.infer().diagnose()
    assert suspects(diagnosis) == [{name, f"data on {name}"} for name in names[::3][: len(diagnosis.conflicts)]]
    assert 2 <= len(diagnosis.conflicts) <= MOST_CONFLICTS
    assert len(diagnosis.untried) >= 79 - MOST_SUSPECTS
    assert "data on m27" in diagnosis.unexplained
    assert "No cause was found" in diagnosis.table().fault.iloc[-1]


def test_the_results_and_the_report_name_the_cause(tmp_path):
    posterior = planted(0, factor={"a": 1.3}, joint=chain("ab")).infer()
    posterior.save(tmp_path)
    cause = "The cause is the model a: its output x is off by a factor."
    assert any(line.endswith(cause) for line in Report(posterior).summary)
    assert cause in (tmp_path / "report.html").read_text("utf-8")
    [row] = pd.read_csv(tmp_path / "diagnosis.csv").itertuples()
    assert (row.suspect, row.kind, row.variable, row.side, row.unit) == ("a", "model", "a.x", "data on a", "mM")
    assert set(pd.read_csv(tmp_path / "information.csv").parameter) == {"a.leak", "b.leak"}
    assert set(pd.read_csv(tmp_path / "sensitivity.csv").coupler) == {"drive of b.u"}
    assert {"conflict-1.pdf", "information.pdf"} <= {path.name for path in (tmp_path / "figures").iterdir()}


@pytest.mark.filterwarnings("ignore:This result failed")
def test_a_failed_posterior_marks_every_table():
    variables = {
        "k": Variable(static=True, mean=1, sd=1, role="parameter"),
        "x": Variable(first={"mean": 1}, mean="1000*x[t-1] + k", sd=1),
    }
    joint = Metamodel([Network("a", variables=variables), estimate("b", 20, unit=None)], time=Clock(count=200))
    posterior = joint.replace(couplers=[Agree("a.k", "b.k", sd=1, timescale=1)]).infer()
    assert repr(posterior.diagnose()).startswith("This result failed")
    for table in (posterior.diagnose().table(), posterior.information(), posterior.sensitivity()):
        assert set(table.diagnostics) == {"failed"}
