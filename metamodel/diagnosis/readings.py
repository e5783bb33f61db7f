"""The rows of a factor, read as two claims about one quantity in its own unit."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, diags_array, eye_array
from scipy.special import ndtr

from metamodel.diagnosis.layout import Layout, Part
from metamodel.formulas import Call, Name, names
from metamodel.formulas.units import parse_unit
from metamodel.graph import Factor, Graph
from metamodel.graph.observing import Observation
from metamodel.graph.points import ONE
from metamodel.inference.marginals import Floats
from metamodel.inference.nonlinear.linearised import FARTHEST


class Claim(NamedTuple):
    """In each row: `matrix` times the nodes, plus `constant`, give or take `noise`. The `sources` make it."""

    matrix: csr_array
    constant: Floats
    noise: Floats
    sources: Sequence[Part] = ()


class Reading(NamedTuple):
    """`natural` takes both claims from the scale of the linear graph to that of the `variable`."""

    one: Claim
    other: Claim
    variable: str
    unit: str | None
    natural: Callable[[Floats], Floats] = np.asarray


class Readings:
    """`original` is the graph that the linear one touches, which has the data and priors as they were given."""

    def __init__(self, layout: Layout, original: Graph, offsets: Floats) -> None:
        self.layout, self.graph, self.original, self.offsets = layout, layout.graph, original, offsets
        self._stated = {(f.origin, f.target, id(f.positions)): f for f in original.factors}

    def of(self, factor: Factor) -> Reading:
        """What the factor says, and what the rest says in its place."""
        layout, rows, none = self.layout, self.layout.bands[factor], np.zeros(len(factor.positions))
        stated = self._stated.get((factor.origin, factor.target, id(factor.positions)), factor)
        read = self._models(symbol.name for symbol in factor.reads)
        said = Claim(layout.matrix[rows], self.offsets[rows], layout.whole.noise[rows], read)
        if factor.origin.kind == "evidence":
            return self._observed(factor, stated, said)
        if factor.check:
            return self._driven(factor, said)
        if not factor.target:
            quantity = csr_array(-said.matrix @ diags_array(layout.agreed.astype(float)))
            quantity.eliminate_zeros()
            own = (other for other in layout.factors[layout.owner(factor)] if other.origin.kind == "coupler")
            members = self._models(name for other in own for name in other.origin.variables)
            others = Claim(quantity, none, none, [part for part in members if part not in read])
            return self._agreed(factor, said._replace(matrix=said.matrix + quantity), others)
        heard = Claim(eye_array(len(none), self.graph.size, k=rows.start, format="csr"), none, none)
        if layout.agreed[rows.start]:
            return self._agreed(factor, said, heard)
        name, prior = factor.origin.variables[0], stated.prior
        reading = Reading(
            said._replace(sources=read or [layout.home(name)]), heard, name, self.graph[name].variable.unit
        )
        if prior is None:
            return reading

        def natural(values: Floats) -> Floats:
            return prior.quantile(ndtr(((values - said.constant) / said.noise).clip(-FARTHEST, FARTHEST)))

        return reading._replace(natural=natural)

    def _observed(self, factor: Factor, stated: Factor, said: Claim) -> Reading:
        assert stated.values is not None
        graph, layout = self.graph, self.layout
        data = Claim(0 * said.matrix, stated.values, said.noise, [layout.owner(factor)])
        # The offset of a tangent holds the data as they were given only if their noise is normal.
        held = -layout.offsets[layout.bands[factor]] if isinstance(stated.mean, Name) else stated.values
        rest = said._replace(constant=said.constant + held, noise=0 * said.noise)
        full = stated if isinstance(stated, Observation) else None
        measured, scale, base = (full.measured, full.scale, full.base) if full else (stated.mean, ONE, None)
        name, unit = "its observable", None
        if scale == ONE and not any(graph[s.name].hidden for s in names(measured) if s.name in graph.series):
            name = measured.name if isinstance(measured, Name) else str(measured)
            unit = graph[name].variable.unit if name in graph.series else None
        return Reading(data, rest, name, unit, (lambda values: base**values) if base else np.asarray)

    def _driven(self, check: Factor, gap: Claim) -> Reading:
        """A check is the drive's mean, less that of the variable's own model, which gets the noise of both."""
        layout, series = self.layout, self.graph[check.origin.variables[0]]
        nodes, home = series.start + check.positions.astype(int), layout.home(series.name)
        read = self._models(symbol.name for own in self.graph.conditionals(series.name) for symbol in own.reads)
        drivers = [part for part in read if part != home] or [layout.owner(check)]
        driver = Claim(layout.matrix[nodes], self.offsets[nodes], 0 * gap.noise, drivers)
        own = Claim(driver.matrix - gap.matrix, driver.constant - gap.constant, gap.noise, [home])
        return Reading(driver, own, series.name, series.variable.unit)

    def _agreed(self, factor: Factor, one: Claim, other: Claim) -> Reading:
        """An agreement's quantity is in the unit of its first member, or is the logarithm of that."""
        graph, label = self.original, f"the quantity in “{self.layout.owner(factor).name}”"
        own = (f for f in graph.factors if f.origin.place == factor.origin.place and f.origin.kind == "coupler")
        if not (definition := next((f for f in own if f.target), None)):
            return Reading(one, other, label, None)
        mean, unit = definition.mean, graph[str(definition.target)].variable.unit
        natural: Callable[[Floats], Floats] = np.asarray
        if isinstance(mean, Call) and mean.function == "log":
            [mean], natural = mean.arguments, np.exp
        if isinstance(mean, Name) and not graph[mean.name].hidden:
            return Reading(one, other, mean.name, graph[mean.name].variable.unit, natural)
        return Reading(one, other, label, unit and f"{parse_unit(unit):~C}", natural)

    def _models(self, variables: Iterable[str]) -> list[Part]:
        """Those that the variables belong to, or stand for."""
        graph, layout = self.graph, self.layout
        known = (name for name in variables if name in graph.series and not layout.agreed[graph[name].start])
        return list(dict.fromkeys(layout.home(behind) for name in known for behind in graph.behind(name)))
