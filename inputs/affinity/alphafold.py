"""The best-ranked model of an AlphaFold 3 result: the Server's download, or the folder of a local run."""

import hashlib
import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

from metamodel.errors import InputError, unknown

_SUMMARY = re.compile(r"(?!\._)(?P<job>.*?)_?summary_confidences(?P<index>_\d+)?\.json")
_SAMPLE = re.compile(r"seed-\d+_sample-\d+")
DOUBTFUL_IPTM = 0.6
"""Below this, AlphaFold's documentation takes the placing of the chains to have failed."""


@dataclass(frozen=True)
class Fold:
    """The chosen `model`, by its name within the result, with its scores and how many it was chosen from."""

    model: str
    ranking_score: float
    iptm: float | None
    candidates: int
    sha256: str


def best_model(path: Path, job: str | None) -> tuple[Fold, bytes]:
    """The model with the highest ranking score, and its mmCIF. Among equals it is the one that AlphaFold put first."""
    if path.is_dir():
        names = [file.relative_to(path).as_posix() for file in path.rglob("*")]
        return _best(names, lambda name: (path / name).read_bytes(), job)
    if path.is_file() and path.suffix.lower() != ".zip":
        raise InputError("give the folder or the zip file of the result. For a single model, use 'structure'.")
    with ZipFile(path) as archive:
        return _best(archive.namelist(), archive.read, job)


def _best(names: Sequence[str], read: Callable[[str], bytes], job: str | None) -> tuple[Fold, bytes]:
    jobs: dict[str, list[PurePosixPath]] = defaultdict(list)
    for file in map(PurePosixPath, names):
        if found := _SUMMARY.fullmatch(file.name):
            folder = file.parent.parent if _SAMPLE.fullmatch(file.parent.name) else file.parent
            own = found["job"].removeprefix("fold_") if found["index"] else folder.name
            jobs[str(folder if own == folder.name else folder / own)].append(file)
    if not jobs:
        raise InputError("no summary_confidences.json is in it. Give the whole result of AlphaFold 3.")
    if job is not None and job not in jobs:
        raise InputError(unknown("job", job, jobs).message, ("job",))
    if job is None and len(jobs) > 1:
        raise InputError(f"it holds {len(jobs)} jobs. Choose with 'job' from {', '.join(sorted(jobs))}.")
    files = sorted(jobs[job or next(iter(jobs))], key=lambda file: (len(file.parts), len(file.name), file))
    scores = {file: _scores(file, read(str(file))) for file in files}
    best = max(files, key=lambda file: scores[file][0])
    if scores[best][0] < 0:
        raise InputError("even the best model has clashing atoms (a negative ranking score). Fold with other seeds.")
    model = str(best.with_name("model".join(best.stem.rsplit("summary_confidences", 1)) + ".cif"))
    if model not in names:
        raise InputError(f"the best-ranked model, {model}, is missing. Give the whole result, with plain .cif files.")
    # Beside its samples, a local run has a copy of the best.
    samples = sum(bool(_SAMPLE.fullmatch(file.parent.name)) for file in files)
    content = read(model)
    return Fold(model, *scores[best], samples or len(files), hashlib.sha256(content).hexdigest()), content


def _scores(file: PurePosixPath, content: bytes) -> tuple[float, float | None]:
    try:
        summary = json.loads(content)
        score, iptm = float(summary["ranking_score"]), summary.get("iptm")
        if math.isfinite(score):
            return score, None if iptm is None else float(iptm)
    except ValueError, LookupError, TypeError:
        pass
    raise InputError(f"{file} gives no ranking_score. Download or copy the result again.")
