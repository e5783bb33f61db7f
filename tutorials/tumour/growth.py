"""A tumour that grows by chance, and that a drug kills."""

import numpy as np


def grow(times, rng, exposure, growth, kill, IC50):
    """The volume in mm3 on each day, from 100, under a mean `exposure` in the unit of `IC50`."""
    rate, steps = growth - kill * exposure / (IC50 + exposure), np.diff(times, prepend=0)
    return 100 * np.exp(np.cumsum(rng.normal(rate * steps, 0.02 * np.sqrt(steps))))
