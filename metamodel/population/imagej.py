"""The results of ImageJ's Multi Measure, as an ordinary wide or long table of the mean intensities."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from metamodel.data.table import Table

_MEASURES = (
    r"Area|Mean|StdDev|Mode|Min|Max|XM?|YM?|Perim\.|B[XY]|Width|Height|Major|Minor|Angle|Circ\.|Feret(?:[XY]|Angle)?|"
    r"MinFeret|(?:Raw)?IntDen|Median|Skew|Kurt|%Area|Ch|Slice|Frame|AR|Round|Solidity|Length|Group|M(?:in|ax)Thr"
)
_HEADING = re.compile(rf"({_MEASURES})(\d*)", re.IGNORECASE)

type Column = tuple[str, str | None, Sequence[str]]


def from_imagej(table: Table) -> Table:
    """The table as it is, unless ImageJ wrote it."""
    measures: dict[str, dict[str, int]] = {}
    others = []
    for column, (name, bracket) in enumerate(zip(table.names, table.units, strict=True)):
        # The reader takes the name in "Mean(soma)" for a unit.
        if match := _HEADING.fullmatch(name):
            rois, roi = measures.setdefault(match[1].casefold(), {}), match[2] or bracket or ""
            if rois.setdefault(roi, column) != column and match[1].casefold() == "mean":
                raise table.error(f"two columns hold the mean of {roi or 'a cell'!r}. Give each ROI a name of its own.")
        elif name.casefold() != "label":
            others.append(column)
    labels = table.text("Label") if "Label" in table else ()
    rest = [(table.names[column], table.units[column], table.columns[column]) for column in others]
    named = [name for name, _, _ in rest if name and not re.fullmatch(r"(?i)t|time.*|average|err", name)]
    means = measures.get("mean", {})
    by_slice = any(means) and len(means) > len(named)
    if not by_slice and (named or "" not in means):
        if not means and sum(any(rois) for rois in measures.values()) > 1 and "area" in measures:
            raise table.error("there are no Mean columns. In ImageJ's Set Measurements, tick 'Mean gray value'.")
        return table
    if tuple(labels[-4:]) == ("Mean", "SD", "Min", "Max"):
        raise table.error("the last four rows are ImageJ's summary, and no frames. Remove them.", len(table) - 4)
    position = _position(table, measures, labels)
    if by_slice:
        cells: list[Column] = [(roi, None, table.columns[column]) for roi, column in means.items() if roi]
    else:
        cells = [("cell", None, _rois(table, labels, position)), ("value", None, table.columns[means[""]])]
    if position or not by_slice:
        rest = [column for column in rest if column[0]]  # the row numbers do not count frames
    names, units, columns = zip(*rest, *position, *cells, strict=True)
    return replace(table, names=names, units=units, columns=columns)


def _position(table: Table, measures: dict[str, dict[str, int]], labels: Sequence[str]) -> list[Column]:
    """Each row's channel and frame, from the stack position or from a label such as "a.tif:c:1/2 t:7/90"."""

    def axis(heading: str, letter: str) -> Sequence[str]:
        if heading in measures:
            cells = table.columns[next(iter(measures[heading].values()))]
        else:
            cells = [match[1] for label in labels if (match := re.search(rf"\b{letter}:(\d+)/\d", label))]
        return cells if len(cells) == len(table) and len(set(cells)) > 1 else ()

    found = {"channel": axis("ch", "c"), "frame": axis("frame", "t") or axis("slice", "z")}
    return [(name, None, cells) for name, cells in found.items() if cells]


def _rois(table: Table, labels: Sequence[str], position: list[Column]) -> list[str]:
    """Each row's ROI: from a label "image:ROI:slice", or else by its turn among the rows of its frame."""
    parts = [re.sub(r"\b[czt]:\d+/\d.*", "", label).split(":") for label in labels]
    if parts and all(len(part) > 2 for part in parts):
        return [part[1] for part in parts]
    if not any(name == "frame" for name, _, _ in position):
        raise table.error(
            "these are ImageJ's results with a row for each ROI, but nothing tells the ROIs apart. In Set "
            "Measurements tick 'Display label' and 'Stack position', or in Multi Measure 'One row per slice'."
        )
    seen: Counter[tuple[str, ...]] = Counter()
    turns = []
    for place in zip(*(cells for _, _, cells in position), strict=True):
        seen[place] += 1
        turns.append(str(seen[place]))
    if len(set(seen.values())) > 1:
        raise table.error("the frames differ in their number of ROIs. In Set Measurements, tick 'Display label'.")
    return turns
