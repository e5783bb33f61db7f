"""Samplers of any batched log density, and the checks that their independent runs agree."""

from metamodel.sampling.density import Density
from metamodel.sampling.rounds import Sample, sample
from metamodel.sampling.sampler import Sampler
from metamodel.sampling.space import Space
from metamodel.sampling.target import Target

__all__ = ["Density", "Sample", "Sampler", "Space", "Target", "sample"]
