"""A population as arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit

from metamodel.calibration.likelihood import Likelihood
from metamodel.population.courses import Courses
from metamodel.population.kernel import arrays, likelihood
from metamodel.population.kernel.arrays import Data, Flags, Floats, Hierarchy, Indices, Noise
from metamodel.population.scales import GRID, scales_of, slopes
from metamodel.population.steps import Series
from metamodel.priors import LogNormal, Prior

SCALINGS = {"": arrays.UNSCALED, "ratio": arrays.RATIO, "change": arrays.CHANGE, "range": arrays.RANGE}
BATCH = 2048
"""The most runs in one call of the model, outside the sweeps."""


@dataclass(frozen=True)
class Problem:
    """`names` are those of the free parameters, and `noise_names` those of the noise's, in the order of the arrays."""

    names: tuple[str, ...]
    noise_names: tuple[str, ...]
    data: Data
    prior: Hierarchy
    courses: Courses

    @property
    def cells(self) -> int:
        return len(self.courses.grids)

    @property
    def reach(self) -> Floats:
        """For each coordinate, about how far a model stays linear."""
        scales = self.prior.scales
        return np.where(scales.logarithmic, 0.2 / slopes(scales), 0.5)

    @property
    def usual(self) -> Floats:
        """About the sd of a cell's coordinates under the prior."""
        return np.hypot(1, np.pad(self.prior.spreads, (0, len(self.names) - len(self.prior.spreads))))

    def natural(self, points: Floats) -> Floats:
        """The parameters at points, whose last axis is the coordinate."""
        flat = np.array(points, dtype=float, order="C").reshape(-1, len(self.names))
        return likelihood.naturals(self.prior.scales, flat).reshape(points.shape)

    def noise(self, points: Floats) -> Noise:
        """The filters for each row of the noise's coordinates."""
        data, count = self.data, len(points)
        shapes = (len(data.observed), 3), (len(data.scaling), 3), data.roles.shape
        noise = Noise(np.array(points, order="C"), *(np.empty((count, *shape)) for shape in shapes))
        likelihood.prepare(data, noise)
        return noise

    def log_likelihood(self, points: Floats, cells: Indices, noise: Noise, rows: Indices | None = None) -> Floats:
        """Of a point for each of the `cells`, under those `rows` of the `noise`, or its first."""
        rows, found = np.zeros(len(cells), np.int64) if rows is None else rows, np.empty(len(cells))
        cells, rows = np.array(cells, np.int64), np.array(rows, np.int64)
        for start in range(0, len(cells), BATCH):
            part = slice(start, start + BATCH)
            courses = self.courses(self.natural(points[part]), cells[part])
            found[part] = likelihood.score(self.data, noise, rows[part], cells[part], courses)
        return found

    def counting(self, counted: Flags) -> Self:
        """The same with only these of the observed values."""
        return replace(self, data=self.data._replace(counted=counted))

    def changed(self, change: Callable[[Likelihood], Likelihood | None]) -> Self:
        """The same with the model run in another way, such as `Likelihood.exact`."""
        return replace(self, courses=self.courses.changed(change))

    def finer(self, times: int) -> Self:
        """The same with the solver's tolerance so many levels closer."""
        return self.changed(Likelihood.finer).finer(times - 1) if times else self

    def fingerprint(self) -> str:
        """A digest of all that decides the posterior."""
        from metamodel.batches.fingerprint import fingerprint

        models = [one.fingerprint() for one in self.courses.likelihoods]
        return fingerprint(
            self.names, tuple(self.data), tuple(self.prior), models, self.courses.grids, self.courses.fixed
        )

    def least_squares(self) -> Self:
        """The same with independent noise of a twentieth of each channel's sd, and so with no free parameter."""
        data, channels = self.data, len(self.data.roles)
        channel = np.repeat(np.arange(len(data.scaling)) % channels, np.diff(data.starts))
        sds = [float(data.observed[channel == index].std()) / 20 or 1.0 for index in range(channels)]
        roles = np.column_stack([np.arange(channels), np.full((channels, 3), -1)])
        return replace(self, data=data._replace(roles=roles, noise=scales_of(sds)))


def data_of(
    series: Sequence[Sequence[Series]],
    columns: Sequence[Indices],
    sds: Mapping[str, Prior | float | None],
    *,
    one_sd: bool,
    correlated: bool,
    scaling_error: bool,
) -> tuple[Data, tuple[str, ...]]:
    """The data, and the names of the noise's parameters. `sds` is by channel, and `one_sd` makes them one."""
    flat, priors, roles, intervals = [one for cell in series for one in cell], {}, np.full((len(sds), 4), -1), []
    for index, (channel, sd) in enumerate(sds.items()):
        own = flat[index :: len(sds)]
        spacing, values = (
            np.concatenate([np.diff(one.times) for one in own]),
            np.concatenate([one.values for one in own]),
        )
        intervals.append(float(np.median(spacing)) if len(spacing) else 1.0)
        wanted: dict[int, tuple[str, Prior | float | Floats]] = {}
        if sd is None:
            wanted[arrays.SD] = f"{channel}.sd", LogNormal((float(values.std()) or 1.0) / 10, 2.5)
            wanted[arrays.LIKENESS] = f"{channel}.sd_likeness", LogNormal(5, 1.5, upper=1e4)
        else:
            wanted[arrays.SD] = "sd" if one_sd else f"{channel}.sd", sd
        if correlated:
            span = max(2.0, *(np.ptp(one.times) / intervals[-1] for one in own if len(one.times)))
            wanted[arrays.SHARE] = f"{channel}.slow_share", expit(4 * GRID - 2)
            wanted[arrays.MEMORY] = f"{channel}.memory", LogNormal(np.sqrt(span), 0.5 + np.log(span) / 4)
        for role, (name, prior) in wanted.items():
            priors[name] = prior
            roles[index, role] = list(priors).index(name)

    def starts(parts: Sequence[Floats | Indices]) -> Indices:
        return np.cumsum([0, *map(len, parts)])

    observed, steps = (
        [one.values for one in flat],
        [one.steps[: len(one.steps) * bool(len(one.values))] for one in flat],
    )
    gaps = [np.diff(one.times, prepend=one.times[:1]) / intervals[row % len(sds)] for row, one in enumerate(flat)]
    data = Data(
        starts(columns),
        np.concatenate(columns),
        starts(steps),
        np.concatenate(steps).astype(np.int64).reshape(-1, 3),
        starts(observed),
        np.concatenate(observed),
        np.ones(sum(map(len, observed)), bool),
        np.concatenate(gaps).round(6),  # equal gaps share one exponential
        np.array([SCALINGS[one.scaling if scaling_error else ""] for one in flat]),
        roles,
        scales_of(list(priors.values())),
    )
    return data, tuple(priors)
