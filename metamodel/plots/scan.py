"""A scan of constants: a line for one, and a heat map for two."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from metamodel.errors import InputError, unknown
from metamodel.plots import style

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes


def plot_scan(
    scan: xr.Dataset,
    quantity: str = "mean",
    *,
    centre: float | None = None,
    marks: Mapping[str, tuple[float, float]] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The `mean`, `sd`, `overlap` or any other `quantity` in a result of `Metamodel.scan`.

    The first constant runs along the horizontal axis. A heat map's colours diverge from `centre`, if that is given.
    `marks` names points ``(x, y)``. As in xarray, the attributes ``long_name`` and ``units`` label an axis.
    """
    values = scanned(scan, quantity)
    x, *others = (values[dimension] for dimension in values.dims)
    ax, title = style.prepared(ax), _title(scan, quantity)
    if others:
        _heat_map(ax, x, others[0], values, title, _colours(values, centre))
        style.label(ax, _axis(x), _axis(others[0]))
    else:
        entries = []
        before = scan.get(f"before_{quantity}")
        if before is not None and before.notnull().any():
            [line] = ax.plot(x, scanned(scan, str(before.name)), "--", color=style.GREY, linewidth=1.5, label="before")
            entries.append((line, "before"))
        [line] = ax.plot(x, values, "o" if x.size == 1 else "-", color=style.BLUE, linewidth=1.5, label="after")
        if entries:
            style.legend(ax, [*entries, (line, "after")])
        style.label(ax, _axis(x), title)
    for name, point in (marks or {}).items():
        ax.plot(*point, "o", color=style.INK, markerfacecolor="white", markersize=5, clip_on=False)
        box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
        ax.annotate(name, point, (5, 5), textcoords="offset points", bbox=box, **style.literal())
    style.warn(ax, scan.attrs.get("failure", ""))
    return ax


def scanned(scan: xr.Dataset, quantity: str) -> xr.DataArray:
    """The quantity over the one or two constants that vary, each in rising order."""
    if quantity not in scan.data_vars:
        raise unknown("quantity", quantity, map(str, scan.data_vars))
    values = scan[quantity]
    varied = [dimension for dimension, size in values.sizes.items() if size > 1] or list(values.dims[:1])
    if len(varied) not in (1, 2):
        raise InputError(f"a plot shows one constant or two, but this scan has {len(varied)}. Choose with scan.sel.")
    return values.squeeze([dimension for dimension in values.dims if dimension not in varied]).sortby(varied)


def _axis(values: xr.DataArray) -> str:
    return style.with_unit(values.attrs.get("long_name", str(values.name)), values.attrs.get("units"))


def _title(scan: xr.Dataset, quantity: str) -> str:
    if "long_name" in scan[quantity].attrs:
        return _axis(scan[quantity])
    name = f"{quantity.replace('_', ' ')} of {scan.attrs.get('variable', 'the variable')}"
    return style.with_unit(name, None if quantity == "overlap" else scan.attrs.get("units"))


def _colours(values: xr.DataArray, centre: float | None) -> dict[str, Any]:
    if centre is not None:
        gaps = abs(values.to_numpy() - centre)
        reach = gaps[np.isfinite(gaps)].max(initial=0.0) or 1.0
        return {"cmap": "RdBu_r", "vmin": centre - reach, "vmax": centre + reach}
    return {"cmap": "RdYlBu", "vmin": 0, "vmax": 1} if values.name == "overlap" else {"cmap": "viridis"}


def _heat_map(
    ax: Axes, x: xr.DataArray, y: xr.DataArray, values: xr.DataArray, title: str, colours: dict[str, Any]
) -> None:
    # As a picture within a vector file, ten thousand cells stay small and show no seams.
    mesh = ax.pcolormesh(x, y, values.to_numpy().T, shading="nearest", rasterized=True, **colours)
    ax.set(xlim=x.to_numpy()[[0, -1]], ylim=y.to_numpy()[[0, -1]])
    bar = ax.figure.colorbar(mesh, ax=ax, fraction=0.15, pad=0.04, use_gridspec=False)
    bar.outline.set_visible(False)
    style.label(bar.ax, "", title)
