"""From the files of a problem to a calibration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from metamodel.errors import at, unknown
from metamodel.formulas import names
from metamodel.input_models.parts import Parameter
from metamodel.petab.calibration import Petab
from metamodel.petab.conditions import Conditions
from metamodel.petab.measurements import Reader, grouped
from metamodel.petab.model import Entities
from metamodel.petab.observables import FILLING, Observable
from metamodel.petab.parameters import parameter_of
from metamodel.petab.problem import Problem
from metamodel.petab.writing import Origin


def read_petab(
    path: str | Path,
    *,
    values: Mapping[str, float] | None = None,
    estimate: bool = True,
    datasets: str | None = None,
    **options: Any,
) -> Petab:
    """The calibration that a PEtab problem's YAML file describes.

    `values` fixes some of the parameter table's parameters. Without `estimate` all are fixed, and need no proper
    prior. `datasets` is the column that names the data sets: by default ``datasetId`` if every measurement has one,
    and otherwise ``observableId``. The `options` are those of `read_sbml`, such as `rtol` and `engine`.
    """
    problem = Problem(Path(path).expanduser())
    for id, value in (values or {}).items():
        if id not in problem.parameters:
            raise unknown("parameter", id, problem.parameters)
        with at(id):
            fixed = Parameter(value).nominal
        problem.parameters[id].cells.update(nominalValue=repr(fixed), estimate="0")
    parameters = {id: parameter_of(row, estimate=estimate) for id, row in problem.parameters.items()}
    entities = Entities(problem, parameters, options)

    observables = {id: Observable(row) for id, row in problem.observables.items()}
    rows = grouped(problem.measurements, observables, datasets)
    ids = {key: {id for column in one.formulas for id in one.ids(column)} for key, one in observables.items()}
    lists = {row.cells.get(column, "") for row in problem.measurements for column in FILLING}
    observed = {id.strip() for text in lists for id in text.split(";") if id.strip().isidentifier()}
    observed.update(*(ids[own[0].cells["observableId"]] for own in rows.values()))
    mentioned = observed.union(*ids.values())
    conditions = Conditions(problem, entities, mentioned, observed)
    known = dict.fromkeys([*parameters, *entities.names, *sorted(entities.targets)])
    for observable in observables.values():
        observable.check(known)

    reader = Reader(observables, conditions, known)
    data = [reader.dataset(name, own) for name, own in rows.items()]

    mentioned |= {symbol.name for cells in conditions.given.values() for one in cells.values() for symbol in names(one)}
    for id in parameters:
        if id not in mentioned and id not in entities.kinds:
            message = unknown("parameter", id, [*entities.kinds, *sorted(mentioned)])
            raise problem.parameters[id].error(f"{message} Neither the model nor a table uses it.")
    added = {id: one for id, one in parameters.items() if id not in entities.slots and id in reader.used}
    origin = Origin(problem, entities.source, rows, {id: entities.slots.get(id, id) for id in parameters})
    return Petab(entities.model, data, parameters=added, files=problem.files, origin=origin)
