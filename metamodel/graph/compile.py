"""From a metamodel's declarations to its factor graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from metamodel.errors import InputError, Place, at
from metamodel.formulas import Name, Number, names
from metamodel.graph.coupler import Coupler
from metamodel.graph.factor import FLAT, REFERENCES, Factor, Origin, distinct
from metamodel.graph.graph import Graph
from metamodel.graph.loops import with_loops_opened
from metamodel.graph.scope import Scope
from metamodel.networks import Clock, Fitted, Inner, Network, Variable


def compile_graph(
    clock: Clock | None,
    networks: Mapping[str, Network],
    references: Mapping[str, Variable],
    couplers: Sequence[Coupler],
) -> Graph:
    """The graph without evidence."""
    scope = _declare(clock, networks, references)
    declared: list[Factor] = []
    for series in list(scope.graph.series.values()):
        if series.model == REFERENCES:
            origin = Origin("reference", series.name, (series.name,), ("references", series.local_name))
        else:
            place = ("models", series.model, "variables", series.local_name)
            origin = Origin("model", f"prior of {series.name}", (series.name,), place)
        with at(*origin.place):
            variable = series.variable
            if series.model == REFERENCES:
                phases = scope.reference(series)
            else:
                qualify = networks[series.model].qualify
                phases = [(qualify(mean, variable), qualify(sd or FLAT, variable)) for _, mean, sd in variable.phases]
            scope.phases[series.name] = phases or [(Number(0.0), FLAT)]
            declared += scope.declared(origin, series)
    fitted = {name: network for name, network in networks.items() if isinstance(network, Fitted)}
    declared += [term for network in fitted.values() for term in _terms(network)]

    coupled, drivers = _couple(scope, couplers)
    factors = [*(f for f in declared if f.target not in drivers), *(f for f in coupled if not f.check)]
    factors = [*_with_stated_noise(scope, factors), *scope.working]
    if inputs := [name for name in drivers if scope[name].model in fitted and scope[name].variable.role == "input"]:
        factors = with_loops_opened(scope, factors, inputs)
    parts: dict[Place, Network | Coupler] = {("models", name): network for name, network in networks.items()}
    parts |= {("couplers", index): coupler for index, coupler in enumerate(couplers)}
    graph = replace(
        scope.graph,
        own=tuple(factor for factor in declared if factor.origin.kind == "model"),
        factors=tuple(factors),
        checks=tuple(factor for factor in coupled if factor.check),
        trust={place: part.trust for place, part in parts.items() if part.trust < 1},
    )
    if graph.trust:
        from metamodel.graph.modules import Modules

        for width in graph.learned_widths()[:1] if Modules(graph).count > 1 else ():
            raise InputError(
                "the width of an agreement can be learned only where all trust is two-way. Fix it, or use a drive.",
                graph.conditionals(width)[0].origin.place,
            )
    return graph


def _declare(stated: Clock | None, networks: Mapping[str, Network], references: Mapping[str, Variable]) -> Scope:
    refinements = {name: own.refinement if isinstance(own, Fitted) else 1 for name, own in networks.items()}
    clock = stated or next((own.time.finer(1 / refinements[name]) for name, own in networks.items() if own.time), None)
    scope = Scope(with_numbers(Graph(clock, {}, (), (), (), {}, {}), networks), networks)
    for model, network in networks.items():
        # Another model's clock would repeat a static model, and its evidence, in every slice.
        own = network.time or stated or (clock if clock and network.needs_clock else None)
        for name, variable in network.variables.items():
            if isinstance(variable, Inner):
                scope.declare(f"{model}.{name}", variable, own and own.finer(variable.substeps), hidden=True)
            else:
                scope.declare(f"{model}.{name}", variable, own, refinement=refinements[model])
    for name, variable in references.items():
        refinement = max(refinements.values())
        scope.declare(f"{REFERENCES}.{name}", variable, clock and clock.finer(refinement), refinement=refinement)
    return scope


def _terms(network: Fitted) -> Iterator[Factor]:
    for label, term in network.terms.items():
        mean = network.qualify(term, Variable(mean=0, sd=0))
        about = tuple(dict.fromkeys(symbol.name for symbol in names(mean)))
        origin = Origin("model", f"{label} of {network.name}", about, ("models", network.name))
        yield Factor(origin, None, mean, Number(1.0), None, np.zeros(1), noise="term")


def _with_stated_noise(scope: Scope, factors: Sequence[Factor]) -> list[Factor]:
    """The noise of a coupler or reference holds in each slice that the user stated, and a finer clock keeps that."""

    def noisy(factor: Factor) -> bool:
        return factor.sds is not None or factor.sd not in (Number(0.0), FLAT)

    own = [f for f in factors if f.target and f.origin.kind != "model" and scope[f.target].refinement > 1]
    targets = [scope[name] for name in dict.fromkeys(str(factor.target) for factor in own if noisy(factor))]
    noises = {target.name: scope.working_variable(target, target.stated) for target in targets}
    result = []
    for factor in factors:
        if factor.target in noises:
            noise, times = noises[factor.target], scope[factor.target].refinement
            if (kept := factor.positions % times == 0).any():
                sds = None if factor.sds is None else factor.sds[kept]
                positions = factor.positions[kept] / times
                result.append(
                    Factor(factor.origin, noise.name, Number(0.0), factor.sd, noise.clock, positions, sds=sds)
                )
            factor = replace(factor, mean=factor.mean + Name(noise.name), sd=Number(0.0), sds=None)
        result.append(factor)
    return result


def _couple(scope: Scope, couplers: Sequence[Coupler]) -> tuple[list[Factor], dict[str, int]]:
    factors: list[Factor] = []
    drivers: dict[str, int] = {}
    for index, coupler in enumerate(couplers):
        with at("couplers", index):
            for factor in distinct(list(coupler.factors(scope, ("couplers", index))), factors):
                if factor.target and drivers.setdefault(factor.target, index) != index:
                    raise InputError(
                        f"{factor.target} is already given its values by couplers.{drivers[factor.target]}. "
                        "Combine the two in one drive or one pool, or make one of the couplers an agree."
                    )
                if factor.target and scope[factor.target].variable.calibrated and not factor.pooled:
                    raise InputError(
                        f"{factor.target} is calibrated, and replacing its distribution would discard its data. "
                        "Join it with an agree, or observe it."
                    )
                factors.append(factor)
    return factors, drivers


def with_numbers(graph: Graph, networks: Mapping[str, Network]) -> Graph:
    """The graph with the constants and switches that the networks have now."""
    return replace(
        graph,
        constants={
            f"{m}.{name}": value for m, network in networks.items() for name, value in network.constants.items()
        },
        switches={
            f"{m}.{name}": switch for m, network in networks.items() for name, switch in network.switches.items()
        },
    )
