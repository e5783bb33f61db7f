"""Writing a table as CSV."""

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
from pydantic_core import to_json

from metamodel.files.atomic import replacing
from metamodel.progress import progress

CHUNK = 20_000
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|-inf")


def write_table(frame: pd.DataFrame, path: str | Path) -> None:
    """Write the columns as UTF-8 CSV. Floats read back exactly, and a missing value is an empty cell.

    Text that a spreadsheet would run as a formula gets an apostrophe in front.
    """
    with replacing(path) as stream:
        stream.write(b",".join(map(safe_cell, frame.columns)) + b"\n")
        for start in progress(range(0, len(frame), CHUNK), f"Writing {Path(path).name}"):
            rows = map(b",".join, zip(*_columns(frame.iloc[start : start + CHUNK]), strict=True))
            stream.write(b"".join((row or b'""') + b"\n" for row in rows))  # readers skip a blank line


def _columns(frame: pd.DataFrame) -> Iterator[list[bytes]]:
    """The cells of each column. Neighbouring columns of floats come as one."""
    kinds = [dtype.kind for dtype in frame.dtypes]
    for floats, positions in groupby(range(len(kinds)), lambda position: kinds[position] == "f"):
        block = frame.iloc[:, list(positions)]
        if floats:
            # This encoder finds the shortest exact digits about ten times as fast as `repr` and `to_csv` do.
            text = to_json(block.to_numpy(float, na_value=np.nan).tolist(), inf_nan_mode="constants")
            yield text[2:-2].replace(b"NaN", b"").replace(b"Infinity", b"inf").split(b"],[")
            continue
        for _, column in block.items():
            codes, distinct = pd.factorize(column)
            yield np.array([*map(safe_cell, distinct), b""], dtype=object)[codes].tolist()  # -1 codes a missing value


def safe_cell(value: object) -> bytes:
    text = str(value)
    if text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text):
        text = f"'{text}"
    if re.search(r'[",;\t\r\n]', text):
        text = '"' + text.replace('"', '""') + '"'
    return text.encode(errors="replace")
