"""What a plugin builds on, beside the names in `metamodel`. Its tests use `metamodel.testing`."""

from metamodel.conversion.kind import Kind, State
from metamodel.conversion.task import Runs, Task
from metamodel.errors import Place, at
from metamodel.formulas import Call, Formula, Name, Number, Source, tabulated
from metamodel.graph import Coupler, Factor, Origin, Scope, Series
from metamodel.input_models import InputModel
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.signal import Signal
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Inner
from metamodel.plugins import PluginError, PluginWarning
from metamodel.sampling import Density, Sampler, Target
from metamodel.spec import Expression, File, Real, Reference, Spread, Whole
from metamodel.study import Study

__all__ = [
    "OK",
    "Batch",
    "Call",
    "Coupler",
    "Density",
    "Expression",
    "Factor",
    "File",
    "Formula",
    "Inner",
    "InputModel",
    "Kind",
    "Name",
    "Number",
    "Origin",
    "Outcome",
    "Place",
    "PluginError",
    "PluginWarning",
    "Real",
    "Reference",
    "Runs",
    "Sampler",
    "Scope",
    "Series",
    "Signal",
    "Simulator",
    "Source",
    "Spread",
    "State",
    "Study",
    "Target",
    "Task",
    "Whole",
    "at",
    "tabulated",
]
