"""Run before each tutorial when the site is built."""

import math

from matplotlib_inline.config import InlineBackend

import metamodel.progress

metamodel.progress.PATIENCE = math.inf  # a page has no use for progress bars
InlineBackend.instance().figure_formats = {"retina"}
