"""A figure of a report: a plot, with its caption and its numbers."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from metamodel.diagnostics import marked
from metamodel.plots import plot_scan, plot_scenarios, plot_variable, style
from metamodel.plots.scan import scanned
from metamodel.plots.variable import layer_numbers, scenario_layers, variable_layers

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

    from metamodel.formulas import Name
    from metamodel.inference import Posterior
    from metamodel.report.canvas import Canvas


@dataclass(frozen=True, eq=False)
class Figure:
    """`plot` draws on the axes that it is given, which are `size` inches wide and high. `name` names the files."""

    name: str
    caption: str
    plot: Callable[[Axes], object]
    numbers: pd.DataFrame
    size: tuple[float, float] = (3.1, 1.9)

    @cached_property
    def canvas(self) -> Canvas:
        """The figure, plotted and laid out once for every format."""
        from metamodel.report.canvas import Canvas

        return Canvas(self.plot, self.size)

    def marked(self, failure: str) -> Self:
        """The figure with the `failure`, if there is one, under its plot and in its numbers."""

        def plot(ax: Axes) -> None:
            self.plot(ax)
            notes = ("".join(text.get_text().split()) for axes in ax.figure.axes for text in axes.texts)
            if "".join(failure.split()) not in notes:
                style.warn(ax, failure)

        return replace(self, plot=plot, numbers=marked(self.numbers, failure)) if failure else self

    @classmethod
    def of_variable(
        cls,
        name: str,
        caption: str,
        posterior: Posterior,
        variable: str | Name,
        *,
        time: float | None = None,
        band: float = 0.9,
        same_inputs: bool = False,
    ) -> Self:
        """The figure that `plot_variable` draws."""
        return cls(
            name,
            caption,
            lambda ax: plot_variable(posterior, variable, time=time, band=band, same_inputs=same_inputs, ax=ax),
            marked(layer_numbers(variable_layers(posterior, variable, time, same_inputs), band), posterior.failure),
        )

    @classmethod
    def of_scenarios(
        cls,
        name: str,
        caption: str,
        posteriors: Mapping[str, Posterior],
        variable: str | Name,
        *,
        time: float | None = None,
        band: float = 0.9,
    ) -> Self:
        """The figure that `plot_scenarios` draws."""
        numbers = layer_numbers(scenario_layers(posteriors, variable, time), band)
        return cls(
            name,
            caption,
            lambda ax: plot_scenarios(posteriors, variable, time=time, band=band, ax=ax),
            marked(numbers, "".join(posterior.failure for posterior in posteriors.values())),
        )

    @classmethod
    def of_scan(cls, name: str, caption: str, scan: xr.Dataset, quantity: str = "mean", **options: Any) -> Self:
        """The figure that `plot_scan` draws, with its `options`."""
        shown = [key for key in (quantity, f"before_{quantity}") if key == quantity or key in scan]
        numbers = scanned(scan, quantity).to_dataframe()
        numbers = numbers.assign(**{key: scanned(scan, key).to_numpy().ravel() for key in shown[1:]}).reset_index()
        return cls(
            name,
            caption,
            lambda ax: plot_scan(scan, quantity, **options, ax=ax),
            marked(numbers, scan.attrs.get("failure", "")),
        )
