"""A linear graph unrolled over time: one row for each node, then one for each observation."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.errors import InputError
from metamodel.formulas import Formula, NonlinearError, Number, evaluate, linear_form, names
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import FLAT

Floats = NDArray[np.float64]


class Numbers(NamedTuple):
    """Each row is ``sum(coefficients * parents) + offset + sd * noise``: a node's value, or 0 for an observation."""

    coefficients: Floats
    offsets: Floats
    sds: Floats


Evaluated = tuple[Mapping[str, float], Numbers]
"""Constants, and the numbers that they give."""


@dataclass(frozen=True)
class Band:
    """The rows of one factor, and the formulas that fill them."""

    rows: slice
    terms: list[tuple[slice, Formula, Floats | float]]
    """Entries, their coefficient, and their weights in an interpolation."""
    offset: Formula
    times: Floats | None


class Rows:
    """The sparse pattern of a graph. Entry `i` says that row `entry_row[i]` reads node `entry_node[i]`."""

    def __init__(self, graph: Graph) -> None:
        self.nodes = self.count = graph.size
        self.entries = 0
        self.bands: list[Band] = []
        pattern: list[tuple[NDArray[np.int32], NDArray[np.int32]]] = [(np.zeros(0, np.int32),) * 2]
        self._readers: dict[str, list[int]] = {}
        for index, factor in enumerate(graph.factors):
            for symbol in factor.reads:
                self._readers.setdefault(symbol.name, []).append(index)
            try:
                self.bands.append(self._band(graph, factor, pattern))
            except InputError as error:
                raise type(error)(error.message, factor.origin.place) from None
        self.entry_row, self.entry_node = map(np.concatenate, zip(*pattern, strict=True))

    def _band(self, graph: Graph, factor: Factor, pattern: list[tuple[NDArray[np.int32], NDArray[np.int32]]]) -> Band:
        size = len(factor.positions)
        if factor.target:
            first = graph.series[factor.target].start + int(factor.positions[0])
        else:
            first, self.count = self.count, self.count + size
        if any(symbol.name in graph.series for symbol in names(factor.sd)):
            raise NonlinearError(f"the sd {factor.sd} depends on a variable, and exact inference needs a constant one.")
        form = linear_form(factor.mean, graph.series)
        terms = []
        for symbol, coefficient in form.items():
            if symbol is None:
                continue
            series = graph.series[symbol.name]
            positions = factor.locate(series, symbol.lag)
            below = np.floor(positions)
            share = positions - below
            neighbours: list[tuple[Floats, Floats | float]] = (
                [(below, 1 - share), (np.ceil(positions), share)] if share.any() else [(below, 1.0)]
            )
            for slices, weight in neighbours:
                pattern.append(
                    (np.arange(first, first + size, dtype=np.int32), (series.start + slices).astype(np.int32))
                )
                terms.append((slice(self.entries, self.entries + size), coefficient, weight))
                self.entries += size
        timed = factor.clock and any(symbol.name == "time" for symbol in factor.reads)
        times = factor.times if timed else None
        return Band(slice(first, first + size), terms, form.get(None, Number(0.0)), times)

    def formulas(
        self, factors: Sequence[Factor], constants: Mapping[str, float], earlier: Evaluated | None = None
    ) -> Numbers:
        """The numbers that the factors' formulas give. `with_data` adds those that they carry in arrays.

        Given the `earlier` numbers for other constants, it evaluates only what differs.
        """
        if earlier is None:
            numbers = Numbers(np.empty(self.entries), np.empty(self.count), np.empty(self.count))
            stale: Collection[int] = range(len(factors))
        else:
            changed = [n for n, new in constants.items() if (old := earlier[0].get(n)) is not new and old != new]
            stale = {index for name in changed for index in self._readers.get(name, ())}
            if not stale:
                return earlier[1]
            numbers = Numbers(*(column.copy() for column in earlier[1]))
        scope: dict[str, Any] = dict(constants)
        with np.errstate(all="ignore"):
            for index in stale:
                band = self.bands[index]
                scope["time"] = band.times
                for entries, coefficient, weight in band.terms:
                    numbers.coefficients[entries] = evaluate(coefficient, scope) * weight
                numbers.offsets[band.rows] = evaluate(band.offset, scope)
                numbers.sds[band.rows] = evaluate(factors[index].sd, scope)
        if not (all(np.isfinite(column).all() for column in numbers) and numbers.sds.min() >= 0):
            self._refuse(factors, numbers)
        return numbers

    def with_data(self, factors: Sequence[Factor], numbers: Numbers) -> Numbers:
        """Add the values that are set or observed, and their sds."""
        offsets, sds = numbers.offsets.copy(), numbers.sds
        for factor, band in zip(factors, self.bands, strict=True):
            if factor.values is not None:
                offsets[band.rows] += factor.values if factor.target else -factor.values
            if factor.sds is not None:
                sds = sds.copy()
                np.copyto(sds[band.rows], factor.sds, where=~np.isnan(factor.sds))
        return Numbers(numbers.coefficients, offsets, sds)

    def numbers(self, factors: Sequence[Factor], constants: Mapping[str, float]) -> Numbers:
        """All the numbers of the graph."""
        return self.with_data(factors, self.formulas(factors, constants))

    def _refuse(self, factors: Sequence[Factor], numbers: Numbers) -> None:
        for factor, band in zip(factors, self.bands, strict=True):
            sds, means = numbers.sds[band.rows], [numbers.coefficients[term[0]] for term in band.terms]
            if not np.isfinite([*means, numbers.offsets[band.rows]]).all():
                message = f"the mean {factor.mean} is not a finite number. Look for a division by 0, or a log or root."
                raise InputError(message, factor.origin.place)
            if (wrong := ~(np.isfinite(sds) & (sds >= 0))).any() and factor.sd != FLAT:
                message = (
                    f"the sd {factor.sd} comes to {sds[wrong][0]:g}. An sd must be finite, and cannot be negative."
                )
                raise InputError(message, factor.origin.place)

    def band_of(self, row: int) -> int:
        """The index of the factor that a row belongs to."""
        return next(index for index, band in enumerate(self.bands) if band.rows.start <= row < band.rows.stop)
