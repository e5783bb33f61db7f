"""Comparing models of the same traces by how well they predict what is left out."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from metamodel.choosing.comparison import ModelComparison
from metamodel.choosing.loo import Loo
from metamodel.errors import InputError
from metamodel.population.fit import PopulationFit
from metamodel.population.loo import LooOptions


def compare_models(fits: Mapping[str, PopulationFit | Loo], **options: Any) -> ModelComparison:
    """Compare fits to the same traces, by their names. `options`, such as `leave_out`, are those of their `loo`.

    A result of `loo` may stand for its fit.
    """
    if not isinstance(fits, Mapping) or len(named := {str(name): one for name, one in fits.items()}) < 2:
        raise InputError("expected two or more fits by name, as in {'model 1': fit1, 'model 2': fit2}.")
    for name, one in named.items():
        if not isinstance(one, PopulationFit | Loo):
            raise InputError(f"expected the fit of a Population, or its loo(), but got {one!r:.40}.", (name,))
    done = {name: one.leave_out for name, one in named.items() if isinstance(one, Loo)}
    options = {"leave_out": next(iter(done.values()), "point")} | options
    unit = LooOptions(**options).leave_out
    for name in (name for name, own in done.items() if own != unit):
        raise InputError(f"this leaves out {done[name]}s, not {unit}s. Give all the same leave_out.", (name,))
    data = {name: one.data if isinstance(one, Loo) else one.population.traces.table() for name, one in named.items()}
    first, *others = data
    for name in others:
        if difference := _difference(data[name], data[first]):
            fix = "Fit every model to the same traces, with the same steps."
            raise InputError(f"its data are not those of {first}: {difference}. {fix}", (name,))
    return ModelComparison({name: one if isinstance(one, Loo) else one.loo(**options) for name, one in named.items()})


def _difference(one: pd.DataFrame, other: pd.DataFrame) -> str:
    """Channels are not compared by name, since each model has its own formula for what was observed."""
    if len(one) != len(other):
        return f"it has {len(one):,} values, not {len(other):,}"
    if (one.cell != other.cell).any():
        return "its cells have other names, lengths or order"
    for column in ("time", "value"):
        differ = abs(one[column] - other[column]) > 1e-9 * abs(other[column]).groupby(other.channel).transform("max")
        for row in one.index[differ][:1]:
            return f"cell {one.cell[row]} has the {column} {one[column][row]:g} in place of {other[column][row]:g}"
    return ""
