"""The arrays that the sampler works on.

Every parameter is a coordinate in which its prior is standard normal. Those that each cell has to itself come first,
then those of clusters, then the shared ones. A series is one channel of one cell, and series stand in order of cell.
"""

from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Flags = NDArray[np.bool_]

YES, NO, ZERO = cast(bool, np.True_), cast(bool, np.False_), cast(int, np.int64(0))
"""For arguments. numba compiles a kernel anew for each constant of Python's that it is given."""
UNSCALED, RATIO, CHANGE, RANGE = range(4)
"""The scaling of a series whose error is allowed for."""
SD, LIKENESS, SHARE, MEMORY = range(4)
"""The roles of the noise's parameters."""
REACH = 6.0
"""A table of `Scales` runs from minus this coordinate to plus it, and goes on in a straight line."""


class Scales(NamedTuple):
    """From coordinates to values: a row of the `table` has the values or, if `logarithmic`, their logarithms."""

    table: Floats
    logarithmic: Flags
    bounds: Floats


class Data(NamedTuple):
    """Series `s` has the entries from ``starts[s]`` to ``starts[s + 1]``, and likewise for its frames and steps."""

    frame_starts: Indices
    columns: Indices
    """Where in the model's course each frame is."""
    step_starts: Indices
    steps: Indices
    starts: Indices
    observed: Floats
    counted: Flags
    """False for a value that is left out."""
    gaps: Floats
    """The time since the value before, in the channel's usual intervals."""
    scaling: Indices
    roles: Indices
    """By channel and role, a row of the `noise`, or -1."""
    noise: Scales


class Hierarchy(NamedTuple):
    """The prior."""

    scales: Scales
    spreads: Floats
    """The scale of the half-normal prior of the spread, for each parameter that cells have to themselves."""
    unshared: int
    """How many parameters are not shared."""
    partitions: Floats
    """By the number of clusters that have cells, the log probability of a partition, but for the sizes' factorials."""
    totals: Floats
    """By that number, the probability of each total number of clusters."""


class Atlas(NamedTuple):
    """Each cell's likelihood, approximated by a sum of Gaussian `charts`. The `table` is by cell and block."""

    table: Floats
    blocks: int
    size: int
    """The number of parameters."""


class Groups(NamedTuple):
    """The clusters of each chain. A slot that no cell has as its label means nothing, but for its shared parameters."""

    labels: Indices
    centres: Floats
    spreads: Floats


class Cells(NamedTuple):
    """The cells of each chain."""

    points: Floats
    predicted: Floats
    misfits: Floats
    """By series: the squared length of the whitened residuals, and the log determinant of their covariance."""
    log_likelihood: Floats


class Noise(NamedTuple):
    """The noise of each chain."""

    points: Floats
    filters: Floats
    """By value: the decay since the one before, the Kalman gain, and the precision of the innovation."""
    series: Floats
    """By series: how many values count, the sum of the log variances of innovations, and the variance of the noise."""
    values: Floats
    """By channel and role."""


class Bench(NamedTuple):
    """Where the model is run. The function at the `address` fills rows of `courses`, given `values` and `cells`."""

    address: int
    values: Floats
    cells: Indices
    courses: Floats
    counts: Indices
    """Runs, and those that failed."""


class Sketches(NamedTuple):
    """Clusterings that have been found, each cluster with a Student-t distribution of its centres and root spreads."""

    labels: Indices
    means: Floats
    factors: Floats
    whiteners: Floats
    log_peaks: Floats


class Walk(NamedTuple):
    """All that a move needs. It fills `proposed` and `trial`, and marks as `changed` the cells that must be run."""

    data: Data
    prior: Hierarchy
    atlas: Atlas
    bench: Bench
    groups: Groups
    cells: Cells
    noise: Noise
    proposed: Groups
    trial: Cells
    changed: Flags
