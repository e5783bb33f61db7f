"""Events at known times, as jumps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from metamodel.formulas import Call, Formula, Name, NonlinearError, Number, evaluate, linear_form, names, substitute
from metamodel.ode.equations import Jump
from metamodel.ode.layout import ROUNDING
from metamodel.sbml.mathml import ONE, TIME, ZERO, call
from metamodel.sbml.system import System

NEVER = Number(-1.0)
"""The time of a jump that does not happen: before the start."""
MAX_ALIASES = 4
"""How many rules deep a trigger is searched for time."""

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "=="}


@dataclass(frozen=True)
class Event:
    """An event, with the `values` that it gives to states."""

    element: Any
    trigger: Formula
    delay: Formula
    priority: Formula
    values: dict[str, Formula]

    def __str__(self) -> str:
        return " ".join(f"the event {self.element.getId()} on line {self.element.getLine()}".split())

    @property
    def formulas(self) -> list[Formula]:
        return [self.trigger, self.delay, self.priority, *self.values.values()]


def read_events(system: System) -> Iterator[Event]:
    for element in system.model.getListOfEvents():
        if element.getTrigger() is None:
            raise system.source.error(element, "this event has no trigger. Give it one, or remove it.")
        values = {}
        for assignment in element.getListOfEventAssignments():
            value, id = system.math.read(assignment), assignment.getVariable()
            if id in system.stored:
                # A concentration is assigned in the compartment as it was before the event.
                state, scale = system.stored[id]
                values[state] = value if scale == ONE else scale * value
            else:
                system.remarks.append(f"{system.source.where(assignment)}: {id} is an input, so events leave it alone.")
        parts = (element.getTrigger(), element.getDelay(), element.getPriority())
        trigger, delay, priority = (ZERO if part is None else system.math.read(part) for part in parts)
        yield Event(element, trigger, delay, priority, values)


def reads(system: System, formulas: Iterable[Formula]) -> set[str]:
    """Every name that the formulas depend on, directly or through definitions."""
    found: set[str] = set()
    waiting = list(formulas)
    while waiting:
        new = {symbol.name for symbol in names(waiting.pop())} - found
        found |= new
        waiting += [system.definitions[name] for name in new if name in system.definitions]
    return found


def as_jump(event: Event, system: System, varying: set[str]) -> Jump | str:
    """The jump, or why the event is not one."""
    if (crossing := _crossing(event.trigger, system, varying)) is None:
        return f"the trigger of {event} is not a comparison of time with constants"
    if event.delay != ZERO:
        return f"{event} has a delay"
    if event.element.isSetPriority():
        return f"{event} has a priority"
    for id in system.rules:
        if id in system.species and system.name(id) in system.rates:
            size = system.symbols[system.species[id].getCompartment()]
            if reads(system, [size]) & event.values.keys():
                return f"{event} resizes the compartment of {id}, which has a rate rule"
    # A trigger fires when it turns true. Before Level 3, it counts as true just before the start.
    armed = system.model.getLevel() > 2 and not event.element.getTrigger().getInitialValue()
    return Jump(_moment(*crossing, armed), event.values)


def rivals(events: list[Event], system: System) -> dict[tuple[int, int], str]:
    """The pairs that jumps would get wrong at one time: the later must not see what the earlier assigns."""
    needs = [reads(system, e.values.values()) if e.element.getUseValuesFromTriggerTime() else set() for e in events]
    labels = list(map(str, events))
    return {
        (first, second): f"{labels[first]} and {labels[second]} happen at once, and one reads what the other assigns"
        for first, second in combinations(range(len(events)), 2)
        if needs[second] & events[first].values.keys()
    }


def _crossing(trigger: Formula, system: System, varying: set[str]) -> tuple[str, Formula] | None:
    """The sign and moment, if the trigger comes to a comparison such as ``time >= moment``."""

    def written_out(symbol: Name) -> Formula:
        return system.definitions.get(symbol.name, symbol) if symbol.name in varying else symbol

    for _ in range(MAX_ALIASES):
        trigger = substitute(trigger, written_out)
        if not {symbol.name for symbol in names(trigger)} & varying <= {TIME.name, *system.definitions}:
            return None
    if not isinstance(trigger, Call) or trigger.function not in _MIRRORED:
        return None
    try:
        form = linear_form(trigger.arguments[0] - trigger.arguments[1], varying)
    except NonlinearError:
        return None
    if form.keys() - {None} != {TIME} or names(form[TIME]) or not (slope := float(evaluate(form[TIME], {}))):
        return None
    return trigger.function if slope > 0 else _MIRRORED[trigger.function], form.get(None, ZERO) / -slope


def _moment(sign: str, moment: Formula, armed: bool) -> Formula:
    at_start = call("where", call(sign, ZERO, moment), ZERO if armed else NEVER, NEVER)
    if sign in ("<", "<="):
        return at_start
    if sign == ">":
        # This fires just after the moment, so an output at the moment itself is read before it.
        return call("where", call(">=", moment, ZERO), moment * (1 + 4 * ROUNDING) + 1e-100, at_start)
    return call("where", call(">", moment, ZERO), moment, at_start)
