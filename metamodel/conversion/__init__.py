"""From a model that runs to a network that stands for it."""
