import numpy as np
import pytest
from random_graphs import RandomMetamodel
from wide_chains import chain

from couplers import Agree
from metamodel import Clock, InputError, Metamodel, Network, Variable
from metamodel.conflicts import nearby
from metamodel.inference import Posterior
from metamodel.inference.exact import ExactSolution, system
from metamodel.inference.sparse import SparseSolution, choice, dissection
from metamodel.inference.sparse.solution import ACCURACY


@pytest.fixture
def wide(monkeypatch):
    """Small graphs count as wide ones."""
    for name in ("FEWEST_SERIES", "WIDE", "FRONT_WORK", "CUBE_WORK"):
        monkeypatch.setattr(choice, name, 0)


def assert_same(found, expected):
    mean, sd = expected.marginals.mean, expected.marginals.sd
    allowed = ACCURACY * sd + 1e-12 * abs(mean)
    assert (abs(found.marginals.mean - mean) <= allowed).all()
    assert (abs(found.marginals.sd - sd) <= allowed).all()
    nodes = np.random.default_rng(0).choice(len(sd), 12)
    [one], [other] = found.roots(nodes), expected.roots(nodes)
    assert (one == np.tril(one)).all()
    assert (abs(one @ one.T - other @ other.T) <= 2 * np.outer(allowed[nodes], sd[nodes])).all()
    assert found.log_evidence == pytest.approx(expected.log_evidence, rel=1e-7, abs=1e-6, nan_ok=True)


def test_random_graphs_match_the_route_by_slices_or_are_left_to_it(monkeypatch):
    monkeypatch.setattr(dissection, "LEAF_ROWS", 4)
    accepted = 0
    for seed in range(60):
        graph = RandomMetamodel(seed).metamodel.graph
        try:
            found = choice.dissected(graph)
        except dissection.Unsuited:
            continue
        if found.error <= ACCURACY:
            assert_same(found, ExactSolution(graph))
            accepted += 1
    assert accepted >= 20


def test_a_chain_gives_the_same_posterior_by_either_route(wide):
    joint = chain(5, 40, 4, parameter=True)
    found, expected = joint.infer(), Posterior(joint, ExactSolution(joint.graph))
    assert isinstance(found.solution, SparseSolution) and found.engine == "exact" and not found.failure
    assert_same(found.solution, expected.solution)
    assert found.coupling("m2.x1", "m1.level") == pytest.approx(expected.coupling("m2.x1", "m1.level"), abs=1e-9)
    assert found.overlap("m2.x1", same_inputs=True) == pytest.approx(expected.overlap("m2.x1", same_inputs=True))


@pytest.mark.parametrize("batch", [2, 1000], ids=["by the whole graph", "by the joint"])
def test_draws_have_the_posterior_moments(batch):
    graph, rng = chain(2, 8, 3).graph, np.random.default_rng(0)
    solution, nodes = choice.dissected(graph), np.arange(0, graph.size, 4)
    draws = np.concatenate([solution.draws(nodes, batch, rng)[1] for _ in range(2000 // batch)])
    white = np.linalg.solve(ExactSolution(graph).roots(nodes)[0], (draws - solution.marginals.mean[nodes]).T)
    assert abs(white.mean(axis=1)).max() < 4.5 / np.sqrt(2000)
    assert abs(white @ white.T / 2000 - np.eye(len(nodes))).max() < 4.5 * np.sqrt(2 / 2000)


def test_inputs_with_no_prior_and_formulas_with_no_noise_are_dissected(wide):
    variables = {
        "u": Variable(role="input"),
        "x": Variable(mean="0.8*x[t-1] + u", sd=0.3, first={"mean": 0, "sd": 1}),
        "y": Variable(mean="0.1*x + 1", sd=0),
    }
    source = Network("m0", variables={"y": Variable(mean="0.9*y[t-1]", sd=1, first={"mean": 0})})
    models = [source, *(Network(f"m{index}", variables=variables) for index in (1, 2, 3))]
    couplers = [Agree(f"m{index}.y", f"m{index + 1}.u", sd=0.5, timescale=1) for index in range(3)]
    joint = Metamodel(models, time=Clock(count=30), couplers=couplers).observe("m3.y", 1.5, sd=0.2)
    found, expected = joint.infer(), Posterior(joint, ExactSolution(joint.graph))
    assert isinstance(found.solution, SparseSolution)
    assert_same(found.solution, expected.solution)
    shadows = ExactSolution((doubled := joint.graph.with_shadows()[0]), proper=False).marginals
    assert found.same_inputs.sd[joint.graph.nodes("m2.y")] == pytest.approx(shadows.sd[doubled.nodes("m2.y.alone")])


def test_only_a_wide_graph_is_dissected_and_its_fronts_stay_small():
    assert isinstance(chain(7, 10).infer().solution, ExactSolution)
    solution = chain(40, 20).infer().solution
    assert isinstance(solution, SparseSolution)
    assert max(len(front.columns) for front in solution.equations.fronts) < 100  # by slices it would carry 400


def pair(sd, noise=1.0, observed=1.0):
    variables = {"x": Variable(mean="0.9*x[t-1]", sd=noise, first={"mean": 0, "sd": 1})}
    models = [Network(name, variables=variables) for name in "ab"]
    joint = Metamodel(models, time=Clock(count=40), couplers=[Agree("a.x", "b.x", sd=sd, timescale=1)])
    return joint.observe("a.x", {3: 1.0}, sd=observed)


@pytest.mark.parametrize("joint", [pair(1e-13), pair(1, noise=0), pair(1, observed=0)], ids=["tight", "ode", "exact"])
def test_what_dissection_cannot_do_well_goes_by_slices(wide, joint):
    assert isinstance(joint.infer().solution, ExactSolution)


def test_with_no_other_route_the_result_fails_or_the_refusal_gives_both_reasons(wide, monkeypatch):
    monkeypatch.setattr(system, "MAX_GAINS", 0)
    with pytest.warns(UserWarning, match="rounding error"):
        assert pair(1e-13).infer().failure
    with pytest.raises(InputError, match=r"8 GB.*evidence or agreement has an sd of 0"):
        pair(1, observed=0).infer()


def test_a_wide_graph_is_tested_and_diagnosed_among_neighbours(wide, monkeypatch):
    monkeypatch.setattr(nearby, "USUAL_WIDTH", 6)
    posterior = chain(10, 30, 2, biased=7).infer()
    table = posterior.conflicts()
    assert len(table) == 19 and table.note.str.contains("nearest 3 models").all()
    assert (table.variable[0], table.verdict[0]) == ("m7.x0", "conflict")
    assert (table.verdict[table.variable < "m3"] == "consistent").all()
    diagnosis = posterior.diagnose()
    [conflict] = diagnosis.conflicts
    assert all("m7" in suspect.name for suspect in conflict.suspects) and "m0" in diagnosis.untried
    assert posterior.information().note.str.contains("too wide").all()
    assert posterior.sensitivity().note.str.contains("too wide").all()


def test_a_neighbourhood_that_holds_everything_gives_the_usual_tests(wide):
    joint = chain(3, 20, 2, parameter=True)
    tables = [own.conflicts() for own in (joint.infer(), Posterior(joint, ExactSolution(joint.graph)))]
    found, expected = (table.set_index("source").p_alone.to_dict() for table in tables)
    assert found == pytest.approx(expected)


def test_the_report_says_what_it_left_out(wide, monkeypatch):
    from metamodel.report import Report

    monkeypatch.setattr(nearby, "MOST_WORK", 20 * 2**3)  # one model, so no agreement
    report = Report(chain(3, 20, 2).infer())
    assert "The metamodel is too wide for 2 of its 5 tests for conflict." in report.summary
    assert "Left out" in [section.title for section in report.sections]
