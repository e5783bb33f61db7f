"""Moves of the noise's parameters. They run no model."""

import numpy as np
from numpy.random import Generator

from metamodel.compiled import compiled, inner
from metamodel.population.kernel import arrays
from metamodel.population.kernel.arrays import ZERO, Cells, Data, Floats, Noise, Walk
from metamodel.population.kernel.cells import assign
from metamodel.population.kernel.likelihood import log_density, measure, read_noise, set_filter


@inner
def _rescore(data: Data, noise: Noise, cells: Cells, out: Cells, chain: int, channel: int) -> float:
    """The gain under the noise's new points. If a `channel` is given, its filters change too."""
    total, channels = 0.0, len(data.roles)
    read_noise(data, noise, chain)
    for cell in range(cells.log_likelihood.shape[1]):
        misfits = out.misfits[chain, cell]
        for index in range(channels):
            assign(misfits[index], cells.misfits[chain, cell, index])
        if channel >= 0:
            series = cell * channels + channel
            set_filter(data, noise, chain, series)
            measure(data, noise, chain, series, cells.predicted[chain, data.starts[series] :], misfits[channel])
        out.log_likelihood[chain, cell] = log_density(noise, chain, cell, misfits)
        total += out.log_likelihood[chain, cell] - cells.log_likelihood[chain, cell]
    return total


@compiled
def adjust(walk: Walk, spare: Noise, steps: Floats, rate: float, rng: Generator) -> None:
    """A random step of each parameter. The `steps` adapt at that `rate`."""
    data, noise, cells, trial = walk.data, walk.noise, walk.cells, walk.trial
    for chain in range(len(noise.points)):
        for row in range(noise.points.shape[1]):
            if data.noise.bounds[row, 0] == data.noise.bounds[row, 1]:
                continue
            channel, old = ZERO - 1, noise.points[chain, row]
            for index in range(len(data.roles)):
                if row in (data.roles[index, arrays.SHARE], data.roles[index, arrays.MEMORY]):
                    channel = index
            new = old + steps[chain, row] * rng.standard_normal() * (4.0 if rng.random() < 0.2 else 1.0)
            noise.points[chain, row] = new
            tried = Noise(noise.points, spare.filters, spare.series, noise.values) if channel >= 0 else noise
            gain = _rescore(data, tried, cells, trial, chain, channel) + (old**2 - new**2) / 2
            accepted = -rng.standard_exponential() < gain
            if accepted:
                assign(cells.log_likelihood[chain], trial.log_likelihood[chain])
                for cell in range(cells.misfits.shape[1] if channel >= 0 else 0):
                    assign(cells.misfits[chain, cell, channel], trial.misfits[chain, cell, channel])
                    set_filter(data, noise, chain, cell * len(data.roles) + channel)
            else:
                noise.points[chain, row] = old
                read_noise(data, noise, chain)
            steps[chain, row] = min(3.0, steps[chain, row] * np.exp(rate * (accepted - 0.38)))
