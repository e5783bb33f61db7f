"""What the species, reactions and rules of a model say, as formulas.

A species ``S`` has two names: ``S`` for its concentration, and ``amount(S)``. One is a state or is given by a rule, and
the other follows from it. In the file's own formulas, the id means the amount if the species has only substance units.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from metamodel.errors import unknown
from metamodel.formulas import Formula, Name, Number
from metamodel.input_models.parts import Described
from metamodel.sbml.mathml import ONE, ZERO, MathReader, call
from metamodel.sbml.source import Source
from metamodel.sbml.units import Powers, Units, spelled


@dataclass(frozen=True)
class Quantity:
    """The symbol `id`, times the size of `compartment` to a `power`. A local parameter has a `reaction`."""

    id: str
    compartment: str = ""
    power: int = 0
    reaction: str = ""


@dataclass(frozen=True)
class Slot:
    """Where the file gives a parameter: in an `attribute` or, without one, as the number in an initial assignment."""

    quantity: Quantity
    attribute: str
    value: float | None


class System:
    """Each name is in one of `slots`, `inputs`, `definitions` and `initial`. Of the last, some have `rates`."""

    def __init__(self, source: Source, model: Any, inputs: tuple[str, ...]) -> None:
        self.source, self.model, self.inputs, self.units = source, model, inputs, Units(model)
        self.slots: dict[str, Slot] = {}
        self.definitions: dict[str, Formula] = {}
        self.initial: dict[str, Formula] = {}
        self.rates: dict[str, Formula] = {}
        self.quantities: dict[str, Quantity] = {}
        self.described: dict[str, Described] = {}
        self.lines: dict[str, int] = {}
        self.remarks: list[str] = []
        self.stored: dict[str, tuple[str, Formula]] = {}
        """For each id that events may assign, its state, and what the symbol is multiplied by to give that."""

        self.elements = self._unique([(element.getId(), element) for element in self._declarations()], "is declared")
        self.rules = self._targets([(self._variable(rule), rule) for rule in model.getListOfRules()], "has a rule")
        assignments = [(one.getSymbol(), one) for one in model.getListOfInitialAssignments()]
        self.assignments = self._targets(assignments, "has an initial assignment", constant=True)
        self.assigned: dict[str, Any] = {}
        for event in model.getListOfEvents():
            own = [(one.getVariable(), one) for one in event.getListOfEventAssignments()]
            self.assigned |= self._targets(own, "is assigned by this event")
        for id, element in (*self.assignments.items(), *self.assigned.items()):
            if id in self.rules and self.rules[id].isAssignment():
                raise source.error(element, f"{id} also has an assignment rule. Remove one of the two.")

        self.species = {one.getId(): one for one in model.getListOfSpecies()}
        self.symbols: dict[str, Formula] = {id: Name(self.name(id)) for id in self.elements}
        self.symbols |= {id: Name(f"amount({self.name(id)})") for id, s in self.species.items() if self._counted(s)}
        self.math = MathReader(source, model, self.symbols)
        self.terms: dict[str, list[Formula]] = {}
        for reaction in model.getListOfReactions():
            self._add_reaction(reaction)
        for id, element in self.elements.items():
            if id in self.species:
                self._add_species(id, element)
            elif element.getElementName() != "reaction":
                self._add_value(id, element)

    def name(self, id: str) -> str:
        """Formulas keep ``time`` for the clock, so that id gains an underscore."""
        name = id
        while name == "time" or (name != id and name in self.elements):
            name += "_"
        return name

    def _declarations(self) -> Iterator[Any]:
        model = self.model
        yield from (*model.getListOfSpecies(), *model.getListOfCompartments(), *model.getListOfParameters())
        for reaction in model.getListOfReactions():
            yield reaction
            yield from (one for one in (*reaction.getListOfReactants(), *reaction.getListOfProducts()) if one.getId())

    def _unique(self, pairs: list[tuple[str, Any]], what: str) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for id, element in pairs:
            if found.setdefault(id, element) is not element:
                raise self.source.error(element, f"{id} {what} on line {found[id].getLine()} too. Keep one of them.")
        return found

    def _variable(self, rule: Any) -> str:
        if rule.isAlgebraic():
            raise self.source.error(
                rule, "algebraic rules are not supported. Solve it for one variable, and assign that."
            )
        return str(rule.getVariable())

    def _targets(self, pairs: list[tuple[str, Any]], what: str, *, constant: bool = False) -> dict[str, Any]:
        for id, element in pairs:
            target = self._find("id", id, self.elements, element)
            if target.getElementName() == "reaction":
                raise self.source.error(element, f"{id} is a reaction, and cannot be assigned. Change its kinetic law.")
            if not constant and self.model.getLevel() > 1 and target.getConstant():
                raise self.source.error(element, f'this changes {id}, which is constant. Give it constant="false".')
        return self._unique(pairs, what)

    def _find(self, what: str, id: str, known: dict[str, Any], user: Any) -> Any:
        if id not in known:
            raise self.source.error(user, unknown(what, id, known).message)
        return known[id]

    def _counted(self, species: Any) -> bool:
        return species.getHasOnlySubstanceUnits() or self._pointlike(species)

    def _pointlike(self, species: Any) -> bool:
        """Whether the species has no concentration, since its compartment has no size."""
        compartment = self._find("compartment", id := species.getCompartment(), self.elements, species)
        if compartment.getElementName() != "compartment":
            raise self.source.error(species, f"{id} is not a compartment. Put the species in one.")
        sized = compartment.isSetSize() or self.model.getLevel() == 1 or id in self.rules or id in self.assignments
        if compartment.getSpatialDimensionsAsDouble() == 0:
            return not sized
        return not sized and species.getHasOnlySubstanceUnits() and not species.isSetInitialConcentration()

    def _varies(self, id: str) -> bool:
        return id in self.rules or id in self.assigned or self.name(id) in self.inputs

    def _describe(self, name: str, element: Any, unit: Powers | None, quantity: Quantity | None = None) -> None:
        doc = "" if element.getName() == element.getId() else element.getName()
        # The unit is one that pint reads, and checking that would load it.
        self.described[name] = Described.model_construct(unit=spelled(unit), doc=doc)
        self.lines.setdefault(name, element.getLine())
        if quantity:
            self.quantities[name] = quantity

    def _slot(
        self, name: str, element: Any, unit: Powers | None, quantity: Quantity, attribute: str, value: float
    ) -> Name:
        self._describe(name, element, unit)
        self.slots[name] = Slot(quantity, attribute, None if math.isnan(value) else value)
        return Name(name)

    def _add_reaction(self, reaction: Any) -> None:
        id, law = reaction.getId(), reaction.getKineticLaw()
        if reaction.isSetFast() and reaction.getFast():
            raise self.source.error(reaction, f"{id} is a fast reaction, which is not supported. Give it a high rate.")
        if law is None:
            raise self.source.error(reaction, f"the reaction {id} has no kinetic law. Give it one.")
        local = {}
        listed = law.getListOfLocalParameters() if self.model.getLevel() > 2 else law.getListOfParameters()
        for own, one in self._unique([(one.getId(), one) for one in listed], "is declared").items():
            unit, value = self.units.named(one.getUnits()), one.getValue() if one.isSetValue() else math.nan
            local[own] = Name(name := f"{id}:{own}")
            self._describe(name, one, unit, quantity := Quantity(own, reaction=id))
            if name not in self.inputs:
                self._slot(name, one, unit, quantity, "value", value)
        self.lines[name := self.name(id)] = law.getLine()
        self._describe(name, reaction, self.units.flux, Quantity(id))
        self.definitions[name] = self.math.read(law, local)
        for sign, references in ((-1, reaction.getListOfReactants()), (1, reaction.getListOfProducts())):
            for reference in references:
                species = self._find("species", target := reference.getSpecies(), self.species, reference)
                if species.getBoundaryCondition():
                    continue
                if species.getConstant() or target in self.rules:
                    message = f'{target} is constant or has a rule, so cannot react. Give it boundaryCondition="true".'
                    raise self.source.error(reference, message)
                count = self.symbols.get(reference.getId()) or self._stoichiometry(reference)
                term = Name(name) if count == ONE else count * Name(name)
                self.terms.setdefault(target, []).append(term if sign > 0 else -term)

    def _stoichiometry(self, reference: Any) -> Formula:
        if reference.isSetStoichiometryMath():
            return self.math.read(reference.getStoichiometryMath())
        if math.isnan(count := reference.getStoichiometry() / reference.getDenominator()):
            raise self.source.error(reference, f"the stoichiometry of {reference.getSpecies()} is missing. Give it.")
        return Number(count)

    def _add_value(self, id: str, element: Any) -> None:
        """A compartment, a parameter, or a stoichiometry that has an id."""
        name, kind, level = self.name(id), element.getElementName(), self.model.getLevel()
        if kind == "compartment":
            unit, attribute = self.units.size(element), "size" if level > 1 else "volume"
            value = element.getSize() if element.isSetSize() or level == 1 else math.nan
        elif kind == "parameter":
            unit, attribute = self.units.named(element.getUnits()), "value"
            value = element.getValue() if element.isSetValue() else math.nan
        else:
            unit, attribute, value = None, "stoichiometry", element.getStoichiometry() / element.getDenominator()
        self._describe(name, element, unit, Quantity(id))
        if name in self.inputs or self._add_rule(id, name):
            return
        if attribute == "stoichiometry" and element.isSetStoichiometryMath():
            self.definitions[name] = self._stoichiometry(element)
            return
        label = f"init({name})" if self._varies(id) else name
        start = self._assignment(id, label, unit) or self._slot(label, element, unit, Quantity(id), attribute, value)
        if start != Name(name):
            self.initial[name], self.stored[id] = start, (name, ONE)

    def _add_species(self, id: str, species: Any) -> None:
        name, home, counted = self.name(id), species.getCompartment(), self._counted(species)
        amount, pointlike = f"amount({name})", self._pointlike(species)
        size = ONE if pointlike else self.symbols[home]
        unit = {amount: self.units.amount(species)}
        unit[name] = unit[amount] if pointlike else self.units.concentration(species, self.elements[home])
        symbol = amount if counted else name
        quantity = {own: Quantity(id, home, 0 if pointlike else (own == amount) - counted) for own in unit}
        for own in (name, amount):
            self._describe(own, species, unit[own], quantity[own])
        if pointlike and self.elements[home].getSpatialDimensionsAsDouble() != 0:
            self.remarks.append(
                f"{self.source.where(self.elements[home])}: {home} has no size, so its species are reported as amounts."
            )

        # When a compartment changes its size, it is the amount that stays.
        state = name if name in self.inputs else amount if self._varies(home) and id not in self.rules else symbol
        self.definitions |= {name: Name(amount) / size} if state == amount else {amount: Name(name) * size}
        if name in self.inputs or self._add_rule(id, state):
            return
        given, label = symbol, f"init({name})"
        if (start := self._assignment(id, label, unit[symbol])) is None:
            given, attribute, value = name, "initialConcentration", species.getInitialConcentration()
            if species.isSetInitialAmount() or (counted and not species.isSetInitialConcentration()):
                given, attribute, value = amount, "initialAmount", species.getInitialAmount()
            known = species.isSetInitialAmount() or species.isSetInitialConcentration()
            start = self._slot(label, species, unit[given], quantity[given], attribute, value if known else math.nan)
        self.initial[state] = start if given == state else start * size if state == amount else start / size
        self.stored[id] = (state, ONE if state == symbol else size)
        if id in self.terms:
            rate = call("+", *self.terms[id]) if len(self.terms[id]) > 1 else self.terms[id][0]
            if factor := species.getConversionFactor() or self.model.getConversionFactor():
                rate = self._find("conversion factor", factor, self.symbols, species) * rate
            self.rates[state] = rate if state == amount else rate / size

    def _add_rule(self, id: str, name: str) -> bool:
        """Returns whether a rule gives the value itself, so that no initial value is needed."""
        if (rule := self.rules.get(id)) is None:
            if id in self.assigned:
                self.rates[name] = ZERO
            return False
        (self.rates if rule.isRate() else self.definitions)[name] = self.math.read(rule)
        self.lines[name] = rule.getLine()
        return not rule.isRate()

    def _assignment(self, id: str, label: str, unit: Powers | None) -> Formula | None:
        """The initial assignment, if any. One that is only a number is a parameter."""
        if (assignment := self.assignments.get(id)) is None:
            return None
        start = self.math.read(assignment)
        if isinstance(start, Number) and assignment.getMath().isNumber() and math.isfinite(start.value):
            return self._slot(label, self.elements[id], unit, Quantity(id), "", start.value)
        return start
