"""Methods with a fixed step, written out on a tape."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

from metamodel.compiled.tape import Tape
from metamodel.ode import tableaus
from metamodel.ode.sparse import Pattern

TIME = -1
"""The direction of a derivative in time, beside those in the states."""


class Flow(NamedTuple):
    """A step of length `h` from the `states`. `rates` takes states, and the share of the step that has gone by."""

    tape: Tape
    states: list[int]
    h: int
    rates: Callable[[list[int], float], list[int]]
    speeds: Mapping[int, int]
    """How fast time and the inputs change, by their nodes at the start of the step."""

    def total(self, weights: Iterable[float], nodes: Iterable[int]) -> int:
        tape = self.tape
        terms = (tape.multiply(tape.number(weight), node) for weight, node in zip(weights, nodes, strict=False))
        return reduce(tape.add, terms, tape.zero)

    def moved(self, start: Sequence[int], weights: Sequence[float], stages: Sequence[list[int]]) -> list[int]:
        """``start + h Σ weight * stage``."""
        tape, result = self.tape, list(start)
        for weight, stage in zip(weights, stages, strict=False):
            length = tape.multiply(tape.number(weight), self.h)
            result = [tape.add(so_far, tape.multiply(length, k)) for so_far, k in zip(result, stage, strict=True)]
        return result


def midpoint(flow: Flow) -> list[int]:
    """Explicit, of order 2."""
    x = flow.states
    return flow.moved(x, [1], [flow.rates(flow.moved(x, [0.5], [flow.rates(x, 0)]), 0.5)])


def classical(flow: Flow) -> list[int]:
    """Runge and Kutta's, of order 4. It ends on the stages' values, so that no rate is needed twice."""
    x, stages = flow.states, [flow.states]
    for gone, ahead in ((0, 0.5), (0.5, 0.5), (0.5, 1)):
        stages.append(flow.moved(x, [ahead], [flow.rates(stages[-1], gone)]))
    mixed = [
        own[0] if len(set(own)) == 1 else flow.total([1 / 3], [flow.total([-1, 1, 2, 1], own)])
        for own in zip(*stages, strict=True)
    ]
    return flow.moved(mixed, [1 / 6], [flow.rates(stages[-1], 1)])


@dataclass(frozen=True)
class Rosenbrock:
    """Linearly implicit and L-stable, in the form of `metamodel.ode.tableaus`. `a` and `c` start at stage 2."""

    gamma: float
    a: Sequence[Sequence[float]]
    c: Sequence[Sequence[float]]
    b: Sequence[float]

    def __call__(self, flow: Flow) -> list[int]:
        tape, x, h = flow.tape, flow.states, flow.h
        slopes = jacobian(flow)
        pattern = Pattern([row.keys() - {TIME} for row in slopes])
        matrix = {
            (i, j): tape.subtract(tape.number((i == j) / self.gamma), tape.multiply(h, slopes[i].get(j, tape.zero)))
            for i, j in pattern.entries
        }
        factors, drifts = pattern.factors(tape, matrix), [row.get(TIME, tape.zero) for row in slopes]
        stages: list[list[int]] = []
        times: list[float] = []  # the stages of time itself, as a state whose rate is 1
        for a, c in zip([(), *self.a], [(), *self.c], strict=True):
            rates = flow.rates(flow.moved(x, a, stages), _dot(a, times))
            times.append(self.gamma * (1 + _dot(c, times)))
            sides = [flow.total([1, *c], own) for own in zip(rates, *stages, strict=True)]
            stages.append(pattern.solution(tape, factors, flow.moved(sides, times[-1:], [drifts])))
        return flow.moved(x, self.b, stages)


def jacobian(flow: Flow) -> list[Mapping[int, int]]:
    """The derivatives of each rate in the states, by their indices, and in `TIME`."""
    seeds = {state: {index: flow.tape.one} for index, state in enumerate(flow.states)}
    seeds |= {node: {TIME: speed} for node, speed in flow.speeds.items()}
    return flow.tape.tangents(flow.rates(flow.states, 0), seeds)


def _dot(weights: Sequence[float], values: Sequence[float]) -> float:
    return round(sum(weight * value for weight, value in zip(weights, values, strict=False)), 14)


_GAMMA, _RODAS = 1 / (2 + math.sqrt(2)), tableaus.STIFF.tolist()

METHODS: dict[str, Callable[[Flow], list[int]]] = {
    "midpoint": midpoint,
    "RK4": classical,
    # Of order 2. Shampine and Reichelt, SIAM J Sci Comput 18:1 (1997).
    "Rosenbrock2": Rosenbrock(_GAMMA, [[0.5 / _GAMMA]], [[-1 / _GAMMA]], [1 / _GAMMA, 1 / _GAMMA]),
    # Of order 3, and stiffly accurate. Sandu et al., Atmos Environ 31:3459 (1997).
    "Rodas3": Rosenbrock(0.5, [[0], [2, 0], [2, 0, 1]], [[4], [1, -1], [1, -1, -8 / 3]], [2, 0, 1, 1]),
    "Rodas5P": Rosenbrock(
        tableaus.GAMMA,
        _RODAS[tableaus.A + 1 : tableaus.A + tableaus.STAGES],
        _RODAS[tableaus.C + 1 : tableaus.C + tableaus.STAGES],
        _RODAS[tableaus.B],
    ),
}
