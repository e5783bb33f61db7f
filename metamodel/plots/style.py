"""What all plots share: colours, labels, the legend and the warning. Nothing here changes matplotlib's settings."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's palette, which readers with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN, PINK, SKY, RED = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00"
GREY, INK = "#7a7a7a", "#222222"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, INK)
DASHES = ("-", "--", "-.", ":")

Entry = tuple[Any, str]
"""An artist, or a tuple of them, and its label in the legend."""


def literal() -> dict[str, Any]:
    """Properties of text that show it as typed, with a fallback for signs such as ⁺ that the chosen font lacks."""
    from matplotlib import rcParams

    return {"parse_math": False, "usetex": False, "fontfamily": [*rcParams["font.family"], "DejaVu Sans"]}


def prepared(ax: Axes | None, height: float = 3.4) -> Axes:
    """The given axes, or new ones, with an open frame."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(5.2, height), layout="constrained").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def with_unit(name: str, unit: str | None) -> str:
    """The label of an axis."""
    return f"{name} ({unit})" if unit and unit != "1" else name


def shortened(text: str, width: int) -> str:
    """The text, without its middle if it is too long. Names that share a start often differ at the end."""
    return text if len(text) <= width else f"{text[: width // 2]}…{text[1 - width // 2 :]}"


def label(ax: Axes, x: str, y: str = "") -> None:
    """Label the axes, on several lines where need be."""
    ax.set_xlabel(textwrap.fill(x, 52), **literal())
    ax.set_ylabel(textwrap.fill(y, 36), **literal())


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    """Give the vertical axis a row for each name, from the top."""
    ax.set_yticks(range(len(names)), [shortened(name, 44) for name in names], **literal())
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)


def legend(ax: Axes, entries: Sequence[Entry]) -> None:
    """Put a legend above the axes, where it covers no data and leaves room for a power of ten."""
    from matplotlib import rcParams
    from matplotlib.transforms import ScaledTranslation

    if not entries:
        return
    entries = [(artist, shortened(name, 48)) for artist, name in entries]
    room = ax.bbox.width / ax.figure.dpi * 72 / (0.833 * rcParams["font.size"])  # in widths of an "m"

    def fits(count: int) -> bool:
        return bool(sum(0.53 * max(len(name) for _, name in entries[i::count]) + 3 for i in range(count)) <= room + 1)

    columns = next(filter(fits, (math.ceil(len(entries) / rows) for rows in range(1, len(entries) + 1))), 1)
    entries = [entry for column in range(columns) for entry in entries[column::columns]]  # to be read across
    box = ax.legend(
        [artist for artist, _ in entries],
        ["label"] * len(entries),  # matplotlib drops a label that starts with "_", so the labels go in afterwards
        ncols=columns,
        loc="lower left",
        bbox_to_anchor=(0, 1),
        bbox_transform=ax.transAxes + ScaledTranslation(0, 0.19, ax.figure.dpi_scale_trans),
        fontsize="small",
        frameon=False,
        borderpad=0,
        borderaxespad=0,
        columnspacing=1.0,
        handlelength=1.6,
        handletextpad=0.5,
        labelspacing=0.3,
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, **literal())


def warn(ax: Axes, failure: str) -> None:
    """Say under the axes that the result cannot be trusted, so that the warning travels with the picture."""
    if failure:
        for earlier in [text for text in ax.texts if text.get_gid() == "failure"]:
            earlier.remove()
        ax.annotate(
            textwrap.fill(failure, 52),
            (0.5, 0),
            (0, -5),
            xycoords=("axes fraction", ax.xaxis.label),
            textcoords="offset points",
            annotation_clip=False,
            ha="center",
            va="top",
            color=RED,
            fontsize="small",
            fontweight="bold",
            gid="failure",
            **literal(),
        )
