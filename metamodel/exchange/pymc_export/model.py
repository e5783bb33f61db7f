"""The variables, densities and observations of the PyMC model."""

from copy import copy
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from metamodel.errors import InputError
from metamodel.exchange.pymc_export.pieces import OWN, Piece, components, compute, interpolated, picked
from metamodel.exchange.pymc_export.pilot import piloted
from metamodel.exchange.pymc_export.recursion import Recursion
from metamodel.exchange.pymc_export.roles import Roles
from metamodel.exchange.pymc_export.tensors import Scaled, log_prior, on_tensors, prior_variable, results_of, tensor
from metamodel.files.names import storable
from metamodel.formulas import Computed, Formula, Name
from metamodel.graph import Graph, Series
from metamodel.graph.factor import FLAT
from metamodel.inference.exact.flat import agreements_of_flat
from metamodel.inference.labels import time_dimension


def pymc_model(graph: Graph, centred: bool | None) -> pm.Model:
    """See `to_pymc`."""
    if graph.trust:
        raise InputError(
            "with a trust below 1 inference has stages, and no one joint density that PyMC could sample. "
            "Make this two-way, or use infer().",
            next(iter(graph.trust)),
        )
    agreements_of_flat(graph)
    roles = Roles(graph, piloted(graph), centred)
    times = {storable(time_dimension(graph, series)): series.times for series in graph.shown if series.clock}
    with pm.Model(coords=times) as model:
        common = _Builder(roles)
        common.add(switched=False)
        values = common.values | (_summed_over_switches(common) if roles.switched or _inferred(graph) else {})
        for series in (series for series in graph.shown if storable(series.name) not in model.named_vars):
            pm.Deterministic(storable(series.name), values[series.name], dims=_dims(graph, series))
        if roles.log_jacobian:
            pm.Potential("exact observations", tensor(roles.log_jacobian))
    return model


def _inferred(graph: Graph) -> list[str]:
    return [name for name, switch in graph.switches.items() if len(switch.probabilities) > 1]


def _dims(graph: Graph, series: Series) -> str | None:
    return storable(time_dimension(graph, series)) if series.clock and not series.hidden else None


def _summed_over_switches(common: _Builder) -> dict[str, Any]:
    """Add the density summed over the states. A uniform variable then picks one state by its share of that sum."""
    graph, scenarios = common.graph, list(common.graph.scenarios())
    builders = [common.in_state(scenario.constants) for scenario in scenarios]
    logs = pt.stack(
        [sum(b.terms or (), tensor(np.log(s.probability))) for b, s in zip(builders, scenarios, strict=True)]
    )
    total = pm.Potential("switches", pt.logsumexp(logs))
    chosen = (pt.exp(logs - total).cumsum()[:-1] < pm.Uniform("choice of switches")).sum()
    for name in _inferred(graph):
        states = [list(graph.switches[name].states).index(scenario.states[name]) for scenario in scenarios]
        pm.Deterministic(storable(name), pt.as_tensor(np.array(states))[chosen])
    switched = (series.name for series in graph.shown if series.name in common.roles.switched)
    return {name: pt.stack([builder.values[name] for builder in builders])[chosen] for name in switched}


class _Builder:
    """Adds to the model in context. In one state of the switches it collects the log densities in `terms` instead."""

    def __init__(self, roles: Roles) -> None:
        self.roles, self.graph, self.pilot = roles, roles.graph, roles.pilot
        self.constants: dict[str, float] = roles.constants
        self.values: dict[str, Any] = {}
        self.terms: list[Any] | None = None
        self._drawn: dict[Piece, Any] = {}
        self._whole: dict[str, Any] = {}
        self._results: dict[tuple[object, ...], dict[str, Any]] = {}

    def in_state(self, constants: dict[str, float]) -> _Builder:
        """With all that depends on the switches, at the same free variables as every other state."""
        other = copy(self)
        other.constants, other.values, other.terms, other._results = constants, dict(self.values), [], {}
        other.add(switched=True)
        return other

    def add(self, *, switched: bool) -> None:
        """The series and observations that depend on the switches, or those that do not."""
        roles = self.roles
        reads = {
            name: [symbol for piece in (*own, *roles.densities[name]) for symbol in piece.factor.reads]
            for name, own in roles.pieces.items()
            if (name in roles.switched) == switched
        }
        for members, recursive in components(reads):
            if not recursive and not switched and self._as_distribution(self.graph[members[0]]):
                continue
            for name in members:
                self._draw(self.graph[name])
            for group, looped in components({n: [s for p in roles.pieces[n] for s in p.reads] for n in members}):
                self._compute(group, looped)
            for name in (name for name in members if roles.densities[name]):
                self._weigh(f"density of {name}", sum(self._density(name, piece) for piece in roles.densities[name]))
        for piece in roles.observations:
            if any(symbol.name in roles.switched for symbol in piece.factor.reads) == switched:
                self._observe(piece)

    def _of(self, formula: Formula, piece: Piece) -> Any:
        return compute(formula, partial(self._leaf, piece), on_tensors)

    def _leaf(self, piece: Piece, leaf: Name | Computed) -> Any:
        if isinstance(leaf, Computed):
            if (key := (leaf.source, leaf.arguments)) not in self._results:
                arguments = [self._of(argument, piece) for argument in leaf.arguments]
                self.pilot.of(leaf, piece)  # it has not yet run what only an observation reads
                self._results[key] = results_of(leaf.source, arguments, *self.pilot.calls[key])
            result = self._results[key][leaf.function]
            return interpolated(result, piece.factor.positions) if result.ndim else result
        if leaf.name in self.graph.series:
            value = self.values[leaf.name]
            return interpolated(value, piece.located[leaf]) if value.ndim else value
        if leaf == OWN:
            return self._drawn[piece]
        return self.constants[leaf.name] if leaf.name in self.constants else piece.columns[leaf.name]

    def _joined(self, series: Series, parts: dict[Piece, Any]) -> Any:
        """A series from the values of its pieces."""
        if series.clock is None:
            return tensor(*parts.values()).reshape(())
        columns = [tensor(part) + np.zeros(len(piece.nodes)) for piece, part in parts.items()]
        whole = pt.concatenate(columns) if len(columns) > 1 else columns[0]
        return picked(whole, np.concatenate([piece.nodes for piece in parts]).argsort())

    def _start(self, series: Series, nodes: Any) -> dict[str, Any]:
        """The arguments that make a sampler start near the run without noise."""
        centre, scale = (
            own[series.name][0, nodes if series.clock else 0] for own in (self.pilot.values, self.pilot.sds)
        )
        centre = np.where(np.isfinite(centre), centre, 1.0)
        scale = np.where(np.isfinite(scale) & (scale > 0), scale, 0.5)
        return {"default_transform": Scaled(centre, scale), "initval": centre, "shape": centre.shape}

    def _as_distribution(self, series: Series) -> bool:
        """Declare a series that PyMC has a distribution for."""
        pieces, name = self.roles.pieces[series.name], storable(series.name)
        if any(piece.kind != "free" or piece.factor.sd == FLAT for piece in pieces):
            return False
        if prior := pieces[0].factor.prior:
            self.values[series.name] = prior_variable(name, prior)
            return True
        mean, sd = (self._joined(series, {p: self._of(getattr(p, key), p) for p in pieces}) for key in ("mean", "sd"))
        start = self._start(series, slice(None))
        self.values[series.name] = pm.Normal(name, mean, sd, dims=_dims(self.graph, series), **start)
        return True

    def _draw(self, series: Series) -> None:
        """Declare what the sampler gives the pieces of a series."""
        for kind, suffix in (("free", "free slices"), ("noise", "noise")):
            pieces = [piece for piece in self.roles.pieces[series.name] if piece.kind == kind]
            if not pieces or pieces[0] in self._drawn:
                continue
            nodes = np.sort(np.concatenate([piece.nodes for piece in pieces]))
            whole, start = len(nodes) == series.count, self._start(series, nodes)
            name = storable(series.name if whole and kind == "free" else f"{series.name}, {suffix}")
            dims = _dims(self.graph, series) if whole else None
            drawn = (
                pm.Flat(name, dims=dims, **start)
                if kind == "free"
                else pm.Normal(name, shape=start["shape"], dims=dims)
            )
            for piece in pieces:
                self._drawn[piece] = picked(drawn, nodes.searchsorted(piece.nodes)) if series.clock else drawn
            if whole and kind == "free":
                self._whole[series.name] = drawn

    def _compute(self, group: list[str], looped: bool) -> None:
        pieces = {name: self.roles.pieces[name] for name in group}
        if looped:
            found = Recursion(self.graph, pieces, self._of).values()
            self.values |= {name: value if self.graph[name].clock else value[0] for name, value in found.items()}
        elif (name := group[0]) in self._whole:
            self.values[name] = self._whole[name]
        else:
            self.values[name] = self._joined(self.graph[name], {p: self._of(p.formula, p) for p in pieces[name]})

    def _density(self, name: str, piece: Piece) -> Any:
        value = picked(self.values[name], piece.nodes) if self.graph[name].clock else self.values[name]
        if piece.factor.prior:
            return log_prior(piece.factor.prior, value)
        return pm.logp(pm.Normal.dist(*(tensor(self._of(part, piece)) for part in (piece.mean, piece.sd))), value).sum()

    def _weigh(self, name: str, log_density: Any) -> None:
        if self.terms is None:
            pm.Potential(_unused(name), log_density)
        else:
            self.terms.append(log_density)

    def _observe(self, piece: Piece) -> None:
        factor, label = piece.factor, piece.factor.origin.label
        mean, sd = (tensor(self._of(part, piece)) for part in (piece.mean, piece.sd))
        if factor.noise == "term":
            self._weigh(f"{label}, term", tensor(factor.power) * mean.sum())
            return
        family, arguments = {
            "normal": (pm.Normal, {"mu": mean, "sigma": sd}),
            "laplace": (pm.Laplace, {"mu": mean, "b": sd}),
            "student-t": (pm.StudentT, {"nu": tensor(factor.freedom), "mu": mean, "sigma": sd}),
        }[factor.noise]
        values = np.zeros(len(factor.positions)) if factor.values is None else factor.values
        if factor.origin.kind == "evidence" and factor.power == 1 and self.terms is None:
            family(_unused(label), **arguments, observed=values)
        else:
            self._weigh(label, tensor(factor.power) * pm.logp(family.dist(**arguments), values).sum())


def _unused(label: str) -> str:
    """The label, with a number if the model has that name."""
    model, stem = pm.modelcontext(None), storable(label).replace("::", ": :")
    taken = {*model.named_vars, *model.coords}
    return next(name for name in (f"{stem} ({n})" if n > 1 else stem for n in count(1)) if name not in taken)
