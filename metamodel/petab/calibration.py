"""A calibration that remembers its PEtab problem, and its fit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from pydantic import InstanceOf

from metamodel.calibration import Calibration, Fit
from metamodel.errors import InputError
from metamodel.files.names import file_stems
from metamodel.petab.tables import Row
from metamodel.petab.writing import Origin

if TYPE_CHECKING:
    from metamodel.files.outcome import Results
    from metamodel.report import Section

DRAWS = 1000
LIBRARIES = ("petab", "python-libsbml", "libroadrunner")


class Petab(Calibration):
    """What `read_petab` gives. `files` are those that it was read from."""

    files: tuple[Path, ...]
    origin: InstanceOf[Origin]

    if TYPE_CHECKING:

        def __init__(self, model: Any, datasets: Any, **fields: Any) -> None: ...

    def simulations(self, parameters: Mapping[str, float] | None = None) -> pd.DataFrame:
        """The measurement table, in its own order, with the column ``simulation`` in the place of ``measurement``."""
        found = dict(zip(self._rows(), self.simulate(parameters)["predicted"], strict=True))
        cells = [row.cells | {"measurement": found[row]} for row in self.origin.problem.measurements if row in found]
        table = pd.DataFrame(cells).drop(columns="simulation", errors="ignore")
        table = table.fillna({column: "" for column in table.columns if column != "measurement"})
        times = [row.number("time") for row in self.origin.problem.measurements if row in found]
        return table.rename(columns={"measurement": "simulation"}).assign(time=times)

    def chi2(self, parameters: Mapping[str, float] | None = None) -> float:
        """The sum of the squared residuals, each on the scale of its noise and divided by its width."""
        centre, sd = self._predicted(parameters)
        with np.errstate(all="ignore"):
            return float((((self.likelihood.noise.observed - centre) / sd) ** 2).sum())

    def why_failed(self) -> str:
        """Why the log likelihood at the nominal values is not finite."""
        if failures := self.likelihood.runs.failures(self.values()):
            return failures[0]
        points = self.simulate()
        index = int(np.isfinite(points["log_likelihood"]).argmin())
        row, point = self._rows()[index], points.iloc[index]
        return f"for {row.where}, {row.cells['observableId']} is {point.predicted:g}, with noise {point.sd:g}"

    def _rows(self) -> list[Row]:
        """Of the measurement table, in the order of the `points`."""
        for name in (dataset.name for dataset in self.datasets if dataset.name not in self.origin.rows):
            raise InputError(f"the data set {name} is not in {self.files[0].name}. Use simulate() for all data sets.")
        return [row for dataset in self.datasets for row in self.origin.rows[dataset.name]]

    def fit(self, *arguments: Any, **options: Any) -> PetabFit:
        """See `Calibration.fit`."""
        fit = super().fit(*arguments, **options)
        return PetabFit(self, fit.sample, fit.options)


class PetabFit(Fit):
    """A fit that can be written back as a PEtab problem."""

    calibration: Petab

    def _writers(self) -> dict[str, Callable[[Path], None]]:
        own = self.calibration
        # A draw at a bound may lie beyond it by the rounding of a logarithm.
        priors = dict(zip(self.space.names, self.space.priors, strict=True))
        values = {name: float(np.clip(value, *priors[name].support)) for name, value in self.representative.items()}
        return own.origin.writers(values, [dataset.name for dataset in own.datasets], self.failure)

    def results(self, sections: Sequence[Section] = ()) -> Results:
        """As for any fit, except that ``updated/`` holds the whole problem, and draws of all that is estimated."""
        usual = super().results(sections)
        files = {name: write for name, write in usual.files.items() if not name.startswith("updated/")}
        files |= {f"updated/{name}": write for name, write in self._writers().items()}
        ids = {name: id for id, name in self.calibration.origin.names.items()}
        draws = self.draws(DRAWS).sample(frac=1, random_state=0).rename(columns=ids)
        tables = {**usual.tables, f"updated/{file_stems([self.calibration.model.name])[0]}.draws.csv": draws}
        return replace(usual, files=files, tables=tables, libraries=[*usual.libraries, *LIBRARIES])

    def write_back(self, folder: str | Path) -> Path:
        """Write the whole problem, with the `representative` draw as its nominal values. Returns its YAML file."""
        writers = {Path(folder).expanduser() / name: write for name, write in self._writers().items()}
        for path in filter(Path.exists, writers):
            if any(file.exists() and path.samefile(file) for file in self.calibration.files):
                raise InputError(f"{path} is a file of the problem that was fitted. Choose another folder.")
        for path, write in writers.items():
            write(path)
        return list(writers)[-1]
