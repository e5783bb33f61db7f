"""The condition table, as the settings of experiments."""

import math
from collections.abc import Collection, Mapping
from functools import cache, cached_property

from metamodel.calibration.plan import names_behind
from metamodel.data.numerals import is_number
from metamodel.errors import InputError, unknown
from metamodel.formulas import Formula, Name, Number, substitute
from metamodel.petab.model import NOT_TARGETS, Entities
from metamodel.petab.problem import Problem
from metamodel.petab.tables import Row, number

Settings = dict[str, Formula]


def value_of(cell: str, ids: Collection[str]) -> Formula:
    """A finite number, or one of the `ids`."""
    if cell in ids:
        return Name(cell)
    if cell.isidentifier() and not is_number(cell):
        raise InputError(f"{unknown('id', cell, ids)} If it is a new parameter, add it to the parameter table.")
    if not math.isfinite(value := number(cell)):
        raise InputError(f"{cell!r} is not a finite number. Give one, or the id of a parameter.")
    return Number(value)


class Conditions:
    """`mentioned` has the ids that observables use, and `observed` those of them that measurements need."""

    def __init__(
        self, problem: Problem, entities: Entities, mentioned: Collection[str], observed: Collection[str]
    ) -> None:
        self.rows, self.entities, self.model = problem.conditions, entities, entities.model
        self._observed = observed
        self._ids = dict.fromkeys([*problem.parameters, *entities.names])
        for sheet in problem.sheets["condition"]:
            for id in (id for id in sheet.columns if id not in NOT_TARGETS):
                if id in problem.parameters:
                    raise problem.parameters[id].error(f"{id} is also a column of {sheet.path.name}. Keep one of them.")
                if id in entities.ruled:
                    raise InputError(f"{sheet.path.name}: a rule of the model gives {id}. Remove that column.")
                if id not in entities.kinds and id not in mentioned:
                    raise InputError(f"{sheet.path.name}: {unknown('column', id, [*entities.kinds, *mentioned])}")
        self.given = {id: self._cells(row) for id, row in self.rows.items()}
        """By condition and id, as they are written. An empty cell or NaN has no entry."""
        self.experiment = cache(self._experiment)

    def _cells(self, row: Row) -> Settings:
        cells = {}
        for id in row.cells:
            if id not in NOT_TARGETS and (cell := row.text(id, self._ids)):
                with row.at(id):
                    cells[id] = value_of(cell, self._ids)
        return {id: value for id, value in cells.items() if value != Name(id)}

    def at_start(self, id: str, condition: str) -> Formula:
        """The value of an id where a run starts, in terms of the parameters."""
        own, called, given = self.model.translation.equations, self.entities.names, self.given[condition]
        cells = {called.get(key, key): value for key, value in given.items()}

        def expand(name: str, users: tuple[str, ...]) -> Formula:
            if name in users:
                raise self.rows[condition].error(f"{' → '.join((*users, name))} is a cycle. Break it.")
            if name in cells:
                return substitute(cells[name], lambda one: expand(called.get(one.name, one.name), (*users, name)))
            if formula := own.initial.get(name) or own.definitions.get(name):
                # The state of a species may be its amount, where the condition gives its concentration.
                if name.startswith("amount(") and (species := name[7:-1]) in cells:
                    formula = Name(species) * Name(called[self.model.translation.quantities[name].compartment])
                return substitute(formula, lambda one: expand(one.name, (*users, name)))
            return Number(0.0) if name == "time" else Name(name)

        return expand(called.get(id, id), ())

    def _experiment(self, condition: str, before: str) -> tuple[Settings, Settings | None]:
        """The settings of the run and, unless `before` is empty, those of its pre-equilibration."""
        entities, first = self.entities, before or condition
        for id in sorted(entities.unvalued - self.given[first].keys()):
            raise self.rows[first].error(f"{id} has no value here, and none in the model. Give it one.")
        settings = self._values(condition)
        if not before:
            return self._named(settings), None

        earlier, states = self._values(before), self.model.equations.rates
        for id in (id for id in entities.kinds if id in entities.names and id not in entities.ruled):
            if self.model.assignment(entities.names[id], Number(0.0))[0] in states:
                continue
            # What has no rate must be told to stay as the pre-equilibration left it. Only parameters do not.
            if entities.kinds[id] != "parameter" and id not in settings:
                kept = self.at_start(id, before)
                settings |= {id: kept} if kept != self.at_start(id, condition) else {}
            elif id in entities.unvalued and id not in settings:
                raise self.rows[condition].error(f"{id} has no value here, and none in the model. Give it one.")
            if id in settings and entities.names[id] not in self._lasting:
                del settings[id]
        return self._named(settings), self._named(earlier)

    @cached_property
    def _lasting(self) -> set[str]:
        """The names that matter after the start. Others give only initial values, which a steady state replaces."""
        own = self.model.equations
        formulas = [*own.rates.values(), *(one for jump in own.jumps for one in (jump.time, *jump.values.values()))]
        formulas += [Name(self.entities.names.get(id, id)) for id in self._observed]
        return names_behind(own, formulas)

    def _values(self, condition: str) -> Settings:
        return {id: self.at_start(id, condition) for id in self.given[condition] if id in self.entities.names}

    def _named(self, values: Mapping[str, Formula]) -> Settings:
        """By the names that the model's engine can set."""
        entities, settings = self.entities, Settings()
        for id, value in values.items():
            name = entities.names[id]
            if id in entities.switches:
                settings |= zip(entities.switches[id], (Number(1.0), value), strict=True)
            elif not self.model.differentiable:
                settings[entities.slots[id]] = value
            else:
                # A concentration is meant in the size that the same condition gives.
                state, home = self.model.assignment(name, value)[0], self.model.translation.quantities[name].compartment
                settings |= {state: value * values[home]} if state != name and home in values else {name: value}
        return settings
