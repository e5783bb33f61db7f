"""The SBML model of a problem, and what the ids in the tables mean in it."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import libsbml

from metamodel.input_models.parts import Parameter
from metamodel.petab.problem import Problem
from metamodel.sbml.document import load
from metamodel.sbml.model import Sbml, model_name
from metamodel.sbml.source import Source
from metamodel.sbml.translation import translate

if TYPE_CHECKING:
    from metamodel.ode.solver import Settings

NOT_TARGETS = ("conditionId", "conditionName")


class PetabModel(Sbml):
    """A pre-equilibration holds the time at 0, so a dose that is given while ``time >= 0`` counts in it."""

    @property
    def settings(self) -> Settings:
        return super().settings._replace(settle_at_start=True)


class Entities:
    """The `model`, with the values and priors of those of the `parameters` that are its own."""

    model: PetabModel

    def __init__(self, problem: Problem, parameters: Mapping[str, Parameter], options: Mapping[str, Any]) -> None:
        self.source = source = Source.read(problem.model)
        self._document = load(source)[0]
        self._sbml = sbml = self._document.getModel()
        lists = (sbml.getListOfParameters(), sbml.getListOfSpecies(), sbml.getListOfCompartments())
        self.kinds: dict[str, str] = {one.getId(): one.getElementName() for listed in lists for one in listed}
        self.ruled = {rule.getVariable() for rule in sbml.getListOfRules() if rule.isAssignment()}
        self.targets = {name for sheet in problem.sheets["condition"] for name in sheet.columns} - {*NOT_TARGETS}
        for id in filter(self.kinds.get, parameters):
            if self.kinds[id] != "parameter" or id in self.ruled:
                what = "given by a rule" if id in self.ruled else f"a {self.kinds[id]}"
                fix = "List the parameters in that rule." if id in self.ruled else "Set it in the condition table."
                raise problem.parameters[id].error(f"{id} is {what} of the model. {fix}")

        self._options = {"name": model_name(problem.path), **options}
        self._parameters, self.switches = parameters, dict[str, tuple[str, str]]()
        """For an id whose initial value the model has no parameter for, the two that are added: whether, and what."""
        self._read(source)
        edited = [id for id in parameters if id in self.kinds and id not in self.slots and self._free(id)]
        if not self.model.differentiable:
            settable = sorted(self.targets & self.kinds.keys() & self.names.keys() - self.ruled)
            edited += [self._add_switch(id) for id in settable if id not in self.slots]
        if edited:
            with TemporaryDirectory() as folder:
                (copy := Path(folder, source.path.name)).write_text(libsbml.writeSBMLToString(self._document), "utf-8")
                self._read(Source.read(copy))
            self.model = self.model.model_copy(update={"file": problem.model})

    def _read(self, source: Source) -> None:
        own = translate(source, ())
        self.names = {one.id: name for name, one in own.quantities.items() if not (one.power or one.reaction)}
        """What each id is called in formulas. A species that has only substance units stands for its amount."""
        self.slots = {
            slot.quantity.id: name
            for name, slot in own.slots.items()
            if not (slot.quantity.power or slot.quantity.reaction)
        }
        """The model's parameter that is the value of an id, or its initial value."""
        self.unvalued = {id for id in self.targets & self.slots.keys() if own.slots[self.slots[id]].value is None}
        """The ids that only conditions give a value."""
        given = {self.slots[id]: one for id, one in self._parameters.items() if id in self.slots}
        blank = {
            name: 1.0 for name, slot in own.slots.items() if slot.value is None and slot.quantity.id in self.targets
        }
        self.model = PetabModel(file=source.path, parameters=blank | given, **self._options)

    def _free(self, id: str) -> bool:
        """The parameter table takes the place of an initial assignment."""
        self._sbml.getParameter(id).setValue(self._parameters[id].nominal)
        return self._sbml.removeInitialAssignment(id) is not None

    def _add_switch(self, id: str) -> str:
        """On libroadrunner a condition can set only parameters, so the initial value becomes a choice by two."""
        sbml, stem = self._sbml, f"{id}_"
        while stem in self.source.text:
            stem += "_"
        self.switches[id] = chosen, value = f"{stem}is_set", f"{stem}setting"
        for name in self.switches[id]:
            added = sbml.createParameter()
            added.setId(name), added.setValue(0.0), added.setConstant(True)
        if (assignment := sbml.getInitialAssignmentBySymbol(id)) is None:
            # A species that is given as an amount but stands for a concentration, or the reverse.
            species, assignment = sbml.getSpecies(id), sbml.createInitialAssignment()
            given = species.getInitialAmount() if species.isSetInitialAmount() else species.getInitialConcentration()
            sign = "*" if species.getHasOnlySubstanceUnits() else "/"
            assignment.setSymbol(id)
            assignment.setMath(libsbml.parseL3FormulaWithModel(f"{given!r} {sign} {species.getCompartment()}", sbml))
        choice = libsbml.parseL3Formula(f"piecewise({value}, {chosen} > 0)")
        choice.addChild(assignment.getMath().deepCopy())
        assignment.setMath(choice)
        return id
