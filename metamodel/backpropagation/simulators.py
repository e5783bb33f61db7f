"""What a model that runs takes from the metamodel besides its free parameters: inputs and driven values."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from metamodel.graph import Graph, Series
from metamodel.graph.factor import FLAT
from metamodel.inference.marginals import Floats
from metamodel.input_models.parts import Input
from metamodel.input_models.signal import Signal
from metamodel.input_models.simulator import Simulator


def is_supplied(graph: Graph, series: Series) -> bool:
    """Whether the metamodel gives it values in place of any that its model has. A condition alone does not."""
    return any(factor.origin.kind != "model" or factor.sd == FLAT for factor in graph.conditionals(series.name))


def course(series: Series, values: Floats) -> Any:
    """One draw of an input, as `simulate` takes it."""
    return (series.times, values) if series.clock else float(values[0])


def signal(model: Simulator, series: Series, draws: Floats) -> Signal:
    """All its draws."""
    held = model.inputs[series.local_name].interpolation == "step"
    return Signal(series.times if series.clock else np.zeros(1), draws, held)


def with_courses(model: Simulator, inputs: Mapping[str, Any]) -> Simulator:
    """The model with these inputs declared."""
    declared = dict(model.inputs)
    for name, given in inputs.items():
        values: dict[str, Any] = {"value": given}
        if isinstance(given, tuple):
            values = {"values": dict(zip(given[0].tolist(), given[1].tolist(), strict=True)), "beyond": "hold"}
        own = declared[name]
        declared[name] = Input(unit=own.unit, doc=own.doc, interpolation=own.interpolation, **values)
    return model.replace(inputs=declared) if inputs else model


def input_table(inputs: Mapping[str, Any]) -> pd.DataFrame:
    """A column for each, after one of times if they vary."""
    times = next(({"time": given[0]} for given in inputs.values() if isinstance(given, tuple)), {})
    return pd.DataFrame(times | {name: given[1] if times else [given] for name, given in inputs.items()})
