"""From the arrays of a batch to the dataset that users get."""

import re
import warnings
from collections import Counter
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from metamodel.input_models.batch import OK, Batch, FailedRunsWarning, Outcome, SimulationError
from metamodel.input_models.parts import Described

DIMENSIONS = ("run", "time", "parameter", "status", "ok")
"""Names that results use for themselves."""


def report_failures(model: str, statuses: list[str]) -> int:
    """Warn of failed runs or, if there is nothing else, raise an error. Returns their number."""
    # Where and when a run failed is its own; the cause is what runs have in common.
    failures = [(re.split(r", at time | \(see ", status)[0], status) for status in statuses if status != OK]
    if failures:
        examples, causes = dict(reversed(failures)), Counter(cause for cause, _ in failures).most_common(3)
        listing = "; ".join(examples[cause] + f" (and {count - 1:,} like it)" * (count > 1) for cause, count in causes)
        if len(failures) == len(statuses):
            raise SimulationError(f"every run of {model} failed: {listing}")
        message = f"{len(failures):,} of {len(statuses):,} runs of {model} failed: {listing}"
        warnings.warn(message, FailedRunsWarning, stacklevel=5)
    return len(failures)


def dataset(
    model: str, described: Mapping[str, Described], time_unit: str | None, batch: Batch, outcome: Outcome
) -> xr.Dataset:
    """See `Simulator.simulate`."""
    notes = {"model": model, "engine": outcome.engine, "failed": report_failures(model, outcome.status)}
    variables: dict[Hashable, Any] = {}

    def add(name: str, dimensions: tuple[str, ...], values: Any, **notes: str | None) -> None:
        variables[name] = xr.Variable(
            dimensions, values, {key: text for key, text in notes.items() if text}, fastpath=True
        )

    status, indexes = np.array(outcome.status, dtype=object), {}
    add("status", ("run",), status)
    add("ok", ("run",), status == OK)
    if batch.times is not None and any(values.ndim > 1 for values in outcome.values.values()):
        indexes["time"] = xr.indexes.PandasIndex(pd.Index(batch.times), "time")
        variables |= indexes["time"].create_variables()
        variables["time"].attrs = {"units": time_unit} if time_unit else {}
    if batch.derivatives:
        indexes["parameter"] = xr.indexes.PandasIndex(pd.Index(batch.derivatives, dtype=object), "parameter")
        variables |= indexes["parameter"].create_variables()
    coordinates = set(variables)
    for name, values in outcome.values.items():
        own, label = described[name], f"{model}.{name}" if name in DIMENSIONS else name
        add(label, ("run", "time")[: values.ndim], values, units=own.unit, long_name=own.doc)
        if batch.derivatives:
            add(f"{label}.derivative", ("run", "parameter", "time")[: values.ndim + 1], outcome.derivatives[name])
    # The usual constructor aligns and copies each variable, which takes longer than solving a small batch.
    return xr.Dataset._construct_direct(variables, coordinates, attrs=notes, indexes=dict(indexes.items()))
