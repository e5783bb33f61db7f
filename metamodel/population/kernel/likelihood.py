"""The likelihood of a series.

Noise is white, plus a slow Ornstein-Uhlenbeck process. In units of the sd, the two have half a variance of 1 from one
frame to the next, of which `SHARE` is the slow one's. So the data fix the sd well, whatever its `MEMORY`.
"""

import math

import numpy as np

from metamodel.compiled import compiled, inlined, inner
from metamodel.compiled.lanes import call_back
from metamodel.population.kernel import arrays
from metamodel.population.kernel.arrays import ZERO, Bench, Cells, Data, Flags, Floats, Noise, Scales
from metamodel.population.kernel.steps import apply_steps

EXTREME = 9.0
"""The variance of the error in a trace's least or greatest value, over that of its noise."""


@inlined
def natural(scales: Scales, row: int, point: float) -> float:
    """The value at a coordinate."""
    last = scales.table.shape[1] - 1
    position = (point + arrays.REACH) * (last / (2 * arrays.REACH))
    index = int(min(position, last - 1.0)) if position > 0 else 0
    value = scales.table[row, index] + (position - index) * (scales.table[row, index + 1] - scales.table[row, index])
    value = math.exp(value) if scales.logarithmic[row] else value
    return float(min(max(value, scales.bounds[row, 0]), scales.bounds[row, 1]))


@compiled
def naturals(scales: Scales, points: Floats) -> Floats:
    """The values at some points, which are rows."""
    values = np.empty(points.shape)
    for index in range(len(points)):
        for row in range(points.shape[1]):
            values[index, row] = natural(scales, row, points[index, row])
    return values


@inner
def read_noise(data: Data, noise: Noise, chain: int) -> None:
    """Set the `values` from the `points`."""
    for channel in range(len(data.roles)):
        for role in range(4):
            row = data.roles[channel, role]
            noise.values[chain, channel, role] = natural(data.noise, row, noise.points[chain, row]) if row >= 0 else 0.0


@inner
def set_filter(data: Data, noise: Noise, chain: int, series: int) -> None:
    """The Kalman filter, which does not depend on the residuals."""
    values, filters = noise.values[chain, series % len(data.roles)], noise.filters[chain]
    share, rate = values[arrays.SHARE], 1 / max(values[arrays.MEMORY], 1e-3)
    white, slow = 1 - share, share / -math.expm1(-rate)
    variance, gap, decay, count, product, log_product = slow, -1.0, 0.0, 0, 1.0, 0.0
    for i in range(data.starts[series], data.starts[series + 1]):
        if data.gaps[i] != gap:
            gap, decay = data.gaps[i], math.exp(-rate * data.gaps[i])
        variance = slow + decay * decay * (variance - slow)
        precision = 1 / (variance + white) if data.counted[i] else 0.0
        filters[i, 0], filters[i, 1], filters[i, 2] = decay, variance * precision, precision
        if data.counted[i]:
            variance, count, product = variance * white * precision, count + 1, product * precision
            if not 1e-200 < product < 1e200:
                product, log_product = 1.0, log_product + math.log(product)
    noise.series[chain, series, 0] = count
    noise.series[chain, series, 1] = -log_product - math.log(product)
    noise.series[chain, series, 2] = white + slow


@inlined
def scaling_error(scaling: int, variance: float) -> tuple[float, float, float]:
    """A scaled trace f is off by a (f + shift) + b (1 - f). These are the shift, and the variances of a and b."""
    if scaling == arrays.RANGE:
        return 0.0, EXTREME * variance, EXTREME * variance
    return (1.0 if scaling == arrays.CHANGE else 0.0), (0.0 if scaling == arrays.UNSCALED else variance), 0.0


@inner
def measure(data: Data, noise: Noise, chain: int, series: int, predicted: Floats, misfit: Floats) -> None:
    """Set the `misfit` of the values that are `predicted` for a series, with the error of scaling integrated out."""
    first = data.starts[series]
    filters, observed = noise.filters[chain, first:], data.observed[first:]
    shift, of_a, of_b = scaling_error(data.scaling[series], noise.series[chain, series, 2])
    slow_r = slow_a = slow_b = rr = ra = rb = aa = ab = bb = 0.0
    for i in range(data.starts[series + 1] - first):
        decay, gain, precision, f = filters[i, 0], filters[i, 1], filters[i, 2], predicted[i]
        r, a, b = observed[i] - f - decay * slow_r, f + shift - decay * slow_a, 1 - f - decay * slow_b
        kept = decay - decay * gain
        slow_r = kept * slow_r + gain * (observed[i] - f)
        slow_a, slow_b = kept * slow_a + gain * (f + shift), kept * slow_b + gain * (1 - f)
        rr, ra, rb = rr + precision * r * r, ra + precision * r * a, rb + precision * r * b
        aa, ab, bb = aa + precision * a * a, ab + precision * a * b, bb + precision * b * b
    determinant = (1 + of_a * aa) * (1 + of_b * bb) - of_a * of_b * ab * ab
    explained = of_a * ra * ra * (1 + of_b * bb) + of_b * rb * rb * (1 + of_a * aa) - 2 * of_a * of_b * ab * ra * rb
    misfit[0], misfit[1] = rr - explained / determinant, noise.series[chain, series, 1] + math.log(determinant)


@inner
def log_density(noise: Noise, chain: int, cell: int, misfits: Floats) -> float:
    """Of a cell, given the `misfits` of its channels. Where the model fails it is minus infinity.

    With a `LIKENESS`, each cell's variance is inverse gamma of that shape, and is integrated out.
    """
    total, channels = 0.0, len(misfits)
    for channel in range(channels):
        half, squares = noise.series[chain, cell * channels + channel, 0] / 2, misfits[channel, 0] / 2
        variance, shape = noise.values[chain, channel, arrays.SD] ** 2, noise.values[chain, channel, arrays.LIKENESS]
        total -= half * math.log(2 * math.pi * variance) + misfits[channel, 1] / 2
        if shape:
            total += math.lgamma(shape + half) - math.lgamma(shape) - half * math.log(shape)
            total -= (shape + half) * math.log1p(squares / (shape * variance))
        else:
            total -= squares / variance
    return total if total < math.inf else -math.inf


@inner
def _score(
    data: Data, noise: Noise, chain: int, cell: int, course: Floats, work: Floats, predicted: Floats, misfits: Floats
) -> float:
    """`predicted` and `misfits` start at the cell's."""
    channels = len(data.roles)
    for channel in range(channels):
        series = cell * channels + channel
        columns = data.columns[data.frame_starts[series] : data.frame_starts[series + 1]]
        for i in range(len(columns)):
            work[i] = course[np.uint64(columns[i])]
        count = apply_steps(work, len(columns), data.steps[data.step_starts[series] : data.step_starts[series + 1]])
        own = predicted[data.starts[series] - data.starts[cell * channels] :]
        for i in range(count):
            own[i] = work[i]
        measure(data, noise, chain, series, own, misfits[channel])
    return log_density(noise, chain, cell, misfits)


@inner
def _run(bench: Bench, count: int) -> None:
    if count and call_back(bench.address, count):
        raise RuntimeError("the model raised an error")
    bench.counts[0] += count


@compiled
def evaluate(data: Data, scales: Scales, bench: Bench, noise: Noise, cells: Cells, changed: Flags) -> None:
    """Run the model at the points of the `changed` cells of all chains, in one batch, and set the rest of them."""
    count, channels, work = ZERO, len(data.roles), np.empty(bench.courses.shape[1])
    for chain in range(len(changed)):
        for cell in range(changed.shape[1]):
            if changed[chain, cell]:
                for row in range(cells.points.shape[2]):
                    bench.values[count, row] = natural(scales, row, cells.points[chain, cell, row])
                bench.cells[count], count = cell, count + 1
    _run(bench, count)
    count = 0
    for chain in range(len(changed)):
        for cell in range(changed.shape[1]):
            if changed[chain, cell]:
                predicted, misfits = cells.predicted[chain, data.starts[cell * channels] :], cells.misfits[chain, cell]
                found = _score(data, noise, chain, cell, bench.courses[count], work, predicted, misfits)
                cells.log_likelihood[chain, cell], count = found, count + 1
                bench.counts[1] += found == -math.inf


@compiled
def score(data: Data, noise: Noise, chains: arrays.Indices, cells: arrays.Indices, courses: Floats) -> Floats:
    """The log likelihood of each of the `courses`, for one of the `cells` under the noise of one of the `chains`."""
    found, channels, width = np.empty(len(cells)), len(data.roles), courses.shape[1]
    work, predicted, misfits = np.empty(width), np.empty(channels * width), np.empty((channels, 2))
    for row in range(len(cells)):
        found[row] = _score(data, noise, chains[row], cells[row], courses[row], work, predicted, misfits)
    return found


@compiled
def prepare(data: Data, noise: Noise) -> None:
    """Set all that follows from the noise's points."""
    for chain in range(len(noise.points)):
        read_noise(data, noise, chain)
        for series in range(len(data.scaling)):
            set_filter(data, noise, chain, series)
