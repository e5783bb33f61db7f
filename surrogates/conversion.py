"""The one way in: from any input model, or any posterior, to its surrogate."""

from collections.abc import Mapping, Sequence
from typing import Any

from metamodel.conversion.surrogate import Surrogate
from metamodel.errors import InputError
from metamodel.input_models import InputModel
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Clock


def convert(
    source: Any,
    kind: str | None = None,
    *,
    runs: int | None = None,
    seconds: float | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    timescale: float | None = None,
    time: Clock | Mapping[str, Any] | None = None,
    outputs: Sequence[str] | None = None,
    tolerance: float | None = None,
    seed: int = 0,
    **origin: Any,
) -> Any:
    """The surrogate of a model that runs, or of a posterior: a fit, a table of draws, or an ArviZ file.

    It is the simplest `kind` whose error on held-out runs is within the `tolerance`, a share of each output's range.
    `runs` and `seconds` limit the runs of the model. `ranges` are those of inputs and of fixed parameters that are to
    vary; a metamodel finds them from a pilot. Inputs take about the `timescale` to change.
    A posterior also takes a `model`, its `priors` and a `name`.
    A `PopulationFit` stands for a new cell, and takes the `cluster`, `cell` and `medians` of its `draws`.
    A `Calibration` or a `Population` is fitted first, unless the cache has its posterior.

    >>> from metamodel import Function, Uniform
    >>> line = Function("line", lambda a: 2 * a + 1, parameters={"a": Uniform(0, 1)}, outputs=["y"])
    >>> convert(line).method
    'linear'
    """
    given = {
        "runs": runs,
        "seconds": seconds,
        "ranges": ranges,
        "timescale": timescale,
        "time": time,
        "outputs": outputs,
        "tolerance": tolerance,
    }
    settings: dict[str, Any] = {key: value for key, value in given.items() if value is not None} | (
        {"seed": seed} if seed else {}
    )
    if not isinstance(source, InputModel):
        from metamodel import Calibration, Population
        from surrogates.calibrated import calibrated
        from surrogates.mixture_conversion import from_draws

        settings |= {"using": kind} if kind not in (None, "mixture") else {}
        make = calibrated if isinstance(source, Calibration | Population) else from_draws
        return make(source, seed=seed, **origin).replace(**settings)
    for key in origin:
        raise InputError(f"{key!r} is no option for a model. It takes {', '.join(given)}, kind and seed.")
    settings |= {"using": kind} if kind else {}
    if isinstance(source, Simulator):
        return Surrogate(model=source, **settings)
    if settings and not isinstance(source, Surrogate):
        raise InputError(f"{source.name} is its own surrogate, so there is nothing to set. Leave the options out.")
    return source.replace(**settings) if settings else source
