"""Kinds of input model."""

from metamodel.input_models.base import InputModel

__all__ = ["InputModel"]
