"""`calibrate`, which fits data sets as a calibration, and traces as a population."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import TYPE_CHECKING, Any, overload

from metamodel.calibration.calibration import Calibration
from metamodel.calibration.fit import Fit
from metamodel.errors import InputError, unknown
from metamodel.graph.measurements import Measurements
from metamodel.input_models.simulator import Simulator

if TYPE_CHECKING:
    from metamodel.population.fit import PopulationFit
    from metamodel.population.traces import Traces


@overload
def calibrate(
    model: Simulator,
    datasets: Measurements | Sequence[Measurements],
    *,
    parameters: Mapping[str, Any] | None = None,
    **options: Any,
) -> Fit: ...


@overload
def calibrate(
    model: Simulator, datasets: Traces, *, parameters: Mapping[str, Any] | None = None, **options: Any
) -> PopulationFit: ...


def calibrate(
    model: Simulator, datasets: Any, *, parameters: Mapping[str, Any] | None = None, **options: Any
) -> Fit | PopulationFit:
    """The posterior of a model's free parameters. See `Calibration`, and its method `fit` for the `options`.

    Given `Traces`, it is that of a population of cells, and the `options` are those of `Population` and its `fit`.
    """
    from metamodel.population.population import Population
    from metamodel.population.traces import Traces

    given = list(datasets) if isinstance(datasets, list | tuple) else [datasets]
    fields = [name for name in Population.model_fields if name not in Population.positional]
    plain, of_cells = (list(signature(kind.fit).parameters)[1:] for kind in (Calibration, Population))
    if not any(isinstance(one, Traces) for one in given):
        for key in (key for key in options if key not in plain):
            if key in fields:
                raise InputError(f"{key!r} is an option for a population of cells. Give Traces, or leave it out.")
            raise unknown("option", key, plain)
        return Calibration(model, datasets, parameters=parameters or {}).fit(**options)
    if len(given) > 1:
        raise InputError("a population is fitted to one Traces and nothing else. Put all its cells and channels in it.")
    for key in (key for key in options if key not in (*fields, *of_cells)):
        if key in plain:
            raise InputError(f"a population has a sampler of its own, with eight chains. Leave {key!r} out.")
        raise unknown("option", key, [*fields, *of_cells])
    stated = {key: options.pop(key) for key in fields if key in options}
    return Population(model, given[0], parameters=parameters or {}, **stated).fit(**options)
