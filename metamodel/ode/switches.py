"""Finding the times at which a system's rates switch, so that the solver can stop there."""

from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Any

from metamodel.compiled.tape import STEPS
from metamodel.errors import InputError
from metamodel.formulas import Call, Formula, Name, NonlinearError, Number, evaluate, linear_form, names, substitute
from metamodel.formulas.tree import COMPARISONS
from metamodel.ode.equations import Equations

PHASE = Name("time.phase")
"""The middle of the present segment. A switch reads it in place of time, and so holds one state throughout."""


def needed(definitions: Mapping[str, Formula], formulas: Iterable[Formula]) -> list[str]:
    """The definitions that the formulas use, each after those that it uses."""
    reads: dict[str, list[str]] = {}
    queue = [symbol.name for formula in formulas for symbol in names(formula)]
    for name in queue:
        if name in definitions and name not in reads:
            reads[name] = [symbol.name for symbol in names(definitions[name]) if symbol.name in definitions]
            queue += reads[name]
    try:
        return list(TopologicalSorter(reads).static_order())
    except CycleError as error:
        raise InputError(
            f"{' → '.join(error.args[1])} is a cycle of definitions and initial values. Break it."
        ) from None


class Switches:
    """The `rates` and their `definitions` with each switch reading `PHASE`, and the `times` of the switches."""

    def __init__(self, equations: Equations) -> None:
        self.equations = equations
        declared = (equations.parameters, equations.inputs, equations.rates, equations.definitions)
        self._constant = set(equations.parameters)
        self._timed: dict[str, Formula] = {} if any("time" in part for part in declared) else {"time": Name("time")}
        self.has_time = bool(self._timed)
        self._held = {name for name, rate in equations.rates.items() if not names(rate) and evaluate(rate, {}) == 0}
        """States that only jumps change, and definitions of those."""
        self._clocked = set(self._timed)
        """Time, and definitions of it and of what is held."""
        self._driven = {name: {name} for name in equations.inputs}
        self.sharp_inputs: set[str] = set()
        """The inputs that pass through a function, which may respond to only a narrow range of them."""
        self.times: list[Formula] = []
        self.unlocated: list[Formula] = []
        """The jumps in time that are no comparison of it with constants."""
        self.definitions: dict[str, Formula] = {}
        for name in needed(equations.definitions, equations.rates.values()):
            formula = equations.definitions[name]
            used = {symbol.name for symbol in names(formula)} - self._constant
            if not used:
                self._constant.add(name)
            elif used <= self._timed.keys():
                self._timed[name] = self._expanded(formula)
            if used and used <= self._held | self._clocked:
                (self._held if used <= self._held else self._clocked).add(name)
            self._driven[name] = self._inputs(formula)
            self.definitions[name] = self._phased(formula)
        self.rates = [self._phased(rate) for rate in equations.rates.values()]
        self.times = list(dict.fromkeys(self.times))

        used = {s.name for f in (*self.rates, *self._used(self.rates, self.definitions)) for s in names(f)}
        self.follows_time = self.has_time and "time" in used
        """Whether the rates use time other than in switches."""
        self.width = len(self.rates) + (self.follows_time or not used.isdisjoint(equations.inputs) or not self.rates)
        """The number of states. Time is one more if the rates need it, so that the system is autonomous."""

        moments = [*self.times, *(jump.time for jump in equations.jumps)]
        self._order = needed(equations.definitions, moments)
        used = {s.name for f in (*moments, *self._used(moments, equations.definitions)) for s in names(f)}
        self.parameters = used - equations.definitions.keys()
        """Those that set the time of a switch or a jump."""
        if other := sorted(self.parameters - set(equations.parameters)):
            raise InputError(f"the time of an event can depend only on parameters, not on {other[0]}.")

    @staticmethod
    def _used(formulas: Iterable[Formula], definitions: Mapping[str, Formula]) -> list[Formula]:
        return [definitions[name] for name in needed(definitions, formulas)]

    def _inputs(self, formula: Formula) -> set[str]:
        return {name for symbol in names(formula) for name in self._driven.get(symbol.name, ())}

    def _expanded(self, formula: Formula) -> Formula:
        return substitute(formula, lambda symbol: self._timed.get(symbol.name, symbol))

    def _phased(self, formula: Formula) -> Formula:
        if not isinstance(formula, Call):
            return formula
        if self.equations.inputs and formula.function not in ("+", "negative", "*", "/", "^"):
            self.sharp_inputs |= self._inputs(formula)
        used = {symbol.name for symbol in names(formula)} - self._constant if formula.function in STEPS else None
        if used and used <= self._timed.keys():
            expanded = self._expanded(formula)
            if (time := self._crossing(expanded)) is not None:
                self.times.append(time)
                return substitute(expanded, lambda symbol: PHASE if symbol.name == "time" else symbol)
            phased = Call(formula.function, tuple(map(self._phased, expanded.arguments)))  # type: ignore[attr-defined]
            self.unlocated += [formula] if Name("time") in names(phased) else []
            return phased
        if used and used <= self._held | self._clocked and not used <= self._held:
            self.unlocated.append(formula)
        return Call(formula.function, tuple(map(self._phased, formula.arguments)))

    def _crossing(self, formula: Formula) -> Formula | None:
        assert isinstance(formula, Call)
        if formula.function not in COMPARISONS:
            return None
        try:
            form = linear_form(formula.arguments[0] - formula.arguments[1], {"time"})
        except NonlinearError:
            return None
        return -form.get(None, Number(0.0)) / form[Name("time")]

    def moments(self, parameters: dict[str, Any]) -> list[Any]:
        """The time of each switch, then of each jump, for given values of `self.parameters`."""
        values = dict(parameters)
        for name in self._order:
            values[name] = evaluate(self.equations.definitions[name], values)
        return [evaluate(time, values) for time in (*self.times, *(jump.time for jump in self.equations.jumps))]
