"""One value for every node of a graph, and the values and slopes of its formulas there."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metamodel.compiled.tape import Tape
from metamodel.formulas import Call, Computed, Formula, Name, Number, evaluate, names, substitute
from metamodel.graph import Factor, Graph
from metamodel.inference.marginals import Floats, quietly
from metamodel.inference.nonlinear.sources import Results, without_sources


class Point:
    """Computed terms have slopes only in the static variables that have `steps`, over which they are differenced."""

    def __init__(
        self, graph: Graph, constants: Mapping[str, float], values: Floats, steps: Mapping[str, float] | None = None
    ) -> None:
        self.graph, self.constants, self.values, self.steps = graph, constants, values, dict(steps or {})
        sets = 1 + 2 * len(self.steps)
        statics = {name: np.full(sets, values[own.start]) for name, own in graph.series.items() if not own.clock}
        for index, (name, step) in enumerate(self.steps.items()):
            statics[name][1 + 2 * index : 3 + 2 * index] += step, -step
        self._results = Results({**constants, **statics}, sets)

    def read(self, factor: Factor, symbol: Name) -> Any:
        """A variable, a constant or the time, in each of the factor's rows."""
        if (series := self.graph.series.get(symbol.name)) is None:
            return factor.times if symbol.name == "time" else self.constants[symbol.name]
        return np.interp(factor.locate(series, symbol.lag), np.arange(series.count), self.values[series.nodes])

    def value(self, factor: Factor, formula: Formula) -> Floats:
        """A formula in each of the factor's rows."""
        return self.tangent(factor, formula, slopes=False)[0]

    def sd(self, factor: Factor) -> Floats:
        """That of each row."""
        stated = self.value(factor, factor.sd)
        return stated if factor.sds is None else np.where(np.isnan(factor.sds), stated, factor.sds)

    @quietly
    def tangent(self, factor: Factor, formula: Formula, *, slopes: bool = True) -> tuple[Floats, dict[Name, Floats]]:
        """The same, with its slope in each variable that it reads."""
        terms: dict[Computed, Name] = {}
        plain, tape, size = without_sources(formula, terms), Tape(), len(factor.positions)
        computed = {symbol: self._computed(factor, term) for term, symbol in terms.items()}
        loads = {symbol: tape.load("y", index) for index, symbol in enumerate(dict.fromkeys(names(plain)))}
        root = tape.lower(
            substitute(plain, lambda s: Name(str(loads[s]))), {str(node): node for node in loads.values()}
        )
        varying = [symbol for symbol in loads if slopes and (symbol in computed or symbol.name in self.graph.series)]
        [tangents] = tape.tangents([root], {loads[symbol]: {symbol: tape.one} for symbol in varying})

        known = {str(node): computed[s][0] if s in computed else self.read(factor, s) for s, node in loads.items()}
        for node in (node for node in tape.reachable([root, *tangents.values()]) if str(node) not in known):
            operation, *arguments = tape.nodes[node]
            own = (
                Number(*arguments) if operation == "number" else Call(operation, tuple(map(Name, map(str, arguments))))
            )
            known[str(node)] = evaluate(own, known)
        found: dict[Name, Floats] = {}
        for symbol, node in tangents.items():
            for read, slope in (computed[symbol][1] if symbol in computed else {symbol: 1.0}).items():
                found[read] = found.get(read, np.zeros(size)) + known[str(node)] * slope
        return np.zeros(size) + known[str(root)], found

    def _computed(self, factor: Factor, term: Computed) -> tuple[Floats, dict[Name, Any]]:
        result = self._results[term]
        result = result.reshape(len(result), -1)
        result = result[:, factor.positions.astype(int)] if result.shape[1] > 1 else result
        centre, slopes, read = result[0], {}, set(names(term))
        for index, (name, step) in enumerate(self.steps.items() if len(result) > 1 else ()):
            if Name(name) in read:
                up, down = (result[1 + 2 * index : 3 + 2 * index] - centre) / [[step], [-step]]
                slopes[Name(name)] = (np.where(np.isfinite(up), up, down) + np.where(np.isfinite(down), down, up)) / 2
        return centre, slopes
