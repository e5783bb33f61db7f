"""The coupling graph, of the models or of their variables. docs/graphs.md explains its symbols."""

from metamodel.drawing.drawing import Drawing, Level, draw
from metamodel.drawing.style import model_colours

__all__ = ["Drawing", "Level", "draw", "model_colours"]
