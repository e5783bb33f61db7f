"""A graph's rows as tables and machine code, for given values of some of its variables."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from metamodel.compiled.lanes import LANES
from metamodel.errors import InputError
from metamodel.formulas import Call, Computed, Name, NonlinearError, Number, evaluate, linear_form, names
from metamodel.graph import Factor, Graph, Origin
from metamodel.graph.factor import FLAT
from metamodel.inference.exact.plan import group_by
from metamodel.inference.exact.system import ordered
from metamodel.inference.nonlinear.code import Code, Recipe
from metamodel.inference.nonlinear.kernel import layout
from metamodel.inference.nonlinear.kernel.integrate import integrate, reach
from metamodel.inference.nonlinear.kernel.passes import GAINS, Floats, Indices, Tables
from metamodel.inference.nonlinear.sources import Results, without_sources
from metamodel.inference.rows import Band, Rows

MAX_MEMORY = 250_000_000
"""Doubles, for each thread."""
FLAT_START = Number(1.0)
"""Where the search for a variable with no prior starts, so that it has a logarithm."""
_NONE, _STILL = np.zeros(0, np.int64), np.random.default_rng(0)


class Outcome(NamedTuple):
    log_likelihood: Floats
    log_weights: Floats
    values: Floats


class Program:
    """The `factors`, given the series that are `known`. Observations' means are placed after the nodes."""

    def __init__(self, graph: Graph, factors: Sequence[Factor], known: Collection[str]) -> None:
        self.graph, self.factors = graph, factors
        self._statics = {name for name in known if not graph.series[name].clock}
        self._sources: dict[Computed, Name] = {}
        self._formulas = [[without_sources(own, self._sources) for own in (f.mean, f.sd)] for f in factors]
        skeleton = self._skeleton()
        self.rows = rows = Rows(skeleton)
        order, bands = ordered(skeleton, rows)[0].astype(np.int64), rows.bands[: len(factors)]
        kinds = np.zeros(rows.count, np.int64)
        for factor, band in zip(factors, bands, strict=True):
            kinds[band.rows] = _kind(factor)
        first, entries = (part.astype(np.int64) for part in group_by(rows.entry_row, rows.count))
        self.random, informed, widest, length = reach(first, rows.entry_node[entries].astype(np.int64), order, kinds)
        self.active = active = self.random & informed
        self._moving = {name for name, series in graph.series.items() if self.random[series.nodes].any()}
        self.linear = all(self._is_linear(index) for index, band in enumerate(bands) if active[band.rows].any())

        read = dict.fromkeys(symbol.name for own in self._formulas for one in own for symbol in names(one))
        held = {symbol.name for symbol in self._sources.values()}
        self._fixed = [n for n in read if n in self._statics or not (n in graph.series or n in held or n == "time")]
        self._known, self._extras, self._end = list(known), dict[tuple[Computed, int], int](), rows.count
        self._floors: list[tuple[int, slice]] = []
        table, reads, data, recipes = self._tabulate(bands)
        self._code = code = Code(recipes, self._fixed)
        for band, addresses in zip(bands, code.addresses, strict=True):
            table[band.rows, layout.PLAIN : layout.SLOPING + 1] = addresses

        def place(index: Any) -> Any:
            return (code.length + index) * LANES

        self._place, laws = place, int((active & np.isin(kinds, (layout.NOISY, layout.FLAT))).sum())
        self._flats = int((active & (kinds == layout.FLAT)).sum())
        scratch = self._end + (table[:, layout.READS] + table[:, layout.DATA]).max() + 1
        widths = (np.array(layout.HEADS)[kinds] + table[:, layout.SLOPES]) * active
        ends = scratch + max(layout.HEADS) + widths[order].cumsum()
        table[order, layout.RECORD] = place(np.where(active[order], ends - widths[order], scratch))
        table[:, layout.KIND], table[:, layout.NODE] = kinds, place(np.arange(rows.count))
        height, matrix = widest + widest // 2 + 4, ends[-1] + length + GAINS * laws
        sums = matrix + height * (widest + 2)
        if place(sums) > MAX_MEMORY:
            raise InputError(
                f"inference would carry {widest:,} values through {rows.count:,} rows, and need more than 2 GB on each "
                "core. Use fewer slices, shorter lags, or fewer variables with noise."
            )
        self.order, order = order, order[kinds[order] != layout.SKIPPED]
        steady, moving, trailing = (table[order[own[order]]] for own in (informed & ~active, active, ~informed))
        chance = np.append(self.random, np.zeros(self._end - rows.count, bool))[reads]
        places = {"arguments": self._end, "laws": ends[-1], "matrix": matrix, "sums": sums, "size": sums + 4}
        places = {key: int(place(index)) for key, index in places.items()}
        self._tables = Tables(steady, moving, trailing, place(reads), data, chance, height=height, **places)
        free = (~informed & (kinds == layout.NOISY)).sum()
        self._sizes = np.array([code.prepare, self.linear, widest, length, laws, free], dtype=np.int64)

    def _skeleton(self) -> Graph:
        """A linear graph that reads what this one does. Each coefficient is the name of its read."""
        factors = []
        for factor, formulas in zip(self.factors, self._formulas, strict=True):
            symbols = dict.fromkeys(symbol for own in formulas for symbol in names(own))
            reads = [symbol for symbol in symbols if symbol.name in self.graph.series]
            terms = [Name(f"#{s.name}", s.lag) * s for s in reads if s.name not in self._statics]
            factors.append(replace(factor, mean=Call("+", (Number(0.0), *terms)), sd=Number(0.0)))
        defined, nowhere = {factor.target for factor in factors}, Origin("model", "", (), ())
        factors += [
            Factor(nowhere, name, Number(0.0), Number(0.0), series.clock, np.arange(series.count, dtype=float))
            for name, series in self.graph.series.items()
            if name not in defined
        ]
        return replace(self.graph, factors=tuple(factors))

    def _is_linear(self, index: int) -> bool:
        mean, sd = self._formulas[index]
        try:
            linear_form(mean, self._moving)
        except NonlinearError:
            return False
        return self.factors[index].noise == "normal" and not any(s.name in self._moving for s in names(sd))

    def _tabulate(self, bands: Sequence[Band]) -> tuple[Indices, Indices, Floats, list[Recipe]]:
        table = np.zeros((self.rows.count, layout.RECORD + 1), np.int64)
        reads, data, recipes, counts = [_NONE], [np.zeros(0)], [], np.zeros(2, int)
        for index, band in enumerate(bands):
            recipe, own_reads, own_data = self._recipe(index, band)
            size, widths = len(recipe.factor.positions), np.array([len(own_reads), len(own_data)])
            table[band.rows, [layout.FIRST_READ, layout.FIRST_DATUM]] = counts + np.arange(size)[:, None] * widths
            table[band.rows, [layout.READS, layout.DATA, layout.SLOPES]] = *widths, recipe.slopes
            if "#floor" in recipe.data:
                self._floors.append((index, slice(counts[1] + widths[1] - 1, counts[1] + size * widths[1], widths[1])))
            reads.append(np.array(own_reads, dtype=np.int64).T.ravel())
            data.append(np.array(own_data, dtype=float).T.ravel())
            recipes.append(recipe)
            counts += size * widths
        return table, np.concatenate(reads), np.concatenate(data), recipes

    def _recipe(self, index: int, band: Band) -> tuple[Recipe, list[Indices], list[Floats]]:
        factor, (mean, sd) = self.factors[index], self._formulas[index]
        slices, kind, symbols = factor.positions.astype(int), _kind(factor), {*names(mean), *names(sd)}
        reads: list[tuple[Name, str | None, Any]] = []
        data: dict[str, Any] = {"#value": factor.values, "#sd": factor.sds}
        for entries, label, weight in band.terms:
            assert isinstance(label, Name)
            data[key := f"#weight {len(reads)}"] = weight if np.ndim(weight) else None
            reads.append(
                (Name(label.name[1:], label.lag), key if np.ndim(weight) else None, self.rows.entry_node[entries])
            )
        reads.sort(key=lambda read: read[0].name not in self._moving)
        slopes = sum(read[0].name in self._moving for read in reads) * bool(self.active[band.rows].any())
        count = factor.clock.count if factor.clock else 1
        for term, symbol in ((term, symbol) for term, symbol in self._sources.items() if symbol in symbols):
            if not term.arguments:
                data[symbol.name] = np.broadcast_to(Results({}, 1)[term].ravel(), count)[slices]
                continue
            if (term, count) not in self._extras:
                self._extras[term, count], self._end = self._end, self._end + count
            reads.append((symbol, None, self._extras[term, count] + slices))
        if factor.clock and Name("time") in symbols:
            data["time"] = factor.clock.start + factor.clock.step * factor.positions
        if kind == layout.OBSERVED and self._may_be_exact(factor):
            data["#floor"] = np.ones(len(slices))
        data = {name: column for name, column in data.items() if column is not None}
        mean, sd = (FLAT_START, Number(1.0)) if kind == layout.FLAT else (mean, sd)
        recipe = Recipe(factor, kind, mean, sd, [read[:2] for read in reads], slopes, list(data))
        return recipe, [read[2] for read in reads], list(data.values())

    def _may_be_exact(self, factor: Factor) -> bool:
        constant = all(symbol.name in self.graph.constants for symbol in names(factor.sd))
        sd = evaluate(factor.sd, self.graph.constants) if constant and not isinstance(factor.sd, Computed) else 1.0
        return not np.all(sd if factor.sds is None else np.where(np.isnan(factor.sds), sd, factor.sds))

    @property
    def exact(self) -> list[int]:
        """The factors that are observations with an sd of 0."""
        return [index for index, _ in self._floors]

    def soften(self, index: int, sd: Floats) -> None:
        """Give an exact observation the tiny sds that stand for 0."""
        self._tables.data[dict(self._floors)[index]] = sd

    def run(
        self,
        results: Results,
        rows: Indices = _NONE,
        rng: np.random.Generator = _STILL,
        *,
        noise: float = 1.0,
        moves: int = 0,
        alike: bool = False,
    ) -> Outcome:
        """See `integrate`. Only if some `rows` are wanted is anything drawn."""
        values: Mapping[str, Any] = results.values
        blocks = [(values.get(name, math.nan), index * LANES, 1) for index, name in enumerate(self._fixed)]
        for series in (self.graph.series[name] for name in self._known if name in values):
            if series.clock or len(rows):
                blocks.append((values[series.name], self._place(series.start), series.count))
        for (term, count), start in self._extras.items():
            wanted = all(symbol.name in values for symbol in names(term))  # a likelihood skips what no data inform
            blocks.append((results[term] if wanted else math.nan, self._place(start), count))
        supplied, start = np.empty((results.sets, sum(block[2] for block in blocks))), 0
        for block, _, count in blocks:
            supplied[:, start : (start := start + count)] = block[:, None] if np.ndim(block) == 1 else block
        places = np.concatenate(
            [_NONE, *(np.arange(first, first + count * LANES, LANES) for _, first, count in blocks)]
        )
        found = integrate(
            self._tables, self._sizes, supplied, places, self._place(rows), rng, float(noise), moves, alike
        )
        flats = self._flats * math.log(2 * math.pi) / 2
        return Outcome(found[0] + flats, found[1] + flats, found[2])


def _kind(factor: Factor) -> int:
    if not factor.target:
        return layout.OBSERVED
    return layout.FLAT if factor.sd == FLAT else layout.NOISY if is_noisy(factor) else layout.DETERMINED


def is_noisy(factor: Factor) -> bool:
    """Whether its sd may be above 0."""
    return factor.sd != Number(0.0) or factor.sds is not None
