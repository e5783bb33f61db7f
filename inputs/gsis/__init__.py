"""The published metamodel of glucose-stimulated insulin secretion: six surrogates, their couplers and the meal.

The numbers are those of Raveh et al., PNAS 118:e2104559118 (2021). One slice is one minute.
"""

from inputs.gsis.body import PANCREAS, POSTPRANDIAL, meal
from inputs.gsis.cell import EXOCYTOSIS, METABOLISM, SCREENING, SIGNALING
from inputs.gsis.coupling import coupled

__all__ = ["EXOCYTOSIS", "METABOLISM", "PANCREAS", "POSTPRANDIAL", "SCREENING", "SIGNALING", "coupled", "meal"]
