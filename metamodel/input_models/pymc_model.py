"""A PyMC model as an input model."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import PlainSerializer

from metamodel.batches import Run, Task, run_batch
from metamodel.batches.run import cause
from metamodel.errors import InputError, at, how_to_install, unknown
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.function_source import as_source, load, name_of
from metamodel.input_models.parts import Parameter, listed
from metamodel.input_models.pymc_graph import Arrays, PymcGraph, Slot
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator, finite_numbers
from metamodel.priors.from_pymc import JointPrior

MAX_OUTPUTS = 10_000


def _named(model: Any) -> str | Path:
    if hasattr(model, "free_RVs"):
        raise InputError("a pm.Model cannot be written to a file. Give the function that builds it in its place.")
    return name_of(model)


class PymcModel(Simulator):
    """A `pm.Model`, or a function that builds one, run forward. Observed values are not conditioned on.

    Free variables are parameters, `pm.Data` are inputs, and deterministics and observed variables are outputs. An entry
    in `parameters` or `inputs` replaces the model's own or, if it has only a unit or a note, adds to it.
    """

    positional = ("name", "model")

    kind: Literal["pymc"] = "pymc"
    model: Annotated[Any, PlainSerializer(lambda model: str(_named(model)))]
    _graph: ClassVar[PymcGraph]  # set on each instance, where it does not count in comparisons

    def __init__(self, name: str, model: Any = None, **fields: Any) -> None:
        with at("model"):
            model = model if hasattr(model, "free_RVs") else as_source(model)
            built = _build(model)
        graph = PymcGraph(built, None if fields.get("times") is None else finite_numbers("the times", fields["times"]))
        for key, own in graph.declared.items():
            with at(key):
                given = _merged(own, listed(fields.get(key, {})), graph.slots)
            fields[key] = given if key == "outputs" and given else own | given
        if not 0 < (count := len(fields["outputs"])) <= MAX_OUTPUTS:
            raise InputError(f"it has {count:,} outputs. " + ("List fewer." if count else "Add a pm.Deterministic."))
        if fields.get("times") is None and graph.times is not None:
            fields["times"] = graph.times.tolist()
        super().__init__(**fields | {"name": name, "model": model})
        vars(self)["_graph"] = graph

    @property
    def start(self) -> float | None:
        return None if self._graph.times is None else float(self._graph.times[0])

    @property
    def differentiable(self) -> bool:
        return any(self._graph.slots[name][0] not in self._graph.random for name in self.outputs)

    def fingerprint(self) -> str:
        return self._graph.digest()

    def run(self, batch: Batch) -> Outcome:
        graph = self._graph
        with at(self.name):
            graph.positions(batch.times)
            if batch.derivatives:
                graph.jacobian(batch.outputs, batch.derivatives)
            outcome = run_batch(batch, Task(self.name, graph.run, graph.digest, bool(graph.random)))
        if not batch.derivatives:
            return outcome
        found = {name: np.stack([np.nan * x] * len(batch.derivatives), axis=1) for name, x in outcome.values.items()}
        for index in np.flatnonzero(np.array(outcome.status) == OK).tolist():
            for place, slopes in enumerate(graph.slopes(Run.of(batch, index, index), batch.derivatives)):
                for name, slope in slopes.items():
                    found[name][index, place] = slope
        return replace(outcome, derivatives=found)

    def draw_parameters(self, count: int, *, seed: int = 0) -> dict[str, Floats]:
        """Joint draws of the free parameters: each is drawn given those that its prior depends on."""
        rng, graph, draws = np.random.default_rng(seed), self._graph, dict[str, Floats]()
        base = Run.of(self.batch(), 0, 0)
        for variable in graph.variables(self.parameters):
            priors = {name: own.prior for name, own in self.parameters.items() if graph.slots[name][0] == variable}
            joint = [prior for prior in priors.values() if isinstance(prior, JointPrior)]
            if not joint or variable not in graph.draws:
                draws |= {name: prior.sample(count, rng) for name, prior in priors.items() if prior}
                continue
            if len(joint) < len(priors):
                raise InputError(f"the elements of {variable} are drawn together. Replace the prior of all, or none.")
            rows = np.empty((count, len(priors)))
            for index, row in enumerate(rows):
                parents = base.parameters | {name: column[index] for name, column in draws.items()}
                row[:] = graph.draws[variable](graph.arguments(parents, base), rng)[0].ravel()
            draws |= zip(priors, rows.T, strict=True)
        return draws

    def _with_parameters(self, parameters: dict[str, Parameter]) -> Self:
        # A copy keeps the compiled graph, and the data as they were when it was taken.
        return self._copy(parameters=parameters)

    def write(self, path: str | Path) -> None:
        with at(self.name, "model"):
            Simulator.write(self._copy(model=_named(self.model)), path)


def _build(given: Any) -> Any:
    try:
        import pymc
    except ImportError:
        raise InputError(f"PyMC is not installed. {how_to_install('pymc')}") from None
    if isinstance(given, pymc.Model):
        return given
    build = load(given)
    try:
        model = build()
    except Exception as error:
        raise InputError(f"building the model failed: {cause(error)}") from error
    if not isinstance(model, pymc.Model):
        raise InputError(f"the function returned {model!r:.60}. Make it return the pm.Model.")
    return model


def _merged(own: Arrays, given: Any, slots: Mapping[str, Slot]) -> Arrays:
    """The user's entries by element. One under the name of an array holds for each of its elements."""
    if not isinstance(given, Mapping):
        raise InputError(f"expected a list of names or a mapping, but got {given!r:.60}.")
    merged: Arrays = {}
    for key, entry in given.items():
        if not (names := [key] if key in own else [name for name in own if slots[name][0] == key]):
            raise unknown("name", str(key), own)
        notes = isinstance(entry, Mapping) and entry.keys() <= {"unit", "doc", "interpolation", "beyond"}
        merged |= {name: {**own[name], **entry} if notes else entry for name in names}
    return merged
