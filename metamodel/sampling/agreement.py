"""Whether independent runs agree."""

from collections.abc import Sequence

import numpy as np

from metamodel.diagnostics import Diagnostic
from metamodel.priors.base import Floats

MORE = "Allow more rounds, try another sampler, or fix parameters that the data cannot tell apart."


def convergence(draws: Floats) -> tuple[Floats, Floats]:
    """The R-hat and the effective number of draws of each quantity, given draws by run, draw and quantity.

    Both are on ranks, as in Vehtari et al., Bayesian Analysis 16:667. A quantity that is constant has 1 and all draws.
    """
    from arviz_stats.base import array_stats

    varies = np.ptp(draws, axis=(0, 1)) > 0
    rhat, effective = np.ones(len(varies)), np.full(len(varies), float(draws[..., 0].size))
    with np.errstate(all="ignore"):
        if varies.any():
            rhat[varies] = array_stats.rhat(draws[..., varies], chain_axis=0, draw_axis=1)
            effective[varies] = array_stats.ess(draws[..., varies], chain_axis=0, draw_axis=1)
    return np.nan_to_num(rhat, nan=np.inf, posinf=np.inf), np.nan_to_num(effective, nan=1.0)


def widths_agree(draws: Floats) -> bool:
    """Whether the runs give each sd to 4%. A thin tail that some have missed shows here, and not in ranks.

    It is no diagnostic, since a posterior need not have an sd.
    """
    sds = draws.std(axis=1)
    return bool((sds.std(axis=0, ddof=1) <= 0.04 * np.sqrt(len(sds)) * sds.mean(axis=0)).all())


def pooled_evidence(each: Floats) -> tuple[float, float]:
    """The log of the runs' mean evidence, which unlike the mean of the logs is unbiased, and its standard error."""
    return float(np.logaddexp.reduce(each) - np.log(len(each))), float(each.std(ddof=1) / np.sqrt(len(each)))


def agreement(
    names: Sequence[str],
    rhat: Floats,
    effective: Floats,
    evidence: Floats | None,
    fewest_draws: int = 100,
    advice: str = MORE,
) -> list[Diagnostic]:
    """The checks, given what `convergence` finds for the named quantities, and each run's log evidence."""
    worst, fewest = int(rhat.argmax()), int(effective.argmin())
    checks = [
        Diagnostic(
            "R-hat",
            float(rhat[worst]),
            1.01,
            f"Independent runs must agree; they do so least on {names[worst]}. {advice}",
        ),
        Diagnostic(
            "Monte Carlo error",
            float(effective[fewest] ** -0.5),
            fewest_draws**-0.5,
            f"The error of a mean, in posterior sds. It is largest for {names[fewest]}. {advice}",
        ),
    ]
    if evidence is not None:
        meaning = f"The standard error of the log evidence, from the spread of independent runs. {advice}"
        checks.append(Diagnostic("error of the log evidence", pooled_evidence(evidence)[1], 0.2, meaning))
    return checks
