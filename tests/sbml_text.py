"""Small SBML documents, written from parts."""

import libsbml
import numpy as np

T = np.linspace(0, 4, 9)


def mathml(formula):
    """`TIME` is the clock, and `_pi` the id pi: the parser of formulas cannot say those otherwise."""
    text = libsbml.writeMathMLToString(libsbml.parseL3Formula(formula)).partition("?>")[2]
    return " ".join(text.replace("<ci> _", "<ci> ").split())


def species(id, value=1, kind="Concentration", *, only=False, boundary=False, constant=False, more=""):
    flags = f'hasOnlySubstanceUnits="{only}" boundaryCondition="{boundary}" constant="{constant}"'
    flags = flags.replace("True", "true").replace("False", "false")
    start = "" if value is None else f'initial{kind}="{value}"'
    return "Species", f'<species id="{id}" compartment="cell" {start} {flags} {more}/>'


def parameter(id, value=None, constant=True, more=""):
    given = "" if value is None else f'value="{value}"'
    return "Parameters", f'<parameter id="{id}" {given} constant="{str(constant).lower()}" {more}/>'


def reaction(id, reactants, products, law, **local):
    """A participant is a species' id, or that with the rest of its attributes."""

    def listed(side, participants):
        full = (p if " " in p else f'{p} stoichiometry="1" constant="true"' for p in participants)
        rows = "".join('<speciesReference species="{}" {}/>'.format(*p.split(" ", 1)) for p in full)
        return rows and f"<listOf{side}>{rows}</listOf{side}>"

    own = "".join(f'<localParameter id="{name}" value="{value}"/>' for name, value in local.items())
    own = own and f"<listOfLocalParameters>{own}</listOfLocalParameters>"
    inner = listed("Reactants", reactants) + listed("Products", products)
    inner += f"<kineticLaw>{mathml(law)}{own}</kineticLaw>" if law else ""
    return "Reactions", f'<reaction id="{id}" reversible="false">{inner}</reaction>'


def rule(variable, formula, kind="assignment"):
    return "Rules", f'<{kind}Rule variable="{variable}">{mathml(formula)}</{kind}Rule>'


def initially(symbol, formula):
    return "InitialAssignments", f'<initialAssignment symbol="{symbol}">{mathml(formula)}</initialAssignment>'


def function(id, formula):
    return "FunctionDefinitions", f'<functionDefinition id="{id}">{mathml(formula)}</functionDefinition>'


def event(trigger, *, initial="true", early="true", delay=None, priority=None, **values):
    inner = f'<trigger initialValue="{initial}" persistent="true">{mathml(trigger)}</trigger>'
    inner += "".join(f"<{tag}>{mathml(f)}</{tag}>" for tag, f in (("priority", priority), ("delay", delay)) if f)
    rows = "".join(f'<eventAssignment variable="{id}">{mathml(f)}</eventAssignment>' for id, f in values.items())
    inner += f"<listOfEventAssignments>{rows}</listOfEventAssignments>"
    return "Events", f'<event useValuesFromTriggerTime="{early}">{inner}</event>'


def sbml(*parts, size='size="2" constant="true"', root="", model=""):
    """A Level 3 file with one compartment, and each part on a line of its own."""
    lists = {"Compartments": [f'<compartment id="cell" spatialDimensions="3" {size}/>']}
    for kind, text in parts:
        lists.setdefault(kind, []).append(text)
    body = "".join("<listOf{0}>\n{1}\n</listOf{0}>\n".format(kind, "\n".join(rows)) for kind, rows in lists.items())
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n'
        f'<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2" {root}>\n'
        f'<model id="m" {model}>\n{body}</model>\n</sbml>\n'
    )


DECAY = (species("A", 3), parameter("k", 0.5), reaction("R", ["A"], [], "cell*k*A"))
GROWING = {"size": 'size="2" constant="false"'}
