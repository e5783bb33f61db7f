"""The contract of an input model."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from metamodel.files import read_models
from metamodel.input_models import InputModel
from metamodel.input_models.batch import OK
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator
from metamodel.testing.contract import checking, require, require_refusal

type Results = dict[str, Floats]


def check_model(
    model: InputModel,
    values: Mapping[str, ArrayLike] | None = None,
    *,
    read: Callable[[Path], InputModel] | None = None,
    rtol: float = 1e-6,
) -> None:
    """Raise a `ContractError` unless the model runs in batches, is updated and written back, and refuses bad input.

    The model must have a free parameter, and all else that it needs to run. `values` are two or more for each free
    parameter; a `Simulator` draws them from its priors by default. `read` reads what its `write` wrote, if that is no
    metamodel file. Results are the same if they agree to `rtol` of their size.
    """
    with checking(f"the model {model.name} ({type(model).__name__})"):
        require(model.free, "it has no free parameter to check. Give one a prior.")
        if isinstance(model, Simulator):
            values = values or model.draw_parameters(3)
        require(values, "it has no priors to draw from. Give check_model some values of its parameters.")
        columns = {name: np.array(own, dtype=float, ndmin=1) for name, own in (values or {}).items()}
        require(all(len(own) > 1 for own in columns.values()), "give check_model two or more values of each.")
        if isinstance(model, Simulator):
            _check_outcome(model, columns)
        else:
            lacking = set(columns) - set(model.surrogate().free)
            require(not lacking, f"its surrogate has no parameter {', '.join(sorted(lacking))}.")
        stochastic = _check_batches(model, columns, rtol)
        _check_updating(model, columns, stochastic, read or (lambda path: read_models(path)[model.name]), rtol)
        _check_refusals(model, next(iter(columns)))
        if isinstance(model, Simulator):
            _check_derivatives(model, columns)


def _numbers(runs: xr.Dataset) -> Results:
    require("run" in runs.dims, "its results lack the dimension 'run'.")
    return {str(name): own.transpose("run", ...).values for name, own in runs.items() if own.dtype.kind == "f"}


def _differing(first: Results, second: Results, rtol: float) -> str:
    """The names of the results that both have, and that are not the same."""
    both = [(name, own, second[name]) for name, own in first.items() if name in second]
    require(both, "two of its results have no output in common.")
    return ", ".join(
        name
        for name, one, other in both
        if one.shape != other.shape or not np.allclose(one, other, rtol=0, atol=rtol * abs(one).max())
    )


def _check_outcome(model: Simulator, columns: Results) -> None:
    batch = model.batch(columns)
    outcome = model.run(batch)
    require(len(outcome.status) == batch.runs, f"run gives {len(outcome.status)} statuses for {batch.runs} runs.")
    require(set(outcome.status) == {OK}, f"its runs must have the status OK here, but have {outcome.status}.")
    require(outcome.engine, "run does not name its engine.")
    shapes = [(batch.runs,)] + ([] if batch.times is None else [(batch.runs, len(batch.times))])
    for name in batch.outputs:
        require(name in outcome.values, f"run leaves out the output {name}.")
        shape, wanted = np.shape(outcome.values[name]), " or ".join(map(str, shapes))
        timed = batch.times is None and len(shape) == 2 and shape[0] == batch.runs  # at times of its own
        require(timed or shape in shapes, f"{name} has the shape {shape}, and not {wanted}: by run, then by time.")
        require(np.isfinite(outcome.values[name]).all(), f"{name} is not finite in a run whose status is OK.")
    for name, own in columns.items():
        require(np.array_equal(batch.parameters[name], own), f"run changes the batch's values of {name}. Copy them.")
    with ThreadPoolExecutor(2) as executor:
        plain, shared = _numbers(model.simulate(columns)), _numbers(model.simulate(columns, executor=executor))
    require(
        not (names := _differing(plain, shared, 0)),
        f"{names} changes when it is run again, on an executor. Draw random numbers only from batch.seed.",
    )


def _check_batches(model: InputModel, columns: Results, rtol: float) -> bool:
    """Returns whether the model is stochastic."""
    whole, again, other = (_numbers(model.simulate(columns, seed=seed)) for seed in (0, 0, 1))
    require(not (names := _differing(whole, again, 0)), f"one seed gives two results for {names}.")
    if _differing(whole, other, rtol):
        return True
    count = len(next(iter(columns.values())))
    for run in range(count):
        alone = _numbers(model.simulate({name: own[run] for name, own in columns.items()}))
        names = _differing({name: own[[run]] for name, own in whole.items()}, alone, rtol)
        require(not names, f"{names} of run {run} depends on the other runs in its batch.")
    require(any(np.ptp(own, axis=0).any() for own in whole.values()), "no result depends on its parameters.")
    return False


def _check_updating(
    model: InputModel, columns: Results, stochastic: bool, read: Callable[[Path], InputModel], rtol: float
) -> None:
    last, before = {name: float(own[-1]) for name, own in columns.items()}, _numbers(model.simulate())
    updated = model.updated(last)
    found = _numbers(updated.simulate())
    require(not _differing(before, _numbers(model.simulate()), 0), "updated changes the original. Return a copy.")
    # A stochastic model may draw its parameters too, and so use other random numbers once they are fixed.
    names = "" if stochastic else _differing(found, _numbers(model.simulate(last)), rtol)
    require(not names, f"an updated copy does not run at its new values: {names} differs.")
    with TemporaryDirectory() as folder:
        updated.write(path := Path(folder, f"updated{model.suffix}"))
        names = _differing(found, _numbers(read(path).simulate()), rtol)
    require(not names, f"an updated copy that is written and read back gives another {names}.")


def _check_refusals(model: InputModel, name: str) -> None:
    misspelt = f"{name}{name[-1]}"
    require_refusal("an unknown parameter in updated", lambda: model.updated({misspelt: 1}), misspelt)
    require_refusal("an unknown parameter in simulate", lambda: model.simulate({misspelt: 1}), misspelt)
    require_refusal("two values for three runs", lambda: model.simulate({name: [1, 2]}, runs=3))
    require_refusal("a value that is NaN", lambda: model.simulate({name: [1, np.nan]}))


def _check_derivatives(model: Simulator, columns: Results) -> None:
    if not model.differentiable:
        require_refusal("a request for derivatives", lambda: model.simulate(derivatives=True), "derivatives")
        return
    point = {name: own[0] for name, own in columns.items()}
    found = model.simulate(point, derivatives=list(point))
    for name, value in point.items():
        step = 1e-2 * (abs(value) or 1)
        for output, (low, high) in _numbers(model.simulate(point | {name: [value - step, value + step]})).items():
            change = 2 * step * found[f"{output}.derivative"].sel(parameter=name).values[0]
            slack = 0.02 * abs(high - low).max() + 1e-5 * abs(high).max()
            require(abs(change - (high - low)).max() <= slack, f"the derivative of {output} in {name} is wrong.")
