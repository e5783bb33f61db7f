"""The converted models of a metamodel: the part of each, their pilot, and the graph of their fitted networks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from metamodel.conversion.networks import Part
from metamodel.conversion.task import Design, Task
from metamodel.conversion.training import Trainer
from metamodel.errors import InputError, at
from metamodel.graph import Graph, Series
from metamodel.graph.evidence import Evidence
from metamodel.inference.labels import all_nodes
from metamodel.inference.nonlinear.conditional import Conditional
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Clock, Network

if TYPE_CHECKING:
    from metamodel.graph import Metamodel

PILOT_DRAWS, PILOT_RUNS, PILOT_ROUNDS = 200, 6, 4


def parts(metamodel: Metamodel) -> dict[str, Part]:
    """What the couplers and the evidence ask of each, found by compiling them against all that it could offer."""
    converted, clock, offers = metamodel.converted, metamodel.time, {}
    for name, own in converted.items():
        for index, entry in enumerate(metamodel.evidence if own.belief else ()):
            if own.belief and entry.digest in own.belief.data:
                message = f"{name} was calibrated on these data, so they would count twice. Leave them out here."
                raise InputError(message, ("evidence", index))
        with at("models", name):
            every = own.model.parameters.keys() | own.model.inputs.keys()
            task = own.task(clock, every, own.model.available)
            offers[name] = Part(replace(task, parameters=()), read=every).outline()
    graph = metamodel.compile(offers)
    originals = {copy: name for copies in graph.copies.values() for name, copy in copies.items()}
    outer = [factor for factor in graph.factors if factor.origin.kind != "model"]
    read = {originals.get(symbol.name, symbol.name) for factor in outer for symbol in factor.reads}
    driven = {name: f.origin for f in outer if f.target and (name := originals.get(f.target, f.target))}

    found = {}
    for model, own in converted.items():
        names = {f"{model}.{name}": name for name in offers[model].variables}
        for name in (name for name in names.keys() & driven.keys() if graph[name].variable.role == "output"):
            raise InputError(
                f"{name} is an output of a model that runs, so other values for it would not act on that model. "
                "Declare an input there and couple that, or use an agree.",
                driven[name].place,
            )
        if stated := offers[model].time:
            _check_start(graph, own.model, stated, converted)
            if clock and stated.step != clock.step and own.clock(None) is None:
                _check_bare_times(metamodel, graph, model, stated)
        inputs = (name for name in names if names[name] in own.model.inputs and name in read)
        agreed = {names[name] for name in inputs if name not in driven and graph.agreements(name)}
        coupled, used = ({names[name] for name in names.keys() & some} for some in (driven.keys(), read))
        found[model] = Part(
            own.task(clock, coupled | agreed, used), own.belief, own.trust, used, coupled | agreed, agreed
        )
    return found


def _check_start(graph: Graph, model: Simulator, clock: Clock, converted: Collection[str]) -> None:
    """Until its clock starts an input keeps its first value, which is wrong if another model's course drives it."""
    if model.start is not None and clock.start > model.start + 1e-9 * clock.step:
        courses = (series.name for series in graph.shown if series.clock and series.model in converted)
        moving = graph.downstream(name for name in courses if graph.role(name) == "output")
        for name in (name for name in model.inputs if f"{model.name}.{name}" in moving):
            raise InputError(
                f"{model.name} starts at {model.start:g}, but its input {name} is coupled only from {clock.start:g} "
                f"on. Start its clock at {model.start:g}.",
                ("models", model.name),
            )


def _check_bare_times(metamodel: Metamodel, graph: Graph, name: str, clock: Clock) -> None:
    """For a model that takes the metamodel's clock, in a unit of its own."""
    for index, entry in enumerate(metamodel.evidence):
        if not isinstance(entry, Evidence) or graph[entry.variable].model != name or entry.data.time_unit:
            continue
        outer, times = metamodel.time, entry.data.times
        if outer and times is not None and times.any() and not outer.outside(outer.positions(times)).any():
            raise InputError(
                f"{name} counts {clock.unit} and the metamodel {outer.unit}, so these times may be in either. Give "
                f"their unit, in a heading such as 'time ({outer.unit})' or as the time_unit of a Dataset.",
                ("evidence", index),
            )


def instances(graph: Graph, task: Task) -> Iterator[dict[str, Series]]:
    """The series of a model's parameters, inputs and outputs: as it stands, then in each condition that changes it."""
    names = {name: f"{task.model.name}.{name}" for name in (*task.parameters, *task.inputs, *task.outputs)}
    for copies in ({}, *(own for own in graph.copies.values() if own.keys() & names.values())):
        yield {name: graph.series[copies.get(whole, whole)] for name, whole in names.items()}


def design_from(task: Task, values: Mapping[str, Floats], count: int) -> Design:
    """From draws of its parameters and inputs."""
    parameters = np.reshape([values[name] for name in task.parameters], (-1, count)).T
    slices = task.clock.count if task.clock else 1
    return Design(parameters, np.reshape([values[name] for name in task.inputs], (-1, count, slices)).swapaxes(0, 1))


class Assembly:
    """A trainer for each converted model that has outputs, once all have their first fits."""

    def __init__(self, metamodel: Metamodel, executor: Any = None) -> None:
        self.metamodel, self.rng = metamodel, np.random.default_rng(0)
        self.trainers = {
            name: Trainer(metamodel.converted[name], part, executor)
            for name, part in metamodel.parts.items()
            if part.task.outputs
        }
        waiting = {name: trainer for name, trainer in self.trainers.items() if trainer.unknown}
        for name in (name for name in self.trainers if name not in waiting):
            with at("models", name):
                self.trainers[name].begin({})
        self._pilot(waiting)

    def graph(self, rough: Mapping[str, Network] | None = None) -> Graph:
        """Of the fitted networks, but for any `rough` ones."""
        networks, trainers = dict(rough or {}), self.trainers
        networks |= {n: own.part.network(own.learned.variables) for n, own in trainers.items() if n not in networks}
        return self.metamodel.compile(networks)

    def _pilot(self, waiting: dict[str, Trainer]) -> None:
        """Each is fitted once all that feeds it is. In a loop, a few runs of each stand for it while the others run."""
        outputs: dict[str, dict[str, Floats] | None] = dict.fromkeys(waiting)
        rounds = 0
        while waiting:
            graph = self.graph({name: own.part.rough(outputs[name]) for name, own in waiting.items()})
            draws = self._draws(graph, waiting)
            unsure = graph.downstream([f"{name}.{one}" for name, own in waiting.items() for one in own.task.outputs])
            ready = [
                name
                for name, own in waiting.items()
                if not any(f"{name}.{one}" in unsure or one in own.part.agreed for one in own.unknown)
            ]
            if not ready and (rounds := rounds + 1) > PILOT_ROUNDS:  # those that learn nothing go first, and help
                exact = [name for name, own in waiting.items() if own.task.model.differentiable]
                ready, rounds = exact[:1] or list(waiting), PILOT_ROUNDS - 2
            for name in ready:
                with at("models", name):
                    (own := waiting.pop(name)).begin({one: draws[name][one] for one in own.unknown})
            for name, own in waiting.items() if not ready else ():
                design = design_from(own.task, draws[name], len(draws[name][own.unknown[0]]))
                rows = self.rng.choice(len(design.parameters), PILOT_RUNS)
                if len(runs := own.run(own.task, design.parameters[rows], design.inputs[rows])):
                    # Keeping half of the last round's runs damps the swing of a negative feedback.
                    last = (outputs[name] if rounds > 2 else None) or runs.outputs
                    outputs[name] = {
                        one: np.concatenate([new, last[one][:PILOT_RUNS]]) for one, new in runs.outputs.items()
                    }

    def _draws(self, graph: Graph, waiting: Mapping[str, Trainer]) -> dict[str, dict[str, Floats]]:
        """For each, its parameters and inputs before any evidence, in all conditions."""
        believed: dict[str, Floats] = {}
        for name, part in self.metamodel.parts.items():
            if belief := part.belief:
                believed |= {
                    f"{name}.{one}": own
                    for one, own in zip(belief.names, belief.draw(PILOT_DRAWS, self.rng).T, strict=True)
                }
        factors = tuple(
            factor
            for factor in graph.factors
            if factor.target or (factor.origin.kind == "coupler" and factor.noise != "term")
        )
        conditional, found = Conditional(replace(graph, factors=factors), believed), {}
        values = believed | conditional.prior_draws(PILOT_DRAWS, self.rng)
        for name, own in waiting.items():
            names = (*own.task.parameters, *own.task.inputs)
            chosen = [instance[one] for instance in instances(graph, own.task) for one in names]
            drawn = conditional.draw(values, self.rng, all_nodes(chosen), sets=PILOT_DRAWS).values
            ends = np.cumsum([series.count for series in chosen[: len(names)]])
            drawn = drawn.reshape(-1, ends[-1])
            blocks = dict(zip(names, np.split(drawn, ends[:-1], axis=1), strict=True))
            if not (usable := np.isfinite(drawn).all(axis=1)).any():
                lost = min(names, key=lambda one: np.isfinite(blocks[one]).all(axis=1).sum())
                raise InputError(
                    f"{name}.{lost} gets no values in a pilot of the metamodel. Drive it, set it or put it in an "
                    f"agree; if it is coupled, convert with ranges={{{lost!r}: (low, high)}}.",
                    ("models", name),
                )
            found[name] = {one: block[usable] for one, block in blocks.items()}
        return found
