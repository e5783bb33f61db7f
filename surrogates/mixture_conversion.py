"""From posterior draws, and what is known of their priors, to a surrogate that holds their mixture."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from metamodel.calibration import Fit
from metamodel.conversion.declared import Declared
from metamodel.conversion.surrogate import Surrogate
from metamodel.diagnostics import Diagnostic, DiagnosticWarning, failure_of
from metamodel.errors import InputError, at, unknown
from metamodel.input_models.parts import Parameter
from metamodel.input_models.simulator import Simulator
from metamodel.population.fit import PopulationFit
from metamodel.population.members import Member
from metamodel.priors import Prior, as_prior
from metamodel.priors.base import Floats
from metamodel.sampling.agreement import agreement, convergence
from surrogates.mixture import Mixture
from surrogates.mixture_draws import Draws, read_draws
from surrogates.mixture_priors import PriorWarning, estimated_prior, wide_prior

FEWEST_DRAWS, MOST_PARAMETERS = 200, 100


def from_draws(
    source: Any,
    *,
    model: Simulator | None = None,
    priors: Mapping[str, Any] | None = None,
    name: str | None = None,
    cell: str | int | None = None,
    cluster: int | None = None,
    medians: bool = False,
    seed: int = 0,
) -> Surrogate:
    """A surrogate that has a posterior: of a fit, a `Posterior`, a DataFrame, or an ArviZ object or file.

    `priors` are those under which the draws were made, and a vector's holds for each element. They, and the free
    parameters of a `model`, also choose the variables. `cell`, `cluster` and `medians` are as in `PopulationFit.draws`.
    """
    if isinstance(source, Fit | PopulationFit) and (model is not None or priors is not None):
        raise InputError("a fit knows its model and its priors. Leave 'model' and 'priors' out.")
    if isinstance(source, PopulationFit):
        source = Member(source, cell, cluster, medians)
        model = source.model
    elif cell is not None or cluster is not None or medians:
        raise InputError("only the fit of a population has cells and clusters. Leave those options out.")
    elif isinstance(source, Fit):
        model = source.calibration.model
        model = model._with_parameters({key: source.calibration.declared[key] for key in model.parameters})
    elif not (model is None or isinstance(model, Simulator)):
        raise InputError(f"expected a model that runs, such as an Ode, but got {model!r:.40}.", ("model",))
    rng = np.random.default_rng(seed)
    draws = read_draws(source, model.name if model else None, rng)
    stated = _stated(draws, model, priors)
    values = _checked(draws, stated)
    known = {key: stated.get(key) or _known(draws, key) for key in values}
    used, doc = {key: prior or wide_prior(values[key].ravel()) for key, prior in known.items()}, ""
    if guessed := [key for key, prior in known.items() if prior is None]:
        doc = (
            f"The priors of {', '.join(guessed)} are unknown, so wide ones stand in, and pooling them cannot be right."
        )
        warnings.warn(f"{doc} Give them as priors={{name: prior}}.", PriorWarning, stacklevel=2)

    table = np.stack([_within(key, values[key], prior) for key, prior in used.items()], axis=-1)
    belief = Mixture.fitted(used, table.reshape(-1, len(used)), rng)
    belief.diagnostics += draws.diagnostics + ([] if draws.sampled else _converged(list(used), table))
    if isinstance(source, Fit):
        belief.data = tuple(dataset.digest for dataset in source.calibration.datasets)
    if failure := failure_of(belief.diagnostics):
        warnings.warn(failure, DiagnosticWarning, stacklevel=2)
    if model is None:
        own = {key: Parameter(prior=prior, unit=draws.units.get(key)) for key, prior in used.items()}
        model = Declared(name or draws.name, parameters=own, doc=doc)
    elif changed := {key: prior for key, prior in used.items() if prior != model.parameters[key].prior}:
        model = model._with_parameters(
            model.parameters | {key: model.parameters[key].replace(prior=prior) for key, prior in changed.items()}
        )
    return Surrogate(name or model.name, model=model, belief=belief)


def _stated(draws: Draws, model: Simulator | None, priors: Mapping[str, Any] | None) -> dict[str, Prior | None]:
    """The variables that were asked for, with any prior that was given for them."""
    stated: dict[str, Prior | None] = {}
    if model:
        own = {key: one for key, one in model.parameters.items() if key in draws.values}
        stated = {key: draws.priors.get(key, one.prior) for key, one in own.items() if one.prior or _varies(draws, key)}
    if not isinstance(priors, Mapping | None):
        raise InputError(f"expected a prior for each name, but got {priors!r:.40}.", ("priors",))
    for key, prior in (priors or {}).items():
        with at("priors", key):
            if not (found := [label for label in draws.values if key in (label, label.partition("[")[0])]):
                raise unknown("variable", str(key), draws.values)
            if model and (missing := set(found) - model.parameters.keys()):
                raise unknown(f"parameter of {model.name}", min(missing), model.parameters)
            stated |= dict.fromkeys(found, as_prior(prior))
    if model and not stated:
        raise InputError(f"none of the draws is of a parameter of {model.name}. Name them as the model does.")
    return stated


def _varies(draws: Draws, key: str) -> bool:
    return bool((draws.values[key] != draws.values[key].flat[:1]).any())


def _checked(draws: Draws, stated: Mapping[str, Prior | None]) -> dict[str, Floats]:
    """Those that were asked for, or else all that vary."""
    fix = "Name the parameters that you want in 'priors'."
    chosen = list(stated) or [key for key in draws.values if _varies(draws, key)]
    if not 0 < len(chosen) <= MOST_PARAMETERS:
        raise InputError(f"{len(chosen)} variables vary, but a mixture takes 1 to {MOST_PARAMETERS}. {fix}")
    values = {key: draws.values[key] for key in chosen}
    for key, column in values.items():
        if column.size < (least := max(FEWEST_DRAWS, 10 * len(values))):
            raise InputError(f"there are {column.size} draws. Give at least {least}.")
        if column.dtype.kind != "f" or len(np.unique(column)) < 10:
            raise InputError(f"{key} is not a continuous number, so a mixture of normals cannot hold it. {fix}")
        if not np.isfinite(column).all():
            raise InputError(f"some draws of {key} are missing or infinite. Leave those draws out.")
    table = np.column_stack([column.ravel() for column in values.values()]).astype(float)
    ranks = table.argsort(axis=0, kind="stable").argsort(axis=0)
    for columns in (table - table.mean(axis=0), ranks - ranks.mean(axis=0)):
        new = abs(np.diag(np.linalg.qr(columns / np.linalg.norm(columns, axis=0)).R))
        if new.min() < 1e-7:
            raise InputError(f"{chosen[(new < 1e-7).argmax()]} follows from the other variables. {fix}")
    return {key: column.astype(float) for key, column in values.items()}


def _known(draws: Draws, key: str) -> Prior | None:
    own = draws.prior_draws.get(key, np.zeros(0)).ravel().astype(float)
    if len(np.unique(own)) >= 50 and np.isfinite(own).all():
        return estimated_prior(own, draws.values[key].ravel().astype(float))
    return draws.priors.get(key)


def _within(key: str, values: Floats, prior: Prior) -> Floats:
    """A draw that was rounded onto a bound would have an infinite score."""
    low, high = prior.support
    if (outside := (values < low) | (values > high)).any():
        raise InputError(
            f"a draw of {key} is {values[outside][0]:g}, which its prior {prior} rules out. "
            "Give the prior under which it was sampled, on the same scale."
        )
    least, most = (inner := values[(values > low) & (values < high)]).min(), inner.max()
    return np.asarray(np.select([values == low, values == high], [(low + least) / 2, (high + most) / 2], values))


def _converged(names: list[str], table: Floats) -> list[Diagnostic]:
    """One chain has nothing to agree with."""
    chains = table if len(table) > 1 else table[0, : table.shape[1] // 2 * 2].reshape(2, -1, len(names))
    return agreement(names, *convergence(chains), None)[len(table) == 1 :]
