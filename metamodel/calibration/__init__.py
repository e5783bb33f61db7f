"""Calibration: the posterior of one input model's parameters, given its own data sets."""

from metamodel.calibration.calibration import Calibration
from metamodel.calibration.dispatch import calibrate
from metamodel.calibration.fit import Fit
from metamodel.graph.measurements import Measurements

__all__ = ["Calibration", "Fit", "Measurements", "calibrate"]
