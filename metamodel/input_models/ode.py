"""ODEs written as equations or as reactions."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from metamodel.errors import InputError, Place, at, unknown
from metamodel.formulas import Call, Formula, Name, Number, names, quantities
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.parts import Described, OutputField, Physical, shorthand
from metamodel.input_models.reaction import ReactionField
from metamodel.ode.equations import Equations, Jump
from metamodel.spec import Expression, Label, Real, Spec


class State(Physical):
    """A state, with its `initial` value and its `rate` of change. Reactions add to that rate.

    A number or formula stands for ``State(initial)``.
    """

    positional = ("initial", "rate")

    initial: Expression = Number(0.0)
    rate: Expression | None = None

    if TYPE_CHECKING:

        def __init__(self, initial: object = 0, rate: object = None, **fields: Any) -> None: ...


class Event(Spec):
    """At each `time`, states are `set` to new values, or have amounts added, as by a dose."""

    positional = ("time",)

    time: Annotated[
        tuple[Expression, ...],
        BeforeValidator(lambda t: list(t) if isinstance(t, list | tuple | range) or getattr(t, "ndim", 0) else [t]),
    ]
    add: dict[Label, Expression] = Field(default_factory=dict)
    set: dict[Label, Expression] = Field(default_factory=dict)

    if TYPE_CHECKING:

        def __init__(self, time: object, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (self.add or self.set) or self.add.keys() & self.set.keys():
            raise InputError("name each state that changes under either 'add' or 'set'.")
        return self


class Ode(OdeModel):
    """Ordinary differential equations. Formulas use any name in the model, and ``time``.

    >>> decay = Ode("decay", parameters={"k": 0.5}, states={"y": State(initial=1, rate="-k*y")})
    >>> round(decay.simulate(times=[2])["y"].item(), 6)
    0.367879
    """

    kind: Literal["ode"] = "ode"
    states: dict[Label, Annotated[State, shorthand("initial", State)]] = Field(min_length=1)
    definitions: dict[Label, OutputField] = Field(default_factory=dict)
    reactions: tuple[ReactionField, ...] = ()
    events: tuple[Event, ...] = ()
    start_time: Real = 0.0

    if TYPE_CHECKING:

        def __init__(self, name: str, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        known = self._declared()
        for place, formula in self._formulas():
            with at(*place):
                if formula is None:
                    raise InputError("give it a formula.")
                if found := quantities(formula):
                    raise InputError(f"within a model, numbers are bare. Remove the unit from {found[0]}.")
                for symbol in names(formula):
                    if symbol.name not in known and symbol.name not in ("time", "pi"):
                        raise unknown("name", symbol.name, [*known, "time"])
                    if symbol.lag:
                        raise InputError(f"an ODE has no earlier slices. Remove the lag from {symbol}.")
        for place, name in self._changed():
            if name not in self.states:
                with at(*place):
                    raise unknown("state", name, self.states)
        for name in self.states.keys() - {name for _, name in self._changed()}:
            if self.states[name].rate is None:
                raise InputError(
                    "nothing changes this state. Give it a 'rate' (0 keeps it constant).", ("states", name)
                )
        reads = self.equations.definitions | self.equations.initial
        try:
            TopologicalSorter({name: [s.name for s in names(own)] for name, own in reads.items()}).prepare()
        except CycleError as error:
            raise InputError(
                f"{' → '.join(error.args[1])} is a cycle of definitions and initial values. Break it."
            ) from None
        return self

    def _declared(self) -> dict[str, str]:
        known: dict[str, str] = {}
        own = {name for name, output in self.outputs.items() if output.formula is not None}
        for key in ("parameters", "inputs", "states", "definitions", "outputs"):
            for name in own if key == "outputs" else getattr(self, key):
                if known.setdefault(name, key) != key:
                    raise InputError(f"{name} is also one of the {known[name]}. Rename one of them.", (key, name))
        return known

    def _formulas(self) -> Iterator[tuple[Place, Formula | None]]:
        for name, state in self.states.items():
            yield ("states", name, "initial"), state.initial
            yield ("states", name, "rate"), state.rate or Number(0.0)
        yield from ((("definitions", name), own.formula) for name, own in self.definitions.items())
        yield from ((("outputs", name), own.formula or Name(name)) for name, own in self.outputs.items())
        yield from ((("reactions", index), reaction.flux) for index, reaction in enumerate(self.reactions))
        for index, event in enumerate(self.events):
            yield from ((("events", index), one) for one in (*event.time, *event.add.values(), *event.set.values()))

    def _changed(self) -> Iterator[tuple[Place, str]]:
        for index, reaction in enumerate(self.reactions):
            # A parameter or input may take part in a reaction, as a ligand in excess does, and is not used up.
            fixed = self.parameters.keys() | self.inputs.keys()
            yield from ((("reactions", index), name) for name in reaction.changes if name not in fixed)
        for index, event in enumerate(self.events):
            yield from ((("events", index), name) for name in (*event.add, *event.set))

    @property
    def available(self) -> Mapping[str, Described]:
        known: dict[str, Described] = {**self.states, **self.definitions, **self.inputs}
        return known | {name: own for name, own in self.outputs.items() if own.unit or own.doc or name not in known}

    @property
    def default_outputs(self) -> tuple[str, ...]:
        return tuple(self.outputs or self.states)

    @cached_property
    def equations(self) -> Equations:
        terms: dict[str, list[Formula]] = {name: [state.rate or Number(0.0)] for name, state in self.states.items()}
        for reaction in self.reactions:
            for name, change in reaction.changes.items():
                terms.get(name, []).append(change * reaction.flux)
        named = {name: own.formula for name, own in (*self.definitions.items(), *self.outputs.items()) if own.formula}
        jumps = [
            Jump(time, event.set | {name: Name(name) + amount for name, amount in event.add.items()}, required=True)
            for event in self.events
            for time in event.time
        ]
        return Equations(
            parameters=tuple(self.parameters),
            rates={name: Call("+", tuple(own)) for name, own in terms.items()},
            initial={name: state.initial for name, state in self.states.items()},
            definitions=named | ({} if "pi" in self._declared() else {"pi": Number(math.pi)}),
            inputs=tuple(self.inputs),
            jumps=tuple(jumps),
            start=self.start_time,
        )
