"""The measurement table, as data sets."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from metamodel.calibration import Measurements
from metamodel.errors import InputError, unknown
from metamodel.formulas import Formula, Name, evaluate, names, substitute
from metamodel.petab.conditions import Conditions
from metamodel.petab.observables import FILLING, Observable
from metamodel.petab.tables import Row
from metamodel.spec import fit_for_name


def grouped(rows: Sequence[Row], observables: Collection[str], column: str | None) -> dict[str, list[Row]]:
    """The rows of each data set. Observables have their own units and noise, so no data set has two."""
    if column is None:
        column = "datasetId" if all(row.text("datasetId") for row in rows) else "observableId"
    if column not in (columns := dict.fromkeys(name for row in rows for name in row.cells)):
        raise InputError(str(unknown("column of the measurements", column, columns)), ("datasets",))
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in rows:
        observable = row.choice("observableId", observables)
        name = fit_for_name(row.cells.get(column, ""))[:100].strip()
        groups[name or observable][observable].append(row)
    found: dict[str, list[Row]] = {}
    for name, parts in groups.items():
        for observable, own in parts.items():
            label = name if len(parts) == 1 else f"{name} {observable}"
            while label in found:
                label += "_"
            found[label] = own
    return found


class Reader:
    """Makes data sets. `known` has every id that a measurement may use."""

    def __init__(self, observables: Mapping[str, Observable], conditions: Conditions, known: Collection[str]) -> None:
        self.observables, self.conditions, self.known = observables, conditions, known
        self.used: set[str] = set()
        """The names in the data sets so far."""
        self._formulas: dict[tuple[str, ...], tuple[Formula, Formula]] = {}

    def dataset(self, name: str, rows: Sequence[Row]) -> Measurements:
        observable = self.observables[rows[0].cells["observableId"]]
        entries = [self._entry(row, observable) for row in rows]
        lists = {key: [entry[key] for entry in entries] for key in entries[0]}
        doc = observable.row.text("observableName")
        return Measurements(name, **lists, transform=observable.transform, noise=observable.noise, doc=doc)

    def _entry(self, row: Row, observable: Observable) -> dict[str, Any]:
        conditions = self.conditions
        value, time = row.finite("measurement"), row.number("time")
        if observable.transform != "linear" and value <= 0:
            raise row.error(f"{value:g} has no logarithm. Give {observable.id} on the linear scale, and above 0.")
        if not time >= 0:
            raise row.error(f"time is {row.text('time') or 'missing'}. Give 0 or more, or inf for the steady state.")
        condition = row.choice("simulationConditionId", conditions.rows)
        before = row.choice("preequilibrationConditionId", conditions.rows, "")
        if (before or time == math.inf) and (obstacle := conditions.model.obstacle):
            raise row.error(f"a steady state needs the compiled solver, but {obstacle}. Change that, or this row.")
        key = (observable.id, condition, before, *(row.cells.get(column, "") for column in FILLING))
        settings, earlier = conditions.experiment(condition, before)
        if key not in self._formulas:
            self._formulas[key] = own = self._in_model(row, observable, condition)
            formulas = (*own, *settings.values(), *(earlier or {}).values())
            self.used.update(symbol.name for formula in formulas for symbol in names(formula))
        observed, sd = self._formulas[key]
        entry = {"values": value, "time": time, "observable": observed, "sd": sd}
        return entry | {"condition": settings, "equilibrate": earlier}

    def _in_model(self, row: Row, observable: Observable, condition: str) -> tuple[Formula, Formula]:
        """The observable and its sd, in the names of the model."""
        conditions, entities = self.conditions, self.conditions.entities

        def meaning(symbol: Name) -> Formula:
            if (id := symbol.name) == "time":
                return symbol
            if id in entities.names or id not in entities.targets:
                return Name(entities.names.get(id, id))
            if id not in conditions.given[condition]:
                raise conditions.rows[condition].error(f"{id} has no value, but {row.where} needs one. Give it one.")
            return conditions.at_start(id, condition)

        observed, sd = (substitute(formula, meaning) for formula in observable.filled(row, self.known))
        with np.errstate(all="ignore"):
            if not names(sd) and not 0 < (width := evaluate(sd, {})) < math.inf:
                raise row.error(f"the noise of {observable.id} is {width:g}. Give a finite number above 0.")
        return observed, sd
