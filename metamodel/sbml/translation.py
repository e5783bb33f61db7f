"""A whole file as equations, with what they leave out."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import numpy as np

from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Formula, Name, evaluate, names
from metamodel.input_models.parts import Described
from metamodel.ode.equations import Equations, Jump
from metamodel.sbml.document import load
from metamodel.sbml.events import as_jump, read_events, reads, rivals
from metamodel.sbml.mathml import TIME, ZERO
from metamodel.sbml.source import Source
from metamodel.sbml.system import Quantity, Slot, System
from metamodel.sbml.units import spelled


@dataclass(frozen=True, eq=False)
class Translation:
    """The `equations` are the whole model only if there are no `obstacles` to the compiled solver."""

    equations: Equations
    obstacles: tuple[str, ...]
    remarks: tuple[str, ...]
    slots: dict[str, Slot]
    quantities: dict[str, Quantity]
    """All that can be reported."""
    described: dict[str, Described]
    lines: dict[str, int]
    species: tuple[str, ...]
    varying: set[str]
    time_unit: str | None
    rivals: dict[tuple[int, int], str]
    """Pairs of jumps of which the later must not see what the earlier did, should they happen at one time."""
    foundations: set[str] | None
    """The names that sizes, stoichiometries and initial assignments rest on. None if a stoichiometry may vary."""
    diluted: tuple[str, ...]
    """The concentrations that have a rate rule, in a compartment whose size an assignment rule or an input varies."""
    order: tuple[str, ...]
    """Of states and definitions, so that at the start each uses only those before it."""

    def at_start(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """The initial value of every name, given those of the parameters and inputs."""
        known, formulas = {**values, TIME.name: 0.0}, self.equations.definitions | self.equations.initial
        with np.errstate(all="ignore"):
            for name in self.order:
                known[name] = evaluate(formulas[name], known)
        return known

    def clash(self, values: Mapping[str, Any]) -> str | None:
        """An obstacle that only some values of the parameters and inputs bring about."""
        if not self.rivals:
            return None
        known = self.at_start(values)
        with np.errstate(all="ignore"):
            times = np.broadcast_arrays(*(np.ravel(evaluate(jump.time, known)) for jump in self.equations.jumps))
        if not ((np.diff(ordered := np.sort(times, axis=0), axis=0) == 0) & (ordered[1:] >= 0)).any():
            return None
        return next(
            (why for (i, j), why in self.rivals.items() if ((times[i] == times[j]) & (times[i] >= 0)).any()), None
        )


@lru_cache(maxsize=4)
def translate(source: Source, inputs: tuple[str, ...] = ()) -> Translation:
    """The model in a file, with `inputs` in the place of some of its parameters or species."""
    document, remarks = load(source)
    model = document.getModel()
    system = System(source, model, inputs)
    events = list(read_events(system))
    _check_inputs(system)
    _add_rates(system)
    system.definitions |= system.math.parts
    system.lines |= system.math.lines
    for constraint in model.getListOfConstraints():
        remarks.append(f"{source.where(constraint)}: this constraint is not checked.")

    order = _order(system)
    varying = _settle(system, order)
    outcomes = [as_jump(event, system, varying) for event in events]
    timed = [event for event, outcome in zip(events, outcomes, strict=True) if isinstance(outcome, Jump)]

    formulas = [*system.definitions.values(), *system.initial.values(), *system.rates.values()]
    used = reads(system, formulas + [one for event in events for one in event.formulas])
    for name, slot in list(system.slots.items()):
        if slot.value is None and name not in used:
            del system.slots[name], system.quantities[name]
    jumps = tuple(outcome for outcome in outcomes if isinstance(outcome, Jump))
    return Translation(
        equations=Equations(tuple(system.slots), system.rates, system.initial, system.definitions, inputs, jumps),
        obstacles=(*(why for why in outcomes if isinstance(why, str)), *system.math.obstacles),
        remarks=tuple(dict.fromkeys(remarks + system.remarks)),
        slots=system.slots,
        quantities=system.quantities,
        described=system.described,
        lines=system.lines,
        species=tuple(map(system.name, system.species)),
        varying=varying,
        time_unit=spelled(system.units.time or None),
        rivals=rivals(timed, system),
        foundations=_foundations(system, varying),
        diluted=tuple(_diluted(system, varying)),
        order=order,
    )


def _check_inputs(system: System) -> None:
    known = [name for name in system.quantities if name not in system.definitions or not name.startswith("amount(")]
    for name in system.inputs:
        with at("inputs", name):
            if name not in known:
                raise unknown("parameter or species", name, known)
            if name in system.definitions:
                raise InputError(f"{name} is a reaction. Make a parameter in its kinetic law the input.")


def _add_rates(system: System) -> None:
    """Define what ``rateOf`` refers to."""
    partners = {f"amount({system.name(id)})": system.name(id) for id in system.species}
    partners |= {name: amount for amount, name in partners.items()}

    def rate(name: str, line: int) -> Formula:
        if name in system.initial or name in system.slots:
            return system.rates.get(name, ZERO)
        if name not in partners or partners[name] not in system.initial:
            raise system.source.error(line, f"rateOf({name}) is not supported, since a rule or an input gives {name}.")
        size, other = system.name(system.quantities[name].compartment), rate(partners[name], line)
        if name.startswith("amount("):
            return other * Name(size) + Name(partners[name]) * rate(size, line)
        return (other - Name(name) * rate(size, line)) / Name(size)

    for name, line in system.math.rates.items():
        system.definitions[f"rate({name})"], system.lines[f"rate({name})"] = rate(name, line), line


def _order(system: System) -> tuple[str, ...]:
    formulas = system.definitions | system.initial
    graph = {name: [s.name for s in names(own) if s.name in formulas] for name, own in formulas.items()}
    try:
        return tuple(TopologicalSorter(graph).static_order())
    except CycleError as error:
        cycle = error.args[1]
        message = f"{' → '.join(cycle)} is a cycle of rules and initial values. Break it."
        raise system.source.error(system.lines[cycle[0]], message) from None


def _settle(system: System, order: tuple[str, ...]) -> set[str]:
    """Make each quantity that has only an initial value a definition or a state. Returns the names that vary."""
    varying = {TIME.name, *system.rates, *system.inputs}
    for name in order:
        formula = system.definitions.get(name) or system.initial[name]
        if any(symbol.name in varying for symbol in names(formula)):
            varying.add(name)
        elif name in system.initial and name not in system.rates:
            system.definitions[name] = system.initial.pop(name)
    system.rates = {name: system.rates.get(name, ZERO) for name in system.initial}
    return varying


def _foundations(system: System, varying: set[str]) -> set[str] | None:
    kinds = {id: element.getElementName() for id, element in system.elements.items()}
    counts = [system.name(id) for id, kind in kinds.items() if kind == "speciesReference"]
    if "stoichiometryMath" in system.source.text or varying.intersection(counts):
        return None
    ids = [id for id, kind in kinds.items() if kind in ("compartment", "speciesReference") or id in system.assignments]
    formulas, found = system.definitions | system.initial, set()
    waiting = [Name(system.name(id)) for id in ids]
    while waiting:
        if (name := waiting.pop().name) not in found:
            found.add(name)
            waiting += names(formulas[name]) if name in formulas else []
    return found


def _diluted(system: System, varying: set[str]) -> Iterator[str]:
    for id, species in system.species.items():
        name, size = system.name(id), system.name(species.getCompartment())
        if id in system.rules and name in system.rates and size in varying and size not in system.rates:
            yield name
