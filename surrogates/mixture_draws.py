"""Posterior draws from wherever they are, with what their source says of their priors and its diagnostics."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from metamodel.calibration import Fit
from metamodel.diagnostics import Diagnostic
from metamodel.errors import InputError, at
from metamodel.inference import Posterior
from metamodel.population.members import Member
from metamodel.priors import Normal, Prior
from metamodel.priors.base import Floats
from metamodel.spec import fit_for_name
from surrogates.mixture_tails import redrawn

POSTERIOR_DRAWS, NEW_CELLS = 4000, 12_000
BOOKKEEPING = re.compile(r"\.?(chain|draw|iteration)|.*__|diagnostics|Unnamed: \d+")
"""Columns that samplers and tables add."""


@dataclass
class Draws:
    """`values` are by chain and draw. `sampled` says that the `diagnostics` already cover the chains' convergence."""

    name: str
    values: dict[str, Floats]
    diagnostics: list[Diagnostic] = field(default_factory=list)
    priors: dict[str, Prior] = field(default_factory=dict)
    prior_draws: dict[str, Floats] = field(default_factory=dict)
    units: dict[str, str | None] = field(default_factory=dict)
    sampled: bool = False


def read_draws(source: Any, model: str | None, rng: np.random.Generator) -> Draws:
    """The variables of the `model` of that name, if there is one, go without its name."""
    if isinstance(source, Fit):
        return _of_fit(source, rng)
    if isinstance(source, Member):
        table = source.own_draws(NEW_CELLS, int(rng.integers(2**32)))
        values = {str(name): column.to_numpy()[None] for name, column in table.items()}
        return Draws(source.fit.population.model.name, values, list(source.fit.diagnostics), sampled=True)
    if isinstance(source, Posterior):
        return _of_posterior(source, model, rng)
    if isinstance(source, pd.DataFrame):
        return _of_table(source)
    if isinstance(source, str | Path):
        with at(str(source)):
            return _of_groups(*_opened(Path(source)), _label(Path(source).stem), model)
    if isinstance(source, xr.Dataset):
        return _of_groups({"posterior": source}, source.attrs, "posterior", model)
    if isinstance(source, xr.DataTree):
        groups = {name: child.to_dataset() for name, child in source.children.items()}
        return _of_groups(groups or {"posterior": source.to_dataset()}, source.attrs, "posterior", model)
    if hasattr(source, "posterior"):
        return _of_groups({name: source[name] for name in source.groups()}, source.attrs, "posterior", model)
    raise InputError(
        f"expected posterior draws, but got {source!r:.40}. Give a Fit, a Posterior, a DataFrame, or an ArviZ object "
        "or file."
    )


def _of_fit(fit: Fit, rng: np.random.Generator) -> Draws:
    model, space = fit.calibration.model, fit.space
    priors, values = dict(zip(space.names, space.priors, strict=True)), redrawn(fit, rng)
    own = {name: column[None].clip(*priors[name].support) for name, column in zip(priors, values.T, strict=True)}
    own = {name: column for name, column in own.items() if name in model.parameters}
    return Draws(model.name, own, list(fit.diagnostics), priors, sampled=True)


def _of_posterior(posterior: Posterior, model: str | None, rng: np.random.Generator) -> Draws:
    """A parameter with slices is read in the last. Its prior is what its own model says of it alone."""
    chosen = [series for series in posterior.graph.shown if series.variable.role == "parameter"]
    nodes = np.array([series.nodes.stop - 1 for series in chosen], dtype=np.intp)
    if not chosen:
        raise InputError(f"{posterior.metamodel.name} has no parameters. Give some variables the role 'parameter'.")
    values = posterior.solution.draws(nodes, POSTERIOR_DRAWS, rng)[1]
    labels = _local([series.name for series in chosen], model)
    draws = Draws(_label(posterior.metamodel.name), {}, list(posterior.diagnostics), sampled=True)
    for series, node, column in zip(chosen, nodes, values.T, strict=True):
        if (label := labels.get(series.name)) is None:
            continue
        draws.values[label], draws.units[label] = column[None], series.variable.unit
        if series.variable.prior:
            draws.priors[label] = series.variable.prior
        elif 0 < (before := posterior.before[node]).sd < np.inf:
            draws.priors[label] = Normal(mean=float(before.mean), sd=float(before.sd))
    return draws


def _of_table(table: pd.DataFrame) -> Draws:
    if table.empty:
        raise InputError("the table has no draws. Give a column for each parameter, and a row for each draw.")
    table = table.reset_index([level for level in table.index.names if level in ("chain", "draw")])
    if table.columns.has_duplicates:
        raise InputError(f"two columns are called {table.columns[table.columns.duplicated()][0]!r}. Rename one.")
    chain = next((key for key in ("chain", ".chain", "chain__") if key in table), None)
    chains = [rows for _, rows in table.groupby(chain, sort=False)] if chain else [table]
    chains = chains if len({len(rows) for rows in chains}) == 1 else [pd.concat(chains)]
    names = [name for name in table if not BOOKKEEPING.fullmatch(str(name))]
    values = {_label(name): np.array([rows[name].to_numpy() for rows in chains]) for name in names}
    failed = "diagnostics" in table and (table["diagnostics"] == "failed").any()
    return Draws("posterior", values, _failure("The table says that it failed its diagnostics." if failed else ""))


def _opened(path: Path) -> tuple[dict[str, xr.Dataset], dict[Any, Any]]:
    if not path.is_file():
        raise InputError("no such file. Give the path of a netCDF file, such as posterior.nc.")
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as tree:
            wanted = [name for name in ("posterior", "prior", "sample_stats") if name in tree.children]
            groups = {name: tree[name].to_dataset().load() for name in wanted}
            return groups or {"posterior": tree.to_dataset().load()}, dict(tree.attrs)
    except OSError, ValueError:
        raise InputError("this is not a netCDF 4 file, as ArviZ writes them. Give a table as a DataFrame.") from None


def _of_groups(groups: dict[str, xr.Dataset], attrs: Any, name: str, model: str | None) -> Draws:
    if "draw" not in (posterior := groups.get("posterior", xr.Dataset())).dims:
        raise InputError("there is no group 'posterior' with a dimension 'draw'. Give the result of sampling.")
    draws = Draws(name, _scalars(posterior, model), _failure(str(attrs.get("failure", ""))))
    draws.prior_draws = _scalars(groups.get("prior", xr.Dataset()), model)
    draws.sampled = attrs.get("inference_library") == "metamodel"
    if draws.sampled:
        labels = _local(_true_names(posterior), model)
        units = zip(_true_names(posterior), posterior.data_vars.values(), strict=True)
        draws.units = {labels[key]: array.attrs.get("units") for key, array in units if key in labels}
    if "diverging" in (statistics := groups.get("sample_stats", xr.Dataset())):
        meaning = "The sampler's paths broke down, so it may have missed a part of the posterior. Sample it again."
        draws.diagnostics.append(
            Diagnostic("share of divergent paths", float(statistics.diverging.mean()), 0.002, meaning)
        )
    return draws


def _true_names(group: xr.Dataset) -> list[str]:
    """Our files escape some names."""
    names = (str(array.attrs.get("variable", name)) for name, array in group.data_vars.items())
    return [re.sub(r"^(chain|draw)\.values$", r"\1", name) for name in names]


def _scalars(group: xr.Dataset, model: str | None) -> dict[str, Floats]:
    """Each element of each variable."""
    found, labels = {}, _local(_true_names(group), model)
    for name, array in zip(_true_names(group), group.data_vars.values(), strict=True):
        if name in labels and "draw" in array.dims:
            array = (array if "chain" in array.dims else array.expand_dims("chain")).transpose("chain", "draw", ...)
            columns = np.moveaxis(array.values.reshape(*array.shape[:2], -1), 2, 0)
            places = product(*(array[dimension].values.tolist() for dimension in array.dims[2:]))
            for place, column in zip(places, columns, strict=True):
                if (label := labels[name] + (_label(f"[{', '.join(map(str, place))}]") if place else "")) in found:
                    raise InputError(f"two elements are both called {label}. Give {name} coordinates that differ.")
                found[label] = column
    return found


def _local(names: Collection[str], model: str | None) -> dict[str, str]:
    """Labels for names that may be a metamodel's: without the model's name, unless several models have variables."""
    own = [name for name in names if name.startswith(f"{model}.")]
    if not own and len({name.partition(".")[0] for name in names}) == 1 and all("." in name for name in names):
        own = list(names)
    return {name: _label(name.partition(".")[2]) for name in own} or {name: _label(name) for name in names}


def _label(name: object) -> str:
    return fit_for_name(str(name)).strip()


def _failure(sentence: str) -> list[Diagnostic]:
    return [Diagnostic("count of failures in the source of the draws", 1, 0, sentence)] if sentence else []
