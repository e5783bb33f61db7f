"""Bayesian metamodeling: couple separate models, infer jointly, and get each one back updated."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from metamodel.backpropagation import Updated as Updated
    from metamodel.calibration import Calibration as Calibration
    from metamodel.calibration import Fit as Fit
    from metamodel.calibration import Measurements as Measurements
    from metamodel.calibration import calibrate as calibrate
    from metamodel.choosing.metamodels import compare_metamodels as compare_metamodels
    from metamodel.data import Dataset as Dataset
    from metamodel.design import Candidate as Candidate
    from metamodel.diagnostics import Diagnostic as Diagnostic
    from metamodel.errors import InputError as InputError
    from metamodel.files import read_models as read_models
    from metamodel.files.outcome import Results as Results
    from metamodel.graph import Evidence as Evidence
    from metamodel.graph import Metamodel as Metamodel
    from metamodel.inference import Posterior as Posterior
    from metamodel.input_models.batch import FailedRunsWarning as FailedRunsWarning
    from metamodel.input_models.batch import SimulationError as SimulationError
    from metamodel.input_models.function import Function as Function
    from metamodel.input_models.ode import Event as Event
    from metamodel.input_models.ode import Ode as Ode
    from metamodel.input_models.ode import State as State
    from metamodel.input_models.parts import Input as Input
    from metamodel.input_models.parts import Output as Output
    from metamodel.input_models.parts import Parameter as Parameter
    from metamodel.input_models.program import Program as Program
    from metamodel.input_models.pymc_model import PymcModel as PymcModel
    from metamodel.input_models.reaction import Reaction as Reaction
    from metamodel.input_models.table import TableModel as TableModel
    from metamodel.networks import Clock as Clock
    from metamodel.networks import Network as Network
    from metamodel.networks import Switch as Switch
    from metamodel.networks import Variable as Variable
    from metamodel.petab import read_petab as read_petab
    from metamodel.population.comparison import compare_models as compare_models
    from metamodel.population.fit import PopulationFit as PopulationFit
    from metamodel.population.population import Population as Population
    from metamodel.population.traces import Traces as Traces
    from metamodel.priors import HalfCauchy as HalfCauchy
    from metamodel.priors import HalfNormal as HalfNormal
    from metamodel.priors import Laplace as Laplace
    from metamodel.priors import LogLaplace as LogLaplace
    from metamodel.priors import LogNormal as LogNormal
    from metamodel.priors import LogUniform as LogUniform
    from metamodel.priors import Normal as Normal
    from metamodel.priors import Uniform as Uniform
    from metamodel.sbml import read_sbml as read_sbml
    from metamodel.study import Study as Study

# Each name is imported on first use, so that `metamodel --help` loads no heavy library.
_NAMES = {
    "backpropagation": "Updated",
    "calibration": "Calibration Fit Measurements calibrate",
    "choosing.metamodels": "compare_metamodels",
    "data": "Dataset",
    "design": "Candidate",
    "diagnostics": "Diagnostic",
    "errors": "InputError",
    "files": "read_models",
    "files.outcome": "Results",
    "graph": "Evidence Metamodel",
    "inference": "Posterior",
    "input_models.batch": "FailedRunsWarning SimulationError",
    "input_models.function": "Function",
    "input_models.ode": "Event Ode State",
    "input_models.parts": "Input Output Parameter",
    "input_models.program": "Program",
    "input_models.pymc_model": "PymcModel",
    "input_models.reaction": "Reaction",
    "input_models.table": "TableModel",
    "networks": "Clock Network Switch Variable",
    "petab": "read_petab",
    "population.comparison": "compare_models",
    "population.fit": "PopulationFit",
    "population.population": "Population",
    "population.traces": "Traces",
    "priors": "HalfCauchy HalfNormal Laplace LogLaplace LogNormal LogUniform Normal Uniform",
    "sbml": "read_sbml",
    "study": "Study",
}
_HOMES = {name: home for home, names in _NAMES.items() for name in names.split()}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'metamodel' has no attribute {name!r}")
    return getattr(import_module(f"metamodel.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
