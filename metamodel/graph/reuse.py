"""The data sets of a calibration, as evidence on one model of a metamodel."""

from collections.abc import Mapping
from typing import Any

from metamodel.errors import InputError, at
from metamodel.formulas import Number
from metamodel.graph.measurements import Measurements
from metamodel.input_models import InputModel
from metamodel.networks import Variable


def holds_datasets(given: Any) -> bool:
    """Whether it is a data set, a list of them, or a `Calibration`."""
    listed = given if isinstance(given, list | tuple) else [given]
    return hasattr(given, "datasets") or any(isinstance(one, Measurements) for one in listed)


def reused(
    model: Any, given: Any, models: Mapping[str, InputModel], references: Mapping[str, Variable]
) -> tuple[list[Measurements], dict[str, Variable]]:
    """The data sets with their names in the `model`, and the references with any that a calibration has added."""
    listed = getattr(given, "datasets", given if isinstance(given, list | tuple) else [given])
    if not all(isinstance(one, Measurements) for one in listed):
        raise InputError(f"expected Measurements, a list of them or a Calibration, but got {given!r:.60}.")
    model = getattr(given, "model", None) if model is None else model
    name = getattr(model, "name", model)
    if not isinstance(name, str | None):
        raise InputError(f"expected the model whose names the data sets use, but got {model!r:.60}.")
    datasets = [one._copy(model=name) if name else one for one in listed]
    own, added = getattr(models[name].original, "parameters", {}) if name and name in models else {}, dict(references)
    estimated = {f"{one.name}.{key}": (index, key) for index, one in enumerate(datasets) for key in ("sd", "scale")}
    for key, parameter in getattr(given, "parameters", {}).items():
        with at("parameters", key):
            if key in estimated:
                index, field = estimated[key]
                datasets[index] = datasets[index]._copy(**{field: parameter.prior or Number(parameter.value)})
            elif key in given.model.parameters:
                if (parameter.prior or parameter.value) != ((used := own.get(key, parameter)).prior or used.value):
                    raise InputError(f"the calibration frees or fixes this, but {name} does not. Change the model.")
            else:
                known = {"mean": parameter.value, "sd": 0, "static": True}
                form = {"prior": parameter.prior, "role": "parameter"} if parameter.prior else known
                if added.setdefault(key, new := Variable(**form, unit=parameter.unit, doc=parameter.doc)) != new:
                    raise InputError(f"the metamodel has another ref.{key}. Rename one of them.")
    return datasets, added
