"""One variable, before and after coupling or in several scenarios: its time course, or its density."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.errors import InputError, at
from metamodel.inference.tables import OUTSIDE_LIMIT
from metamodel.plots import curves, style
from metamodel.plots.style import Entry

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from metamodel.formulas import Name
    from metamodel.graph import Series
    from metamodel.inference import Posterior
    from metamodel.inference.marginals import Floats, Marginals

FEW_POINTS = 60
"""With more evidence than this, error bars would hide the curves."""
VAGUE = 5


@dataclass(frozen=True)
class Layer:
    """One distribution of a variable, over time or at one time, and how it is drawn."""

    name: str
    series: Series
    marginals: Marginals
    colour: str
    dash: str = "-"
    shaded: bool = True

    @property
    def dynamic(self) -> bool:
        return self.marginals.means.ndim > 1


def plot_variable(
    posterior: Posterior,
    variable: str | Name,
    *,
    time: float | None = None,
    band: float = 0.9,
    same_inputs: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A variable before and after coupling, with the evidence on it and any physical bound that it crosses.

    A time course has bands that hold the probability `band`. A static variable, or one at a `time`, gives densities.
    `same_inputs` adds the surrogate alone under the inputs that it has in the metamodel, where that differs.
    """
    layers = variable_layers(posterior, variable, time, same_inputs)
    series, after, ax = posterior.graph[variable], layers[-1], style.prepared(ax)
    data = curves.evidence(posterior.graph, series, posterior.after)
    if after.dynamic:
        entries = _courses(ax, layers, band) + _points(ax, data)
        _close_in(ax, after, data, band)
    else:
        here = data if time is None or series.clock is None else data[abs(data.time - time) < 1e-6 * series.clock.step]
        entries = _densities(ax, layers, time) + _overlap(ax, layers[0], after) + _rug(ax, here)
    style.legend(ax, entries + _bounds(ax, [after]))
    style.warn(ax, posterior.failure)
    return ax


def plot_scenarios(
    posteriors: Mapping[str, Posterior],
    variable: str | Name,
    *,
    time: float | None = None,
    band: float = 0.9,
    ax: Axes | None = None,
) -> Axes:
    """A variable in several posteriors, each under its name. `time` and `band` are as in `plot_variable`."""
    layers, ax = scenario_layers(posteriors, variable, time), style.prepared(ax)
    entries = _courses(ax, layers, band) if layers[0].dynamic else _densities(ax, layers, time)
    style.legend(ax, entries + _bounds(ax, layers))
    style.warn(ax, " ".join(f"{name}: {one.failure}" for name, one in posteriors.items() if one.failure))
    return ax


def variable_layers(posterior: Posterior, variable: str | Name, time: float | None, same_inputs: bool) -> list[Layer]:
    """What `plot_variable` draws. The last is the posterior."""
    series, nodes = posterior.graph[variable], _nodes(posterior, variable, time)
    before, after = posterior.before[nodes], posterior.after[nodes]
    layers = [Layer("before", series, before, style.GREY, "--")] if curves.exists(before) else []
    if same_inputs and curves.exists(alone := posterior.same_inputs[nodes]):
        with np.errstate(all="ignore"):
            if not any((abs(alone.mean - other.mean) <= 0.1 * other.sd).all() for other in (before, after)):
                layers.append(Layer("alone, same inputs", series, alone, style.ORANGE, "-.", shaded=False))
    return [*layers, Layer("after", series, after, style.BLUE)]


def scenario_layers(posteriors: Mapping[str, Posterior], variable: str | Name, time: float | None) -> list[Layer]:
    """What `plot_scenarios` draws."""
    if not isinstance(posteriors, Mapping) or not posteriors:
        raise InputError("give the posteriors to compare by name, as in {'fed': one, 'fasting': other}.")
    layers = []
    for index, (name, posterior) in enumerate(posteriors.items()):
        turn, colour = divmod(index, len(style.PALETTE))
        with at(name):
            series, after = posterior.graph[variable], posterior.after[_nodes(posterior, variable, time)]
        layers.append(Layer(str(name), series, after, style.PALETTE[colour], style.DASHES[turn % len(style.DASHES)]))
    if len({(x.series.variable.unit, x.dynamic, x.series.clock and x.series.clock.unit) for x in layers}) > 1:
        raise InputError(f"{layers[0].series.name} has different units or kinds of clock in these. Plot them apart.")
    return layers


def layer_numbers(layers: Sequence[Layer], band: float) -> pd.DataFrame:
    """The points of each `curve` as they are drawn."""
    if layers[0].dynamic:
        tables = {layer.name: curves.course(layer.series.times, layer.marginals, band) for layer in layers}
    else:
        grid, tables = _grid(layers), {}
        for layer in layers:
            one = layer.marginals
            density = one.pdf(grid) if curves.exists(one) else np.nan
            tables[layer.name] = pd.DataFrame({"value": grid, "density": density, "mean": one.mean, "sd": one.sd})
    return pd.concat(tables, names=["curve"]).reset_index(level="curve").reset_index(drop=True)


def _nodes(posterior: Posterior, variable: str | Name, time: float | None) -> np.ndarray:
    if time is not None and np.ndim(time):
        raise InputError("give one time for a density, or none for the whole time course.")
    nodes = posterior.graph.nodes(variable, time)
    return nodes.reshape(()) if nodes.size == 1 else nodes


def _grid(layers: Sequence[Layer]) -> Floats:
    return curves.density_grid(layer.marginals for layer in layers if curves.exists(layer.marginals))


def _courses(ax: Axes, layers: Sequence[Layer], band: float) -> list[Entry]:
    entries: list[Entry] = []
    for layer in layers:
        table = curves.course(layer.series.times, layer.marginals, band)
        time, lower, upper = table[["time", "lower", "upper"]].to_numpy().T
        [line] = ax.plot(
            time,
            table.get("median", table["mean"]).to_numpy(),
            color=layer.colour,
            linestyle=layer.dash,
            linewidth=1.5,
            label=layer.name,
        )
        shade = [ax.fill_between(time, lower, upper, color=layer.colour, alpha=0.2, lw=0)] if layer.shaded else []
        entries.append(((*shade, line), layer.name))
    series = layers[0].series
    ax.margins(x=0.01)
    time_unit = series.clock.unit if series.clock else None
    style.label(ax, style.with_unit("time", time_unit), style.with_unit(series.name, series.variable.unit))
    return entries


def _close_in(ax: Axes, after: Layer, data: pd.DataFrame, band: float) -> None:
    """A vague prior can make a nonlinear model range so widely that its band would flatten the result."""
    if after.marginals.is_drawn:
        edges = curves.course(after.series.times, after.marginals, band)[["lower", "upper"]]
        shown = np.append(edges, data.value)
        if len(shown := shown[np.isfinite(shown)]) and np.ptp(ax.get_ylim()) > VAGUE * (span := np.ptp(shown)) > 0:
            low, high = np.clip(ax.dataLim.intervaly, shown.min() - span, shown.max() + span)
            ax.set_ylim(low - span / 20, high + span / 20)


def _densities(ax: Axes, layers: Sequence[Layer], time: float | None) -> list[Entry]:
    grid, drawn = _grid(layers), [layer for layer in layers if curves.exists(layer.marginals)]
    entries = [_density(ax, layer, grid) for layer in drawn]
    series, smooth = layers[0].series, any(layer.marginals.sds.any() for layer in drawn)
    unit, clock = series.variable.unit, series.clock
    when = f" at time {time:g} {clock.unit or ''}".rstrip() if clock and time is not None else ""
    height = style.with_unit("density", f"per {unit}" if unit and unit != "1" else None) if smooth else ""
    style.label(ax, style.with_unit(series.name + when, unit), height)
    ax.set_ylim(bottom=0)
    if not smooth:
        ax.set_yticks([])
    return entries


def _density(ax: Axes, layer: Layer, grid: Floats) -> Entry:
    """An exact value has no density. It is a stem, whose probability is a share of the height of the axes."""
    one, masses = layer.marginals, layer.marginals.point_masses()
    look: dict[str, Any] = {"color": layer.colour, "linestyle": layer.dash, "linewidth": 1.5}
    lines = ax.plot(grid, one.pdf(grid), label=layer.name, **look) if one.sds.any() else []
    lines += [ax.axvline(x, 0, 0.95 * mass, marker="^", markevery=[1], **look) for x, mass in masses.items()]
    exact = sum(masses.values())
    return lines[-1], layer.name + (" (exact)" if exact > 0.995 else f" ({exact:.0%} exact)" if masses else "")


def _overlap(ax: Axes, before: Layer, after: Layer) -> list[Entry]:
    one, other = before.marginals, after.marginals
    if before.name != "before" or not curves.exists(other):
        return []
    overlap, grid = float(other.overlap(one)), _grid([before, after])
    shade = ax.fill_between(grid, np.minimum(one.pdf(grid), other.pdf(grid)), color=style.SKY, alpha=0.35, lw=0)
    if one.is_drawn or other.is_drawn:
        (first, last), (low, high) = np.array([own.quantile([0.005, 0.995]) for own in (one, other)])
        span, whole = high - low, np.ptp(grid) if len(grid) else 0.0
        if 0 < 4 * VAGUE * span < whole and first - span < high and low < last + span:
            ax.set_xlim(max(grid[0], low - 2 * span), min(grid[-1], high + 2 * span))
    elif 0 < 50 * other.sd < one.sd and abs(other.mean - one.mean) < 3 * one.sd:  # a vague prior would hide the result
        ax.set_xlim(float(other.mean - 8 * other.sd), float(other.mean + 8 * other.sd))
    return [(shade, f"overlap {overlap:.2f}")]


def _points(ax: Axes, data: pd.DataFrame) -> list[Entry]:
    if data.empty:
        return []
    time, value, lower, upper, scaled = data.to_numpy().T
    name, errors = "evidence" + " ÷ scale" * bool(scaled.any()), np.nan_to_num([value - lower, upper - value])
    if len(data) > FEW_POINTS:
        # The extremes alone would make noisy data look like two lines, so an even sample goes with them.
        kept = np.union1d(curves.peaks(value), np.linspace(0, len(data) - 1, 2 * curves.STRETCHES).astype(int))
        [dots] = ax.plot(time[kept], value[kept], "o", color=style.INK, alpha=0.35, ms=3.2, mew=0, zorder=1.9)
        return [(dots, name)]
    bars = ax.errorbar(time, value, errors if errors.any() else None, fmt="o", color=style.INK, ms=3, lw=0.8, zorder=3)
    return [(bars, name + " ± sd" * bool(errors.any()))]


def _rug(ax: Axes, data: pd.DataFrame) -> list[Entry]:
    if data.empty:
        return []
    values = np.sort(data.value.to_numpy())
    values = values[curves.peaks(values)]
    [marks] = ax.plot(values, np.full(len(values), 0.03), "|", color=style.INK, transform=ax.get_xaxis_transform())
    return [(marks, "evidence" + " ÷ scale" * bool(data.scaled.any()))]


def _bounds(ax: Axes, layers: Sequence[Layer]) -> list[Entry]:
    crossed = set()
    for layer in layers:
        lower, upper = layer.series.variable.lower, layer.series.variable.upper
        with np.errstate(all="ignore"):
            if lower is not None and (layer.marginals.cdf(np.nextafter(lower, -np.inf)) > OUTSIDE_LIMIT).any():
                crossed.add(lower)
            if upper is not None and (1 - layer.marginals.cdf(upper) > OUTSIDE_LIMIT).any():
                crossed.add(upper)
    draw = ax.axhline if layers[0].dynamic else ax.axvline
    lines = [draw(bound, color=style.RED, linestyle=":", linewidth=1.3) for bound in sorted(crossed)]
    return [(line, "physical bound") for line in lines[:1]]
