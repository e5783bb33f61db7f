"""The yeast cell cycle of Thijssen et al., Bioinformatics 34:803 (2018): four variants of a model, and their data."""

from inputs.yeast.courses import time_courses
from inputs.yeast.data import calibration, held_out, kinds
from inputs.yeast.equations import model

__all__ = ["calibration", "held_out", "kinds", "model", "time_courses"]
