import numpy as np
import pytest
from scipy import stats

from couplers import Drive, Pool
from metamodel import Clock, InputError, LogNormal, LogUniform, Metamodel, Network, Normal, Uniform, Variable
from metamodel.networks import Fitted


def model(name, *normal, **fields):
    own = dict(zip(("mean", "sd"), normal, strict=False))
    variables = {"k": Variable(static=True, role="parameter", **own, **fields), "y": Variable(mean="k", sd=0)}
    return Network(name, variables=variables)


def test_a_shared_prior_counts_once_and_each_data_set_once():
    joint = Metamodel([model(name, 1, 2) for name in "abc"], couplers=[Pool("a.k", "b.k", "c.k")])
    posterior = joint.observe("a.y", 2, sd=1).observe("c.y", 3, sd=2).infer()
    whole = Metamodel([model("a", 1, 2)]).observe("a.y", 2, sd=1).observe("a.y", 3, sd=2).infer()
    assert posterior.engine == "exact"
    for name in ("a.k", "b.k", "c.k"):
        assert (posterior.mean(name), posterior.sd(name)) == pytest.approx((whole.mean("a.k"), whole.sd("a.k")))
    assert posterior.log_evidence == pytest.approx(whole.log_evidence)
    assert not posterior.parameters().cut_off.any()
    assert "conflict" not in set(posterior.conflicts().verdict)


@pytest.mark.parametrize("weights", [(0.5, 0.5), (3, 1), (1, 0), (0, 1)])
def test_normal_priors_pool_by_weighted_precision_in_any_unit(weights, tmp_path):
    models = [model("a", 1, 2, unit="mM"), model("b", 3000, 500, unit="uM")]
    Metamodel(models, couplers=[Pool("a.k", "b.k", weights=weights)]).write(tmp_path / "m.yaml")
    posterior = Metamodel.read(tmp_path / "m.yaml").infer()
    precisions = np.divide(weights, sum(weights)) / [4, 0.25]
    expected = np.array([precisions @ [1, 3] / precisions.sum(), precisions.sum() ** -0.5])
    assert (posterior.mean("a.k"), posterior.sd("a.k")) == pytest.approx(expected)
    assert (posterior.mean("b.k"), posterior.sd("b.k")) == pytest.approx(1000 * expected)


def test_a_pooled_prior_follows_constants():
    varying = Network("b", constants={"m": 0}, variables={"k": Variable(mean="m", sd=1)})
    joint = Metamodel([model("a", 0, 1), varying], couplers=[Pool("a.k", "b.k")])
    assert joint.with_constants({"b.m": 3}).infer().mean("a.k") == pytest.approx(1.5)


def test_priors_that_contradict_each_other_are_a_conflict():
    table = Metamodel([model("a", 0, 1), model("b", 7, 2)], couplers=[Pool("a.k", "b.k")]).infer().conflicts()
    assert (table.source[0], table.verdict[0]) == ("prior of b.k against a.k", "conflict")
    assert table.p_alone[0] == pytest.approx(2 * stats.norm.sf(7 / 5**0.5))


def test_data_that_contradict_each_other_are_a_conflict_of_the_pool():
    joint = Metamodel([model("a", 0, 9), model("b", 0, 9)], couplers=[Pool("a.k", "b.k")])
    verdicts = (
        joint.observe("a.y", -3, sd=0.5).observe("b.y", 3, sd=0.5).infer().conflicts().set_index("source").verdict
    )
    assert (verdicts["pool of a.k, b.k"], verdicts["prior of the pool of a.k, b.k"]) == ("conflict", "consistent")


GRID = np.linspace(1e-4, 30, 300_000)


def matches(posterior, name, density):
    mean = np.average(GRID, weights=density)
    sd = np.average((GRID - mean) ** 2, weights=density) ** 0.5
    assert not posterior.failure
    assert (posterior.mean(name), posterior.sd(name)) == pytest.approx((mean, sd), abs=0.07 * sd)


@pytest.mark.parametrize(
    ("one", "other", "weights"),
    [
        (LogNormal(2, 0.2), LogUniform(100, 10_000), (0.5, 0.5)),
        (Normal(2, 1), Uniform(1500, 6000), (0.8, 0.2)),
        (Uniform(0, 1), LogNormal(2000, 0.5), (0, 1)),
    ],
)
def test_any_priors_pool_with_the_right_evidence(one, other, weights):
    models = [model("a", prior=one, unit="mM"), model("b", prior=other, unit="uM")]
    posterior = Metamodel(models, couplers=[Pool("a.k", "b.k", weights=weights)]).observe("a.y", 3, sd=1).infer()
    prior = np.exp(one.log_density(GRID)) ** weights[0] * np.exp(other.log_density(1000 * GRID)) ** weights[1]
    likelihood = stats.norm.pdf(3, GRID)
    matches(posterior, "a.k", prior * likelihood)
    assert posterior.mean("b.k") == pytest.approx(1000 * posterior.mean("a.k"))
    assert posterior.log_evidence == pytest.approx(np.log(np.average(likelihood, weights=prior)), abs=0.05)


def test_calibrated_models_keep_their_data_and_share_their_prior():
    prior = LogNormal(1, 0.4)
    variables = {"k": Variable(prior=prior, role="parameter", calibrated=True)}
    models = [Fitted(n, variables=variables, terms={"data": f"-(k - {y})^2/2"}) for n, y in (("a", 3), ("b", 4))]
    posterior = Metamodel(models, couplers=[Pool("a.k", "b.k")]).infer()
    matches(posterior, "b.k", np.exp(prior.log_density(GRID)) * stats.norm.pdf(3, GRID) * stats.norm.pdf(4, GRID))


@pytest.mark.parametrize(
    ("couplers", "message"),
    [
        ([Pool("a.k", "b.y")], r"couplers\.0\.variables\.1: b\.y has slices"),
        ([Pool("a.k", "c.derived")], r"derived from c\.fit.*agree"),
        ([Pool("a.k", "c.fit")], "holds its data"),
        ([Pool("a.k", "c.fixed")], "no prior to pool"),
        ([Pool("a.k", "c.mass")], r"joins c\.mass \(g\) with a\.k"),
        ([Pool("a.k", "a.k")], "listed twice"),
        ([Pool("a.k", "b.k")], "no value in common"),
        ([Pool("a.k", "b.k", weights=(1, 1, 1))], r"couplers\.0\.weights: expected 2 weights"),
        ([Pool("a.k", "b.k", weights=(0, 0))], "not all 0"),
        ([Drive("a.k", "c.fit"), Pool("a.k", "b.k", weights=(1, 0))], r"already given its values by couplers\.0"),
    ],
)
def test_a_bad_pool_names_the_fix(couplers, message):
    fields = {"fit": {"calibrated": True}, "derived": {"mean": "fit"}, "fixed": {"sd": 0}, "mass": {"unit": "g"}}
    odd = Network("c", variables={n: Variable(**{"mean": 0, "sd": 1, "static": True} | f) for n, f in fields.items()})
    models = [model("a", prior=Uniform(0, 1)), model("b", prior=Uniform(2, 3)), odd]
    with pytest.raises(InputError, match=message):
        Metamodel(models, time=Clock(count=2), couplers=couplers)
