"""A saved surrogate: a NumPy archive of plain arrays, one of which is a description in JSON."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError

from metamodel import plugins
from metamodel.conversion.declared import Declared
from metamodel.conversion.learned import Learned, Score
from metamodel.conversion.networks import own_course
from metamodel.conversion.task import Runs, Task
from metamodel.errors import InputError
from metamodel.files.archive import read_arrays
from metamodel.files.atomic import replacing
from metamodel.input_models.parts import PHYSICAL
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Clock
from metamodel.spec import File

if TYPE_CHECKING:
    from metamodel.conversion.surrogate import Surrogate

FORMAT = 1
_SETTINGS = {"using", "runs", "seconds", "ranges", "timescale", "tolerance", "seed"}


class Saved(NamedTuple):
    fields: dict[str, Any]
    """Of a `Surrogate`."""
    learned: Learned | None


def write(surrogate: Surrogate, learned: Learned | None, path: str | Path) -> None:
    """All of it or nothing."""
    model, task = surrogate.model, learned.task if learned else surrogate.task()
    try:
        parameters = {name: own.model_dump(mode="json", exclude_none=True) for name, own in model.parameters.items()}
    except PydanticSerializationError:
        raise InputError(f"a prior of {model.name} cannot be written to a file. Use a built-in family.") from None
    inputs = {name: model.inputs[name].model_dump(include={"unit", "doc"}) for name in task.inputs}
    for name, declared in inputs.items():
        if (course := own_course(task, name)) is not None:
            declared |= (
                {"values": dict(zip(task.clock.times, course, strict=True))} if task.clock else {"value": course[0]}
            )
    outputs = {
        name: model.available[name].model_dump(mode="json", include=PHYSICAL, exclude_none=True)
        for name in task.outputs
    }
    about = {
        "format": FORMAT,
        "model": {"name": model.name, "doc": model.doc, "time_unit": model.time_unit}
        | {"parameters": parameters, "inputs": inputs, "outputs": outputs},
        "settings": {key: getattr(surrogate, key) for key in sorted(_SETTINGS)},
        "clock": task.clock and task.clock.model_dump(),
        "varied": task.parameters,
        "static": sorted(task.static),
        "stochastic": task.stochastic,
        "method": learned and learned.method,
        "scores": learned and learned.scores,
    }
    arrays = _flat(belief=surrogate.belief.state() if surrogate.belief else {}) | (
        arrays_of(learned) if learned else {}
    )
    with replacing(path) as stream:
        np.savez_compressed(stream, allow_pickle=False, about=json.dumps(about), **arrays)


def arrays_of(learned: Learned) -> dict[str, Any]:
    """Its state and its runs."""
    runs = {"parameters": learned.runs.parameters, "inputs": learned.runs.inputs, "focus": learned.runs.focus}
    return _flat(state=learned.state, runs=runs, outputs=learned.runs.outputs)


def learned_from(task: Task, about: Mapping[str, Any], arrays: Mapping[str, Any]) -> Learned:
    """The inverse of `arrays_of`, given the ``method`` and the ``scores``."""
    runs = Runs(outputs=_group(arrays, "outputs"), **_group(arrays, "runs"))
    scores = {key: Score(*own) for key, own in about["scores"].items()}
    return Learned(task.over(runs), runs, about["method"], _group(arrays, "state"), scores)


def _flat(**groups: Mapping[str, Any]) -> dict[str, Any]:
    return {f"{group}/{key}": own for group, entries in groups.items() for key, own in entries.items()}


def _group(arrays: Mapping[str, Any], name: str) -> dict[str, Any]:
    return {key.partition("/")[2]: own for key, own in arrays.items() if key.startswith(f"{name}/")}


def read(path: str | Path, name: str | None, model: Simulator | None) -> Saved:
    """A given `model` must be declared as the saved one was."""
    file = TypeAdapter(File).validate_python(path)
    try:
        arrays = read_arrays(file) or {}
        about = json.loads(str(arrays["about"]))
        version = about["format"]
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or error}. Check the path.") from None
    except ValueError, KeyError, TypeError:
        raise InputError(f"{file} is not a saved surrogate, or is damaged. Save it again.") from None
    if version != FORMAT:
        raise InputError(f"{file} has format {version}, and this version reads {FORMAT}. Upgrade metamodel.")

    saved = Declared(**about["model"] | {"name": name or (model.name if model else about["model"]["name"])})
    if model is not None:
        _compare(model, saved, file)
    model = model._copy(name=saved.name) if model else saved
    clock = about["clock"] and Clock(**about["clock"])
    fields = about["settings"] | {"model": model, "time": clock, "outputs": tuple(saved.outputs)}
    if state := _group(arrays, "belief"):
        fields["belief"] = plugins.load("beliefs", str(state["kind"]))(state)
    if not about["method"]:
        return Saved(fields, None)
    shape = (tuple(about["varied"]), tuple(saved.inputs), tuple(saved.outputs), frozenset(about["static"]))
    learned = learned_from(Task(model, clock, *shape, about["stochastic"]), about, arrays)
    if model is saved and not learned.kind.learned:
        raise InputError(f"{file} holds no equations, only how to solve them. Give its 'model' too.")
    return Saved(fields, learned)


def _compare(model: Simulator, saved: Declared, file: Path) -> None:
    lacking = (saved.parameters.keys() - model.parameters) | (saved.inputs.keys() - model.inputs)
    for name in sorted(lacking | (saved.outputs.keys() - model.available)):
        raise InputError(f"{file} is of a model with {name}, which {model.name} lacks. Convert this one.")
    for name, own in saved.parameters.items():
        now = model.parameters[name]
        if now.prior != own.prior or (not own.prior and now.value != own.value):
            raise InputError(f"{file} was made with another value or prior of {name}. Convert the model again.")
