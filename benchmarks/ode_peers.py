"""A model as SBML, libroadrunner on that with its best settings, and a reference that is neither it nor our solver."""

import warnings
from itertools import pairwise

import libsbml
import numpy as np
from scipy.integrate import odeint


def as_sbml(model):
    """The model's reactions as SBML. Inputs become parameters."""
    document = libsbml.SBMLDocument(3, 1)
    sbml = document.createModel()
    sbml.setId(model.name)
    compartment = sbml.createCompartment()
    compartment.initDefaults(), compartment.setId("cell"), compartment.setSize(1)

    def mathml(formula):
        return libsbml.parseL3FormulaWithModel(str(formula), sbml)

    values = {name: own.nominal for name, own in model.parameters.items()}
    for name, value in (values | {name: own.value for name, own in model.inputs.items()}).items():
        parameter = sbml.createParameter()
        parameter.setId(name), parameter.setValue(value), parameter.setConstant(True)
    for name, state in model.states.items():
        species = sbml.createSpecies()
        species.initDefaults(), species.setId(name), species.setCompartment("cell")
        if hasattr(state.initial, "value"):
            species.setInitialConcentration(state.initial.value)
        else:
            assignment = sbml.createInitialAssignment()
            assignment.setSymbol(name), assignment.setMath(mathml(state.initial))
    for index, own in enumerate(model.reactions):
        reaction = sbml.createReaction()
        reaction.initDefaults(), reaction.setId(f"reaction{index}")
        for name, change in own.changes.items():
            if name in model.states and change:
                reference = reaction.createProduct() if change > 0 else reaction.createReactant()
                reference.setSpecies(name), reference.setStoichiometry(abs(change)), reference.setConstant(True)
            elif name in model.states:
                reaction.createModifier().setSpecies(name)
        reaction.createKineticLaw().setMath(mathml(own.flux))
    return libsbml.writeSBMLToString(document)


class RoadRunner:
    """CVODE's BDF method on LLVM-compiled rates; from version 2.12, with a sparse Jacobian and KLU by default.

    Values go in as whole vectors and the integrator is called directly, which is quicker than `reset` and `simulate`.
    Eliminating conserved moieties and turning on LLVM's optional passes gain nothing that can be measured.
    """

    def __init__(self, sbml, linear_solver=None):
        import roadrunner

        roadrunner.Logger.disableLogging()
        self.runner, self.name = roadrunner.RoadRunner(sbml), "libroadrunner"
        if linear_solver and self.runner.integrator.hasValue("linear_solver"):
            self.runner.integrator.setValue("linear_solver", linear_solver)
            self.name += f", {linear_solver}"

    def __call__(self, constants, initial, times, rtol, atol):
        """The states by run, state and time. A run that fails is NaN."""
        model, integrator = self.runner.model, self.runner.integrator
        integrator.relative_tolerance = rtol
        integrator.absolute_tolerance = [atol] * initial.shape[1]  # a scalar would be scaled by the initial values
        results, spans = np.empty((len(initial), len(times), initial.shape[1])), list(pairwise([0.0, *times]))
        for result, values, start in zip(results, constants, initial, strict=True):
            model.setGlobalParameterValues(values)
            model.setFloatingSpeciesAmounts(start)
            model.setTime(0.0)
            integrator.restart(0.0)
            try:
                for index, (before, now) in enumerate(spans):
                    if now > before:
                        integrator.integrate(before, now - before)
                    result[index] = model.getFloatingSpeciesAmounts()
            except RuntimeError:
                result[:] = np.nan
        return results.transpose(0, 2, 1)

    def by_lsoda(self, constants, initial, times, rtol, atol):
        """The same from SciPy's LSODA. Only the rates are libroadrunner's."""
        model, results = self.runner.model, []

        def rates(states, _):
            model.setFloatingSpeciesAmounts(states)
            return changes @ model.getReactionRates()

        changes = np.array(self.runner.getFullStoichiometryMatrix())
        for values, start in zip(constants, initial, strict=True):
            model.setGlobalParameterValues(values)
            with warnings.catch_warnings(action="error"):  # a failure is only a warning
                results.append(odeint(rates, start, [0, *times], rtol=rtol, atol=atol, mxstep=10**6)[1:].T)
        return np.array(results)
