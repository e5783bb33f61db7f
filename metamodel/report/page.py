"""The HTML page."""

from __future__ import annotations

import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from metamodel.files.atomic import replacing
from metamodel.progress import progress
from metamodel.report.section import Section, Table
from metamodel.report.summary import Finding
from metamodel.report.wording import cell

if TYPE_CHECKING:
    from metamodel.drawing import Drawing, Level

MOST_ROWS = 20
PIXELS_PER_POINT = 1.4


def write_page(
    path: str | Path,
    title: str,
    subtitles: Sequence[str],
    findings: Sequence[Finding],
    sections: Sequence[Section],
    graphs: Mapping[Level, Drawing | None] | None = None,
) -> None:
    """Write the whole report."""
    graphs = graphs or {}
    figures = [figure for section in sections for figure in section.figures]
    environment = Environment(
        loader=PackageLoader("metamodel.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html").render(
        title=title,
        subtitles=list(filter(None, subtitles)),
        findings=findings,
        sections=sections,
        images={figure: _image(figure.canvas.svg) for figure in progress(figures, "Plotting")},
        cells=_cells,
        graphs={level: graph and {"svg": graph.svg, "points": _points(graph.svg)} for level, graph in graphs.items()},
    )
    with replacing(path) as stream:
        stream.write(html.encode())


def _points(svg: str) -> float:
    found = re.search(r'<svg[^>]*?\swidth="([\d.]+)pt', svg)
    return float(found[1]) if found else 600.0


def _image(svg: bytes) -> dict[str, Any]:
    """As an image, a plot's ids and styles cannot clash with those of another."""
    width = round(_points(svg.decode()) * PIXELS_PER_POINT)
    return {"source": f"data:image/svg+xml;base64,{b64encode(svg).decode()}", "width": width}


def _cells(table: Table) -> dict[str, Any]:
    numbers = table.numbers
    if any(name is not None for name in numbers.index.names):
        numbers = numbers.reset_index()
    rows = [[cell(value) for value in row] for row in numbers.head(MOST_ROWS).itertuples(index=False)]
    styles = [_style(column) for column in zip(*rows, strict=True)] if rows else [""] * numbers.shape[1]
    return {"columns": list(map(str, numbers.columns)), "styles": styles, "rows": rows, "count": len(numbers)}


def _style(column: Sequence[str]) -> str:
    if all(re.fullmatch(r"[-−–<±()\d.e ]+|−?inf", text) for text in column):
        return "number"
    return "prose" if max(map(len, column)) > 60 else ""
