"""A document made ready for libroadrunner, so that a run has only to set some constants of one kind.

libroadrunner treats local parameters, initial amounts and sizes each in its own way, and has no inputs. Here every one
of them is assigned from a new global constant, and every output is a new global variable.
"""

from itertools import count
from typing import Any

import libsbml
import numpy as np
from numpy.typing import ArrayLike

from metamodel.input_models.signal import Floats, Signal
from metamodel.sbml.document import load
from metamodel.sbml.source import Source
from metamodel.sbml.system import Quantity


class Preparation:
    """Edits a copy of the model. `constants` holds the value of each new constant in each run."""

    def __init__(self, source: Source, runs: int) -> None:
        self.document, self.runs = load(source)[0], runs
        if self.document.getLevel() < 3 and not self.document.setLevelAndVersion(3, 1, False):
            raise source.error(0, "libsbml cannot convert the model for libroadrunner. Export it as Level 3.")
        self.model = self.document.getModel()
        self.constants: dict[str, Floats] = {}
        self.ids = (id for number in count() if (id := f"added_{number}_") not in source.text)
        self.promoted: dict[Quantity, Quantity] = {}

    def text(self) -> str:
        return str(libsbml.writeSBMLToString(self.document))

    def set(self, quantity: Quantity, values: ArrayLike) -> None:
        """Give a quantity its initial value in each run."""
        quantity = self._global(quantity)
        self.model.removeInitialAssignment(quantity.id)
        self._start(quantity.id, self._scaled(self._constant(values), quantity.compartment, -quantity.power))

    def drive(self, quantity: Quantity, signal: Signal) -> None:
        """Make a quantity follow a signal. An event at each of its times starts the next straight piece."""
        quantity = self._global(quantity)
        self.model.removeInitialAssignment(quantity.id)
        self.model.removeRule(quantity.id)
        for event in self.model.getListOfEvents():
            event.removeEventAssignment(quantity.id)
        element = self.model.getElementBySId(quantity.id)
        element.setConstant(False)
        if element.getElementName() == "species":
            element.setBoundaryCondition(True)

        times = np.append(0.0, signal.times[signal.times > 0])
        levels = signal.at(times)
        slopes = np.zeros_like(levels)
        if not signal.step:
            slopes[:, :-1] = np.diff(levels) / np.diff(times)
        level, slope, since = variables = [self._parameter(constant=False) for _ in range(3)]
        for index, time in enumerate(times):
            values = [self._constant(own) for own in (levels[:, index], slopes[:, index], time)]
            if index:
                self._event(values[2], dict(zip(variables, values, strict=True)))
            else:
                for variable, value in zip(variables, values, strict=True):
                    self._start(variable, _name(value))
        line = libsbml.parseL3Formula(f"{level} + {slope}*(time - {since})")
        self._rule(quantity.id, self._scaled(line, quantity.compartment, -quantity.power))

    def stop_at(self, times: ArrayLike) -> None:
        """Make the integrator stop at a time in each run, so that it cannot step over a pulse that starts there."""
        moment = self._constant(np.nan_to_num(times, nan=-1.0))
        self._event(moment, {self._parameter(constant=False): moment})

    def report(self, quantity: Quantity) -> str:
        """The id of a variable that follows the quantity."""
        quantity, id = self._global(quantity), self._parameter(constant=False)
        self._rule(id, self._scaled(quantity.id, quantity.compartment, quantity.power))
        return id

    def _global(self, quantity: Quantity) -> Quantity:
        if quantity.reaction and quantity not in self.promoted:
            law, id = self.model.getReaction(quantity.reaction).getKineticLaw(), self._parameter(constant=True)
            self.model.getParameter(id).setValue(law.removeLocalParameter(quantity.id).getValue())
            law.renameSIdRefs(quantity.id, id)
            self.promoted[quantity] = Quantity(id)
        return self.promoted.get(quantity, quantity)

    def _parameter(self, *, constant: bool) -> str:
        parameter = self.model.createParameter()
        parameter.setId(id := next(self.ids))
        parameter.setConstant(constant)
        parameter.setValue(0.0)
        return id

    def _constant(self, values: ArrayLike) -> str:
        id = self._parameter(constant=True)
        self.constants[id] = np.broadcast_to(np.asarray(values, dtype=float), self.runs)
        return id

    def _scaled(self, math: Any, compartment: str, power: int) -> Any:
        math = _name(math) if isinstance(math, str) else math
        if not power:
            return math
        node = libsbml.ASTNode(libsbml.AST_TIMES if power > 0 else libsbml.AST_DIVIDE)
        node.addChild(math)
        node.addChild(_name(compartment))
        return node

    def _start(self, id: str, math: Any) -> None:
        assignment = self.model.createInitialAssignment()
        assignment.setSymbol(id)
        assignment.setMath(math)

    def _rule(self, id: str, math: Any) -> None:
        rule = self.model.createAssignmentRule()
        rule.setVariable(id)
        rule.setMath(math)

    def _event(self, moment: str, values: dict[str, str]) -> None:
        event = self.model.createEvent()
        event.setUseValuesFromTriggerTime(True)
        trigger = event.createTrigger()
        trigger.setInitialValue(True)
        trigger.setPersistent(True)
        trigger.setMath(libsbml.parseL3Formula(f"time >= {moment}"))
        for variable, value in values.items():
            assignment = event.createEventAssignment()
            assignment.setVariable(variable)
            assignment.setMath(_name(value))


def _name(id: str) -> Any:
    """Built as a node, since the parser would take ids such as ``pi`` for its own."""
    node = libsbml.ASTNode(libsbml.AST_NAME)
    node.setName(id)
    return node
