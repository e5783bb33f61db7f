"""What informed each parameter, and what rests on each coupler's width: closed forms and refits."""

import numpy as np
import pytest
from curved_models import curved
from planted_chains import JOINT, WIDTH, planted
from random_graphs import RandomMetamodel
from scipy import integrate, stats

from couplers import Agree, Drive
from metamodel import InputError, LogNormal, Metamodel, Network, Normal, Variable
from metamodel.conflicts.verdicts import tests_of as run
from metamodel.diagnosis import variants
from metamodel.diagnosis.layout import Layout
from metamodel.diagnosis.retests import Retests


def estimate(name, mean=0, sd=1, role="parameter", **options):
    return Network(name, variables={"k": Variable(mean=mean, sd=sd, role=role)}, **options)


def pair(sd=1.0, gap=3, **options):
    return Metamodel([estimate("a"), estimate("b", gap)], couplers=[Agree("a.k", "b.k", sd=sd, name="same", **options)])


def change(before, after):
    """The bits, by integration, with the shift and the narrowing."""
    p, q = stats.norm(*after), stats.norm(*before)
    nats = integrate.quad(lambda x: p.pdf(x) * (p.logpdf(x) - q.logpdf(x)), *p.interval(1 - 1e-12))[0]
    return pytest.approx([nats / np.log(2), (after[0] - before[0]) / before[1], 1 - after[1] / before[1]], rel=1e-6)


def learned(posterior, **options):
    return posterior.information(**options).set_index(["parameter", "source"])[["bits", "shift", "narrowing"]]


def test_one_estimate_informs_the_other():
    table = learned(pair().infer())
    assert set(table.index) == {("a.k", "b"), ("b.k", "a"), ("a.k", "all the rest"), ("b.k", "all the rest")}
    assert table.loc["a.k", "b"].tolist() == change((0, 1), (0.75, 0.75**0.5))
    assert table.loc["a.k", "all the rest"].tolist() == change((0, 1), (0.75, 0.75**0.5))


def test_leaving_out_is_a_refit():
    joint = planted(0, leak={"b": 2})
    posterior, name = joint.infer(), "b.leak"
    first_two = Metamodel(list(JOINT.models.values())[:2], time=JOINT.time, couplers=JOINT.couplers[:1])
    refits = {
        "data on a": joint.replace(evidence=joint.evidence[1:]),
        "c": first_two.replace(evidence=joint.evidence[:2]),
        "all the rest": JOINT,
    }
    for source, refit in refits.items():
        before, after = ((one.mean(name), one.sd(name)) for one in (refit.infer(), posterior))
        assert learned(posterior).loc[name, source].tolist() == change(before, after)


def test_a_drive_alone_informs_only_downstream():
    joint = Metamodel([estimate("a"), estimate("b")], couplers=[Drive("b.k", "a.k", sd=1)])
    table = learned(joint.infer())
    assert table.bits.to_dict() == {("a.k", "all the rest"): 0, ("b.k", "all the rest"): 0, ("b.k", "a"): np.inf}


def test_nothing_flows_back_through_a_cut():
    table = learned(pair(trust=0).infer())
    assert ("a.k", "b") not in table.index
    assert table.bits["a.k", "all the rest"] == 0
    assert table.bits["b.k", "a"] > 0.3


def test_a_nonlinear_metamodel_is_close_to_a_refit():
    joint = curved(0, width=0.3)
    posterior, refit = joint.infer(), joint.replace(evidence=joint.evidence[:1]).infer()
    found = learned(posterior).loc["pool.k", "evidence on response.y"]
    assert found.narrowing == pytest.approx(1 - posterior.sd("pool.k") / refit.sd("pool.k"), abs=0.06)
    assert found["shift"] == pytest.approx(
        (posterior.mean("pool.k") - refit.mean("pool.k")) / refit.sd("pool.k"), abs=0.15
    )


@pytest.mark.parametrize("sources", [1, 2])
def test_the_total_of_a_skewed_parameter_is_that_of_the_posterior(sources):
    variables = {"k": Variable(prior=LogNormal(1, 2), role="parameter"), "y": Variable(mean="k^3/(1 + k^3)", sd=0)}
    joint = Metamodel([Network("a", variables=variables)])
    for name in ("one", "two")[:sources]:
        joint = joint.observe("a.y", 1, sd=0.1 * sources**0.5, name=name)
    scores = np.linspace(-6, 6, 4001)
    weights = stats.norm.pdf(scores) * stats.norm.pdf(1 / (1 + np.exp(-6 * scores)), 1, 0.1)
    mean, sd = np.average(scores, weights=weights), np.cov(scores, aweights=weights) ** 0.5
    table = joint.infer().information().set_index("source")
    assert table.loc["all the rest", ["shift", "narrowing"]].tolist() == pytest.approx([mean, 1 - sd], abs=0.06)
    assert (table.bits["one"] == table.bits["all the rest"]) == (sources == 1) == (table.note["one"] == "")


def test_an_sd_that_is_estimated_learns_although_it_has_no_slope():
    values = {0: np.random.default_rng(0).normal(size=50).tolist()}
    level = Network("a", variables={"x": Variable(mean=0, sd=0)})
    joint = Metamodel([level], time={"count": 1}).observe("a.x", values, sd=LogNormal(1, 1))
    assert joint.infer().information().narrowing[0] == pytest.approx(1 - 101**-0.5, abs=0.02)


def test_a_width_changed_is_a_refit():
    joint = planted(0, leak={"b": 2})
    posterior = joint.infer()
    table = posterior.sensitivity("c.x", factors=[4], couplers="drive of c.u").set_index("quantity")
    refit = joint.replace(couplers=[joint.couplers[0], Drive("c.u", "b.x", sd=4 * WIDTH)]).infer()
    assert {"c.x", "c.leak", "b.leak"} <= set(table.index)
    for name, row in table.iterrows():
        at = (name, row.time if name == "c.x" else None)
        assert row["shift"] == pytest.approx((refit.mean(*at) - posterior.mean(*at)) / posterior.sd(*at))
        assert row.sd_ratio == pytest.approx(refit.sd(*at) / posterior.sd(*at))
    moved = (
        abs(refit.mean("c.x") - posterior.mean("c.x")) + abs(refit.sd("c.x") - posterior.sd("c.x"))
    ) / posterior.sd("c.x")
    assert table.change["c.x"] == pytest.approx(moved.max())


@pytest.mark.parametrize(("gap", "factor", "verdict"), [(6, 2, "consistent"), (4, 0.5, "conflict")])
def test_a_verdict_that_rests_on_a_width(gap, factor, verdict):
    posterior = pair(1.2, gap).infer()
    rows = posterior.sensitivity().query("kind == 'verdict'")
    assert set(zip(rows.factor, rows.verdict, strict=True)) == {(factor, verdict)}
    assert rows.p_alone.tolist() == pytest.approx([2 * stats.norm.sf(gap / np.sqrt(2 + 2 * (1.2 * factor) ** 2))] * 3)


def test_the_verdict_on_a_driver_rests_on_the_drives_width():
    def driven(sd):
        return Metamodel([estimate("a", 7), estimate("b", role="output")], couplers=[Drive("b.k", "a.k", sd=sd)])

    [row] = driven(2).infer().sensitivity().query("kind == 'verdict'").itertuples()
    assert (row.factor, row.verdict) == (2, "consistent")
    assert row.p_alone == pytest.approx(driven(4).infer().conflicts().p_alone.min())


def test_the_prior_of_a_learned_weight_is_no_width():
    def weighted(sd):
        drive = Drive("b.k", "w*a.k", sd=sd, parameters={"w": Normal(1, 0.5)}, name="d")
        return Metamodel([estimate("a", 2, 0.01), estimate("b", role="input")], couplers=[drive]).observe(
            "b.k", 3, sd=0
        )

    row = weighted(1).infer().sensitivity(factors=[2]).set_index("quantity").loc["ref.d.w"]
    assert row.sd_ratio == pytest.approx(((4 + 4) / (4 + 1)) ** 0.5, rel=1e-3)


@pytest.mark.parametrize("seed", range(10))
def test_a_verdict_that_is_not_doubtful_stays(seed):
    tests = run(RandomMetamodel(seed).metamodel.infer(), 0.05)
    layout = Layout(tests.graph, tests.scenario)
    retests, every = Retests(tests, layout), [group for group in tests.ranked if tests.outcomes[group].freedom]
    for part in (part for part in layout.factors if part.kind == "coupler"):
        for scale in (0.8, 1.25):
            sds = np.where(layout.mask(layout.factors[part]), scale, 1) * layout.whole.sds
            assert {group for group, *_ in retests.changed(part, sds, every)} <= set(retests.doubtful(scale))


def test_what_does_not_fit_is_listed_and_can_be_asked_for(monkeypatch):
    monkeypatch.setattr(variants, "WORK", 0)
    monkeypatch.setattr(variants, "FEWEST", 1)
    posterior = planted(0).infer()
    assert "data on c" in set(posterior.information().query("note != ''").source)
    assert ("c.leak", "data on c") in learned(posterior, sources="data on c").index
    assert posterior.sensitivity().note.str.startswith("Not examined").sum() == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda posterior: posterior.information("c"), "unknown model or data set 'c'"),
        (lambda posterior: posterior.sensitivity("a.kk"), "Did you mean 'a.k'"),
        (lambda posterior: posterior.sensitivity(couplers="sane"), "Did you mean 'same'"),
        (lambda posterior: posterior.sensitivity(factors=[0]), "numbers above 0"),
        (lambda posterior: posterior.sensitivity(factors="2"), "numbers above 0"),
    ],
)
def test_bad_requests(call, message):
    with pytest.raises(InputError, match=message):
        call(pair().infer())
