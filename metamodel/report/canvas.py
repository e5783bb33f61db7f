"""A plot as SVG and as PDF, without pyplot or a layout engine.

Most of matplotlib's time goes on measuring ticks to place the labels, which it does again for each file. Here they
are placed once, and then pinned.
"""

from collections.abc import Callable
from functools import cached_property
from io import BytesIO, StringIO
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

MARGINS = (0.66, 0.46, 0.16, 0.54)
"""Inches to the left, below, to the right and above. They grow only where need be, so that figures line up."""

STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.edgecolor": "#555555",
    "axes.formatter.limits": (-3, 5),
    "axes.titley": 1.0,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "metamodel",
    "svg.image_inline": True,
    "text.usetex": False,
}

_RULER = RendererSVG(1, 1, StringIO())  # type: ignore[no-untyped-call]
"""Measures text for every figure, since matplotlib keeps the sizes that it has found with each renderer."""


class Canvas:
    """A plot on axes of a given size in inches, on a page just large enough for all that it drew."""

    def __init__(self, plot: Callable[[Axes], object], size: tuple[float, float]) -> None:
        left, below, right, above = MARGINS
        width, height = left + size[0] + right, below + size[1] + above
        with rc_context(STYLE):
            self.figure = Figure((width, height), dpi=72)
            ax = self.figure.add_axes((left / width, below / height, size[0] / width, size[1] / height))
            ax.locator_params(nbins=5)
            plot(ax)
            drawn = self.figure.get_tightbbox(_RULER)
        for axes in self.figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                x, y = (axis.label.get_transform() - axes.transAxes).transform(axis.label.get_position())
                axis.set_label_coords(x, y)
        self.page = Bbox.union([drawn.padded(0.04), self.figure.bbox_inches])

    def _saved(self, suffix: str, metadata: dict[str, None]) -> bytes:
        file = BytesIO()
        with rc_context(STYLE):
            self.figure.savefig(file, format=suffix, dpi=200, bbox_inches=self.page, metadata=metadata)
        return file.getvalue()

    @cached_property
    def svg(self) -> bytes:
        """The image that the page shows. It has no date, so that the same result gives the same file."""
        return self._saved("svg", dict.fromkeys(["Date", "Creator", "Format", "Type"]))

    @cached_property
    def pdf(self) -> bytes:
        """The same for print."""
        return self._saved("pdf", {"CreationDate": None})
