import numpy as np
import pytest
from random_graphs import RandomMetamodel

ROUNDING = 1e-9  # in molar: what is left of an sd of 0 after priors of 1e6


def chosen(case, nodes):
    """The user's variables among the nodes: their indices, their labels and their numbers per molar."""
    kept = [index for index, (name, _) in enumerate(nodes) if name in case.scale]
    labels = [(nodes[index][0], 1 + nodes[index][1] / 2) for index in kept]
    return kept, labels, np.array([case.scale[name] for name, _ in labels])


@pytest.mark.parametrize("seed", range(80))
def test_random_graphs_match_dense_arbitrary_precision(seed):
    case = RandomMetamodel(seed)
    nodes, mean, covariance, log_evidence = case.dense()
    kept, labels, scale = chosen(case, nodes)
    mean, covariance = mean[kept], covariance[np.ix_(kept, kept)]
    sd = np.sqrt(np.diag(covariance))
    allowed = 1e-6 * sd + ROUNDING * (sd < 1e-20)

    posterior = case.metamodel.infer()
    assert all(check.passed for check in posterior.diagnostics)
    found_mean, found_sd = np.array([(posterior.mean(*label), posterior.sd(*label)) for label in labels]).T / scale
    assert (abs(found_mean - mean) <= allowed + 1e-12 * abs(mean)).all()
    assert (abs(found_sd - sd) <= allowed).all()
    found = posterior.joint(*labels).covariance.to_numpy() / np.outer(scale, scale)
    assert (abs(found - covariance) <= np.outer(allowed, sd + allowed) + np.outer(sd + allowed, allowed)).all()
    assert posterior.log_evidence == pytest.approx(log_evidence, rel=1e-7, abs=1e-6)


@pytest.mark.parametrize("seed", range(100, 130))
def test_other_units_change_only_the_jacobian(seed):
    cases = [RandomMetamodel(seed, unit_seed) for unit_seed in (1, 2)]
    one, other = (case.metamodel.infer() for case in cases)
    for name in cases[0].scale:
        first, second = cases[0].scale[name], cases[1].scale[name]
        allowed = 1e-6 * one.sd(name) / first + ROUNDING * (one.sd(name) / first < ROUNDING)
        assert np.all(abs(one.mean(name) / first - other.mean(name) / second) <= allowed)
        assert np.all(abs(one.sd(name) / first - other.sd(name) / second) <= allowed)
    assert one.log_evidence + cases[0].jacobian == pytest.approx(other.log_evidence + cases[1].jacobian, rel=1e-7)
    verdicts = [
        posterior.conflicts().set_index(["source", "freedom"]).p_alone.sort_index() for posterior in (one, other)
    ]
    assert verdicts[0].index.equals(verdicts[1].index)
    assert sorted(verdicts[0].dropna()) == pytest.approx(sorted(verdicts[1].dropna()), abs=1e-4)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("batch", [10, 4000], ids=["by the whole graph", "by the joint"])
def test_draws_have_the_posterior_moments(seed, batch):
    case = RandomMetamodel(seed)
    nodes, mean, covariance, _ = case.dense()
    kept, labels, scale = chosen(case, nodes)
    posterior, sd = case.metamodel.infer(), np.sqrt(np.diag(covariance))[kept]
    columns = np.array([posterior.graph.node(*label) for label in labels])
    rng = np.random.default_rng(seed)
    draws = np.concatenate([posterior.solution.draws(columns, batch, rng)[1] for _ in range(4000 // batch)])
    free = sd > 1e-20
    standard = ((draws / scale - mean[kept]) / sd)[:, free]
    correlation = (covariance[np.ix_(kept, kept)] / np.outer(sd, sd))[np.ix_(free, free)]
    assert abs(standard.mean(axis=0)).max() < 4.5 / np.sqrt(4000)
    assert abs(standard.T @ standard / 4000 - correlation).max() < 4.5 * np.sqrt(2 / 4000)
    assert (abs(draws / scale - mean[kept])[:, ~free] < 10 * ROUNDING).all()
