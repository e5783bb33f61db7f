"""A chain of 100 models over 1,000 slices against the smoother of statsmodels on a tenth of them, on one core.

With a folder as its argument, it times the analyses and saves the results there, in place of timing the peer.
"""

from timing import best

# isort: split
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
from exact import ACCURACY, peak_megabytes
from kalman import MARGINALS, StateSpace, smooth_privately

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from wide_chains import AGREED_SD, chain

MODELS, SLICES = 100, 1000


def timed(task, function):
    start = time.process_time()
    result = function()
    seconds = time.process_time() - start
    print(f"| {task} | {seconds:,.1f} s | {peak_megabytes():,.0f} MB |", flush=True)
    return result, seconds


def state_space(metamodel):
    """An agreement of two is an observation that their difference is 0."""
    space = StateSpace(metamodel.replace(couplers=()))
    members = np.eye(len(space.names))[[space.names.index(f"m{index}.x1") for index in range(MODELS)]]
    variances = np.r_[space.matrices["obs_cov"].diagonal(), np.full(MODELS - 1, 2 * AGREED_SD**2)]
    space.matrices |= {
        "design": np.r_[space.matrices["design"], np.diff(members, axis=0)],
        "obs_cov": np.diag(variances),
    }
    space.data = np.c_[space.data, np.zeros((space.slices, MODELS - 1))]
    return space


def peer(slices):
    """Seconds for its compiled passes, in the setting that is fastest on a few slices."""
    trials = dict(state_space(chain(MODELS, 4)).smoothers(MARGINALS))
    times = best(*(partial(smooth_privately, trial) for trial in trials.values()), rounds=1, calls=1)
    setting, space = list(trials)[np.argmin(times)], state_space(metamodel := chain(MODELS, slices))
    del trials
    smoother = dict(space.smoothers(MARGINALS))[setting]
    (means, variances), seconds = timed(f"statsmodels, {setting}, {slices} slices", partial(smooth_privately, smoother))
    posterior = timed(f"`infer`, {slices} slices", metamodel.infer)[0]
    mean, sd = (np.array([own(name) for name in space.names]) for own in (posterior.mean, posterior.sd))
    error = max((abs(means - mean) / sd).max(), abs(np.sqrt(variances) / sd - 1).max())
    assert error < ACCURACY
    print(f"\nThey differ by {error:.1g} sd.")
    return seconds


if __name__ == "__main__":
    chain(2, 5).infer()
    print("| task | processor time | peak memory so far |\n|---|---|---|")
    saving = len(sys.argv) > 1
    metamodel = chain(MODELS, SLICES, parameter=saving, biased=50 if saving else None)
    posterior, ours = timed(f"`infer`, {SLICES:,} slices", metamodel.infer)
    if saving:
        timed("`log_evidence`", lambda: posterior.log_evidence)
        timed("the models alone", lambda: (posterior.before, posterior.same_inputs))
        for analysis in ("backpropagate", "conflicts", "diagnose", "draw"):
            timed(f"`{analysis}`", getattr(posterior, analysis))
        timed("`save`, after those", partial(posterior.save, sys.argv[1]))
    else:
        del posterior
        print(f"For all the slices, the peer would take {10 * peer(SLICES // 10) / ours:.0f} times as long.")
