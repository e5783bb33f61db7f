"""Reading a NumPy archive that may be damaged."""

import io
import zipfile
from pathlib import Path
from typing import Any

from numpy.lib.format import read_array
from numpy.typing import NDArray


def read_arrays(path: Path) -> dict[str, NDArray[Any]] | None:
    """The arrays, with no pickles, or None if any is damaged. A file that cannot be opened is an `OSError`."""
    with path.open("rb") as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                members = archive.infolist()
                # The list of members has no checksum, and a wrong length in it makes a comment of those that follow.
                if any(member.comment for member in members):
                    return None
                # `numpy.load` stops where an array's header says, so it can miss the checksum at the member's end.
                contents = {member.filename.removesuffix(".npy"): archive.read(member) for member in members}
            return {name: read_array(io.BytesIO(content), allow_pickle=False) for name, content in contents.items()}
        except Exception:  # damage raises errors of many unrelated types
            return None
