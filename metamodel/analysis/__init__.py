"""What a fit says: how well it predicts, what each data set adds, what conflicts, and what the result rests on.

Each analysis is a method of `Fit`, and has a `table`, a `plot` and a `section` for a report.
"""

from metamodel.analysis.comparison import Comparison
from metamodel.analysis.contributions import Contributions
from metamodel.analysis.divergence import kl_bits
from metamodel.analysis.predictive import Predictive
from metamodel.analysis.priors import PriorSensitivity, widened
from metamodel.analysis.sensitivities import Sensitivities

__all__ = [
    "Comparison",
    "Contributions",
    "Predictive",
    "PriorSensitivity",
    "Sensitivities",
    "kl_bits",
    "widened",
]
