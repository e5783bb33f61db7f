"""A stepped ODE as the variables of a network."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from metamodel.compiled.tape import Tape
from metamodel.formulas import Call, Formula, Name, Number, tabulated
from metamodel.networks import Inner, Variable
from surrogates.ode_start import Start
from surrogates.ode_step import Step
from surrogates.ode_system import System, lowered

VARIABLE = 15
"""What a variable costs in each slice, in additions."""
DEEPEST, LONGEST = 20, 200
_COSTS = {"+": 1, "*": 1, "negative": 0, "max": 1, "min": 1, "where": 1, "/": 4, "sqrt": 4}


class Scheme(NamedTuple):
    """How a system is stepped; see `System.tables`."""

    method: str
    substeps: int
    grading: float = 1.0


def named(tape: Tape, roots: list[int], static: bool = False) -> tuple[list[int], int]:
    """The nodes that are cheaper as variables than written out at each use, and what the roots then cost.

    These are among the nodes that vary or, if `static`, among those that do not.
    """
    nodes = [node for node in tape.reachable(roots) if tape.arguments(node) and tape.varies[node] != static]
    uses, ends = Counter(argument for node in nodes for argument in tape.arguments(node)), set(roots)
    sizes: dict[int, tuple[int, int]] = {}
    chosen, total = [], 0
    for node in nodes:
        operation, parts = tape.nodes[node][0], [sizes.get(argument, (0, 0)) for argument in tape.arguments(node)]
        cost = _COSTS.get(operation, 1 if operation[0] in "<>=!" else 15) + sum(cost for cost, _ in parts)
        depth = 1 + max(depth for _, depth in parts)
        if node in ends or (uses[node] - 1) * cost > VARIABLE or depth >= DEEPEST or cost >= LONGEST:
            chosen.append(node)
            total += cost + VARIABLE
        else:
            sizes[node] = cost, depth
    return chosen, total


class _Writer:
    """Turns a tape into formulas. What is static, and is read by what is not, gets a name of its own."""

    def __init__(self, tape: Tape, prefix: str) -> None:
        self.tape, self.prefix = tape, prefix
        self.leaves: dict[int, Formula] = {}
        self.statics: dict[str, int] = {}

    def write(
        self, roots: Mapping[str, int], stem: str, *, read: bool = True, static: bool = False
    ) -> dict[str, Formula]:
        """The roots, and working variables that are numbered after the `stem`. If `read`, roots can read each other."""
        tape, formulas = self.tape, dict[str, Formula]()
        chosen = named(tape, list(roots.values()), static)[0]
        labels = {node: name for name, node in reversed(list(roots.items())) if read and node in chosen}
        shared = {argument for node in tape.reachable(roots.values()) for argument in tape.arguments(node)}
        working = (node for node in chosen if node in shared and node not in labels)
        labels |= {node: f"{self.prefix}{stem} {index}" for index, node in enumerate(working)}
        for node, name in labels.items():
            formulas[name] = self._spelled(node, labels, static)
        return formulas | {
            name: self._read(node, labels, static) for name, node in roots.items() if name not in formulas
        }

    def _read(self, node: int, labels: Mapping[int, str], static: bool) -> Formula:
        tape = self.tape
        if node in labels:
            return Name(labels[node])
        if not tape.arguments(node):
            return Number(tape.nodes[node][1]) if tape.nodes[node][0] == "number" else self.leaves[node]
        if not (static or tape.varies[node] or tape.nodes[node][0] == "negative"):
            self.statics[name := f"{self.prefix}constant {node}"] = node
            return Name(name)
        return self._spelled(node, labels, static)

    def _spelled(self, node: int, labels: Mapping[int, str], static: bool) -> Formula:
        operation = self.tape.nodes[node][0]
        arguments = [self._read(argument, labels, static) for argument in self.tape.arguments(node)]
        return Call(operation, tuple(arguments))


def stepped(system: System, scheme: Scheme, start: Start | None) -> tuple[dict[str, Variable], dict[str, Formula]]:
    """The working variables, and the formula of each output."""
    task, substeps = system.task, scheme.substeps
    step = Step(system, system.clock.step / substeps if system.is_even(scheme.grading) else None)
    prefix = _prefix([*task.parameters, *task.inputs, *task.outputs])
    carried = [f"{prefix}{index} {name[:100]}".strip() for index, name in enumerate([*system.states, *system.held])]
    writer, tape, following = _Writer(step.tape, prefix), step.tape, step.by(scheme.method)

    def leaf(formula: Formula, varies: bool = True) -> int:
        writer.leaves[node := tape.load("other", len(writer.leaves), varies=varies)] = formula
        return node

    tables = system.tables(substeps, scheme.grading)
    writer.leaves |= {node: Name(name) for name, node in (step.parameters | step.after).items()}
    writer.leaves |= {node: Name(name, 1) for name, node in step.before.items()}
    writer.leaves |= {node: Name(name, 1) for name, node in zip(carried, step.carried, strict=True)}
    writer.leaves |= {node: tabulated(np.append(0.0, tables[name])) for name, node in step.known.items()}
    later = writer.write(dict(zip(carried, following, strict=True)), "stage")

    equations, times = system.equations, system.clock.times
    courses = {"time": times} if system.switches.has_time else {}
    courses |= {name: signal.at(times)[0] for name, signal in system.courses.items()}
    values = {name: tape.number(course[0]) for name, course in courses.items()} | step.parameters | step.after
    solved: dict[str, Formula] = {}
    if start:
        for result in (result for results in start.results for result in results):
            solved[label := f"{prefix}start {len(solved)}"] = start.term(result, *map(Name, task.parameters))
            values[result] = leaf(Name(label), False)
        states = lowered(tape, map(Name, system.states), start.definitions, values)
    else:
        states = lowered(tape, map(Name, system.states), equations.definitions | equations.initial, values)
        states = step.jumped(states, system.opening, values)
    initial = [*states, *(step.after[name] for name in system.held)]
    # The stages have nothing to do in the first slice, so they serve the initial values there.
    first = writer.write(dict(zip(carried, initial, strict=True)), "stage", read=False)
    variables: dict[str, Variable] = {
        name: Inner(first={"mean": first.get(name, 0)}, mean=later.get(name, 0), sd=0, substeps=substeps)
        for name in later | first
    }

    values = {name: leaf(tabulated(course)) for name, course in courses.items()} | step.parameters | step.after
    values |= {name: leaf(Name(own)) for name, own in zip(system.states, carried, strict=False)}
    outputs = lowered(tape, map(Name, task.outputs), equations.definitions, values)
    means = writer.write(dict(zip(task.outputs, outputs, strict=True)), "part", read=False)
    variables |= {name: Inner(mean=mean, sd=0) for name, mean in means.items() if name not in task.outputs}
    statics = solved | writer.write(writer.statics, "factor", static=True)
    variables |= {name: Inner(mean=mean, sd=0, static=True) for name, mean in statics.items()}
    return variables, {name: means[name] for name in task.outputs}


def _prefix(taken: Iterable[str]) -> str:
    return "~" * (1 + max(len(name) - len(name.lstrip("~")) for name in taken))
