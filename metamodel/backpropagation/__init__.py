"""Step 3 of metamodeling: each input model comes back with its parameters updated."""

from metamodel.backpropagation.updated import Updated
from metamodel.backpropagation.updating import backpropagate

__all__ = ["Updated", "backpropagate"]
