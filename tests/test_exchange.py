import math

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pgmpy.factors.continuous import LinearGaussianCPD
from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

from couplers import Agree, Drive, Set
from metamodel import Clock, Dataset, Evidence, InputError, Metamodel, Network, Switch, Variable
from metamodel.exchange import node_name
from surrogates import EvidenceWarning, evidence_from, from_networkx, from_pgmpy

PAIR = Network("a", variables={"x": Variable(mean=1, sd=4), "y": Variable(mean="0.5*x", sd=3)})


def dense(graph):
    """The mean and covariance of an unrolled graph, given the nodes that are observed."""
    column = {key: np.array([node.get(key, np.nan) for node in graph.nodes.values()]) for key in ("intercept", "sd")}
    observed = np.array([node.get("observed", np.nan) for node in graph.nodes.values()])
    total = np.linalg.inv(np.eye(len(graph)) - nx.to_numpy_array(graph).T)
    mean, covariance = total @ column["intercept"], total * column["sd"] ** 2 @ total.T
    seen = ~np.isnan(observed)
    gain = covariance[:, seen] @ np.linalg.inv(covariance[np.ix_(seen, seen)])
    return mean + gain @ (observed - mean)[seen], covariance - gain @ covariance[seen]


def keys(metamodel):
    return [(s.name, float(time) if s.clock else None) for s in metamodel.graph.shown for time in s.times]


def moments(metamodel, names):
    joint = metamodel.infer().joint(*names)
    return np.asarray(joint.mean), np.asarray(joint.covariance)


def imported(graph, convert=from_networkx):
    return Metamodel([convert(graph, "copy", warn=False)], evidence=evidence_from(graph, "copy"))


def in_copy(node):
    return "copy." + node_name(node).replace(".", "_")


def random_metamodel(seed):
    """Two models with lags, static variables, terms in time, a switch, every coupler and awkward evidence."""
    rng = np.random.default_rng(seed)

    def model(name):
        variables = {"k": Variable(mean="c", sd=1, static=True, role="parameter"), "u": Variable(mean=0, sd=1)}
        for i in range(3):
            now = ["k", "u", "time", "c*time*u", *(f"x{j}" for j in range(i))]
            past = [f"x{j}[t-{lag}]" for j in range(3) for lag in (1, 2)]
            means = [
                " + ".join(f"{rng.uniform(-0.7, 0.7):.3f}*{term}" for term in rng.choice(terms, 3))
                for terms in (now, now + past[::2], now + past)
            ]
            first = [{"mean": means[0], "sd": 2}, {"mean": means[1]}]
            variables[f"x{i}"] = Variable(first=first, mean=means[2], sd=rng.uniform(0.3, 1))
        switch = Switch(states={"on": {"c": rng.normal()}, "off": {}}, value=str(rng.choice(["on", "off"])))
        return Network(name, constants={"c": 0.3}, switches={"s": switch}, variables=variables)

    return Metamodel(
        [model("a"), model("b")],
        time=Clock(start=0.1, step=0.1, count=4),
        references={"r": Variable(mean="a.x1 + a.k", sd=0)},
        couplers=[
            Set("a.u", values=Dataset(rng.normal(size=2), times=[0.1, 0.4], sd=[0.1, 0.5])),
            Drive("b.x0", "own/2 + ref.r"),
            Agree("a.x2", "b.x2", "b.x1", sd=0.5, timescale=0.2),
            Agree("a.k", "b.k", sd=1),
        ],
        evidence=[
            Evidence("b.x2", values=Dataset(rng.normal(size=3), times=[0.2, 0.2, 0.325], sd=[0.2, np.nan, 1]), sd=0.7),
            Evidence("a.k", values=[0.5, 0.7], sd=2),
            Evidence("a.x0", values={0.4: 1}, sd=0),
        ],
    )


@pytest.mark.parametrize("seed", range(8))
def test_exports_and_round_trips_keep_the_posterior(seed):
    original = random_metamodel(seed)
    names, nodes = [series.name for series in original.graph.shown], keys(original)
    mean, covariance = moments(original, names)

    def check(found, order=None):
        index = [list(order).index(node) for node in nodes] if order else range(len(nodes))
        assert_allclose(found[0][index], mean, atol=1e-8)
        assert_allclose(found[1][np.ix_(index, index)], covariance, atol=1e-8)

    unrolled, network = original.to_networkx(unrolled=True), original.to_pgmpy()
    assert nx.is_directed_acyclic_graph(unrolled) and network.check_model()
    check(dense(unrolled), unrolled)
    check(moments(imported(original.to_networkx()), map(in_copy, names)))
    check(moments(imported(unrolled), map(in_copy, nodes)))
    check(moments(imported(network, from_pgmpy), map(in_copy, nodes)))

    order, means, theirs = network.predict_probability(pd.DataFrame([network.graph["observed"]]))
    index = [order.index(node_name(node)) for node in nodes]
    assert_allclose(means[0, index], mean, atol=1e-5)
    assert_allclose(theirs[np.ix_(index, index)], covariance, atol=1e-5)


@pytest.mark.parametrize("seed", range(8))
def test_a_pgmpy_network_keeps_its_joint_gaussian(seed):
    network = LinearGaussianBayesianNetwork.get_random(n_nodes=7, edge_prob=0.4, seed=seed)
    mean, covariance = moments(Metamodel([from_pgmpy(network, "n")]), (f"n.{n}" for n in nx.topological_sort(network)))
    theirs = network.to_joint_gaussian()
    assert_allclose(mean, theirs[0], atol=1e-7)
    assert_allclose(covariance, theirs[1], atol=1e-7)


def test_an_sd_is_never_taken_for_a_variance():
    pair = Metamodel([PAIR])
    network = pair.to_pgmpy()
    assert network.to_joint_gaussian()[1][1, 1] == 13
    assert network.simulate(4000, seed=0)["a.y"].var() == pytest.approx(13, rel=0.1)
    assert dense(pair.to_networkx(unrolled=True))[1][1, 1] == 13
    copies = [from_pgmpy(network, "a"), *(from_networkx(pair.to_networkx(unrolled=one), "a") for one in (False, True))]
    assert [Metamodel([copy]).infer().sd("a.y") ** 2 for copy in copies] == pytest.approx([13] * 3)


def test_pgmpy_rounds_its_answers_but_the_export_is_exact():
    network = Metamodel([Network("a", variables={"x": Variable(mean=9.32e-9, sd=1e-10)})]).to_pgmpy()
    assert network.to_joint_gaussian()[1][0, 0] == 0
    assert Metamodel([from_pgmpy(network, "a")]).infer().sd("a.x") == pytest.approx(1e-10, abs=0)


def test_attributes_of_the_variables():
    fields = {"unit": "mM", "doc": "calcium", "lower": 0, "role": "parameter", "molar_mass": 40}
    variables = {
        "Ca²⁺ (in)": Variable(first={"mean": 1, "sd": 2}, mean="k*`Ca²⁺ (in)`[t-1] + 3", sd=0.5, **fields),
        "lambda": Variable(first={"mean": 0}, mean="`Ca²⁺ (in)` - `Ca²⁺ (in)`[t-1]", sd=0),
    }
    network = Network("a", time=Clock(count=5, unit="s"), constants={"k": 0.9}, variables=variables)
    graph = Metamodel([network]).to_networkx()
    numbers = {"intercept": 3, "sd": 0.5, "first": [{"intercept": 1, "sd": 2}], "static": False}
    assert graph.nodes["a.Ca²⁺ (in)"] == {"kind": "variable", "model": "a", "calibrated": False, **fields, **numbers}
    edge = graph.edges["a.Ca²⁺ (in)", "a.lambda"]
    assert (edge["lags"], edge["coefficients"], edge["origin"]) == ((0, 1), {0: 1, 1: -1}, "model")
    assert nx.utils.graphs_equal(Metamodel([from_networkx(graph, "a")]).to_networkx(), graph)


def test_a_graph_written_by_hand_with_lags():
    graph = nx.MultiDiGraph(clock={"count": 3})
    graph.add_node("x", sd=0, first={"intercept": 8})
    graph.add_node("y", sd=0, first=[{}])
    graph.add_edges_from([("x", "x", {"weight": 0.5, "lag": 1}), ("x", "y", {"weight": 1})])
    graph.add_edge("x", "y", weight=10, lag=1)
    posterior = Metamodel([from_networkx(graph, "a")]).infer()
    assert_allclose([posterior.mean("a.x"), posterior.mean("a.y")], [[8, 4, 2], [8, 84, 42]])


def test_observations_are_not_lost_in_silence():
    observed = Metamodel([PAIR]).observe("a.y", 2, sd=1)
    assert observed.to_pgmpy().graph["observed"] == {"ref.evidence.0": 2}
    for convert, graph in ((from_pgmpy, observed.to_pgmpy()), (from_networkx, observed.to_networkx())):
        with pytest.warns(EvidenceWarning, match="evidence_from"):
            convert(graph, "a")


def test_an_inferred_switch_survives_only_in_the_graph_of_variables():
    switch = Switch(states={"no": {}, "yes": {"k": 5}}, prior={"no": 0.8, "yes": 0.2})
    model = Network("a", constants={"k": 1}, switches={"ill": switch}, variables={"x": Variable(mean="k", sd="k")})
    mixed = Metamodel([model]).observe("a.x", 3, sd="a.k")
    with pytest.raises(InputError, match=r"a\.ill is not fixed.*given\(\{'a.ill': 'no'\}\)"):
        mixed.to_pgmpy()
    assert mixed.given({"a.ill": "yes"}).to_pgmpy().get_cpds("a.x").std == 5
    copy = imported(mixed.to_networkx()).infer()
    assert copy.probabilities("copy.a_ill") == pytest.approx(mixed.infer().probabilities("a.ill"))


def test_a_flat_prior_goes_to_networkx_but_not_to_pgmpy():
    flat = Metamodel(
        [PAIR, Network("b", variables={"u": Variable(role="input")})], couplers=[Agree("a.y", "b.u", sd=1)]
    )
    with pytest.raises(InputError, match=r"b\.u has no prior.*wide sd"):
        flat.to_pgmpy()
    assert flat.to_networkx(unrolled=True).nodes["b.u", None]["sd"] == math.inf
    assert from_networkx(flat.to_networkx(), "b", warn=False).variables["u"].mean is None


def test_a_nonlinear_conditional_keeps_its_edges_and_formula():
    curved = Metamodel([Network("a", variables={"x": Variable(mean=1, sd=1), "y": Variable(mean="x^2", sd=1)})])
    assert curved.to_networkx().edges["a.x", "a.y"]["coefficients"] == {0: None}
    assert str(from_networkx(curved.to_networkx(), "a").variables["y"].mean) == "x^2"
    with pytest.raises(InputError, match="not linear"):
        curved.to_pgmpy()


def test_several_clocks_need_the_unrolled_graph():
    slow = Network("a", time=Clock(count=2, step=2), variables={"x": Variable(mean="time", sd=1)})
    fast = Network("b", time=Clock(count=3), variables={"x": Variable(role="input")})
    joint = Metamodel([slow, fast], couplers=[Drive("b.x", "a.x", sd=0)])
    parents = joint.to_networkx(unrolled=True).pred
    assert {node: edge["weight"] for node, edge in parents["b.x", 1].items()} == {("a.x", 0): 0.5, ("a.x", 2): 0.5}
    assert list(parents["b.x", 2]) == [("a.x", 2)]
    with pytest.raises(InputError, match="unrolled"):
        from_networkx(joint.to_networkx(), "c")


def test_what_cannot_be_unrolled_is_refused():
    loop = Network("a", variables={"x": Variable(mean="y", sd=1), "y": Variable(mean="x", sd=1)})
    with pytest.raises(InputError, match=r"a\.x → a\.y → a\.x"):
        Metamodel([loop]).to_pgmpy()
    with pytest.raises(InputError, match="Shorten the clock"):
        Metamodel([PAIR], time=Clock(count=600_000)).to_networkx(unrolled=True)
    twins = {"x": Variable(mean=0, sd=1), "x@0": Variable(mean=0, sd=1, static=True)}
    with pytest.raises(InputError, match=r"a\.x@0 would be ambiguous"):
        Metamodel([Network("a", variables=twins)], time=Clock(count=1)).to_pgmpy()


@pytest.mark.parametrize(
    ("node", "edge", "message"),
    [
        ({}, {"weight": 1}, "a.nodes.y: 'sd' is missing"),
        ({"sd": -1}, {"weight": 1}, "a.nodes.y.sd: an sd cannot be negative"),
        ({"sd": 1}, {}, "a.edges.x -> y: 'weight' is missing"),
        ({"sd": 1}, {"weight": math.nan}, "a.nodes.y: nan is not a finite"),
        ({"sd": 1}, {"weight": 1, "lag": -1}, "whole number, 0 or more"),
        ({"sd": 1}, {"weight": 1, "lag": 2}, "lag of 2.*'first'"),
        ({"sd": 1, "first": 3}, {"weight": 1, "lag": 1}, "a.nodes.y.first: expected"),
        ({"sd": 1, "role": "boss"}, {"weight": 1}, "a.nodes.y.role"),
    ],
)
def test_a_bad_graph_names_the_place(node, edge, message):
    graph = nx.DiGraph([("x", "y", edge)])
    graph.add_nodes_from([("x", {"sd": 1}), ("y", node)])
    with pytest.raises(InputError, match=message):
        from_networkx(graph, "a")


def test_other_things_are_refused_by_name():
    with pytest.raises(InputError, match="got a Graph"):
        from_networkx(nx.Graph(), "a")
    with pytest.raises(InputError, match="no nodes"):
        from_networkx(nx.DiGraph(), "a")
    twins = nx.DiGraph()
    twins.add_nodes_from(["b.x", "b_x"], sd=1)
    with pytest.raises(InputError, match="also called b_x"):
        from_networkx(twins, "a")
    with pytest.raises(InputError, match="a DiscreteBayesianNetwork cannot"):
        from_pgmpy(DiscreteBayesianNetwork([("x", "y")]), "a")
    network = LinearGaussianBayesianNetwork([("x", "y")])
    with pytest.raises(InputError, match="x has no CPD"):
        from_pgmpy(network, "a")
    network.add_cpds(LinearGaussianCPD("x", [0], 1), LinearGaussianCPD("y", [0], 1))
    with pytest.raises(InputError, match="CPD of y does not match"):
        from_pgmpy(network, "a")


def test_gsis_survives_a_round_trip(shared):
    gsis = Metamodel.read(shared / "models" / "gsis.yaml")
    before, after = gsis.infer(), imported(gsis.to_networkx()).infer()
    for series in gsis.graph.shown:
        sd = before.sd(series.name)
        assert_allclose((after.mean(in_copy(series.name)) - before.mean(series.name)) / sd, 0, atol=1e-6)
        assert_allclose(after.sd(in_copy(series.name)), sd, rtol=1e-6)
    assert after.log_evidence == pytest.approx(before.log_evidence)
    network = gsis.to_pgmpy()
    assert len(network.cpds) == len(network) == gsis.graph.size + len(network.graph["observed"])
