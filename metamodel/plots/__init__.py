"""Plots of results. Each draws on the matplotlib axes `ax`, or on new ones, and returns them."""

from metamodel.plots.diagnosis import plot_information, plot_sides
from metamodel.plots.estimates import plot_intervals
from metamodel.plots.fit import plot_fit
from metamodel.plots.groups import plot_bands, plot_groups, plot_scatter
from metamodel.plots.parameters import plot_parameters, plot_switches
from metamodel.plots.scan import plot_scan
from metamodel.plots.variable import plot_scenarios, plot_variable

__all__ = [
    "plot_bands",
    "plot_fit",
    "plot_groups",
    "plot_information",
    "plot_intervals",
    "plot_parameters",
    "plot_scan",
    "plot_scatter",
    "plot_scenarios",
    "plot_sides",
    "plot_switches",
    "plot_variable",
]
