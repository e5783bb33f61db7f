"""A system of ODEs as formulas: what every kind of ODE model hands to the solver."""

from dataclasses import dataclass, field

from metamodel.formulas import Formula


@dataclass(frozen=True)
class Jump:
    """At `time`, a formula of the parameters, states take new values. All are computed before any is assigned."""

    time: Formula
    values: dict[str, Formula]
    required: bool = False
    """Whether a run fails if the time is before its start or is NaN. Otherwise the jump then never happens."""


@dataclass(frozen=True, eq=False)
class Equations:
    """Formulas use the names of parameters, inputs, states and definitions, and ``time`` unless it is one of those.

    Definitions may come in any order. In `initial`, a state stands for its initial value. A comparison of time with a
    formula of the parameters is a switch, at which the solver stops and starts again. `jumps` at one time happen in
    their order, and an output at the time of one is read after it.
    """

    parameters: tuple[str, ...]
    rates: dict[str, Formula]
    initial: dict[str, Formula]
    definitions: dict[str, Formula] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    jumps: tuple[Jump, ...] = ()
    start: float = 0.0
    rivals: dict[tuple[int, int], str] = field(default_factory=dict)
    """Pairs of jumps that would be wrong if done in turn at one time, each with the reason."""
