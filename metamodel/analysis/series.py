"""How a data set's values line up: as courses over time, as responses to a dose, or as separate values."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from metamodel.calibration.plan import described
from metamodel.formulas import Name, Number
from metamodel.graph.measurements import Measurements
from metamodel.graph.points import Point
from metamodel.input_models.ode_base import OdeModel
from metamodel.priors import Prior
from metamodel.priors.base import Floats

if TYPE_CHECKING:
    from metamodel.calibration import Calibration

TIMES, DOSES = 60, 30


@dataclass(frozen=True, eq=False)
class Series:
    """Measurements that differ only in `along`: ``time``, a name in the condition, or if it is empty in anything."""

    dataset: Measurements
    rows: list[int]
    """Positions among all the calibration's measurements."""
    along: str
    x: Floats
    label: str
    first: Point
    relative_to: Any

    @property
    def logarithmic(self) -> bool:
        """Whether the doses span decades."""
        positive = self.x[self.x > 0]
        doses = self.along != "time" and self.x.min() >= 0 and len(positive) > 1
        return bool(doses and positive.max() > 30 * positive.min())

    def grid(self, calibration: Calibration) -> Floats:
        """Where its curve is computed. Only equations are known to mean something between the measured places."""
        model, own = calibration.model, np.unique(self.x)
        if not isinstance(model, OdeModel):
            reported = (model.times or ()) if self.along == "time" else ()
            return np.union1d(own, [time for time in reported if own[0] < time < own[-1]])
        if self.logarithmic:
            return np.union1d(own, np.geomspace(own[own > 0][0], own[-1], DOSES))
        if self.along != "time":
            return np.union1d(own, np.linspace(own[0], own[-1], DOSES))
        # Measurements are close together where much happens.
        following = np.interp(np.linspace(0, len(own) - 1, TIMES), range(len(own)), own)
        return np.unique([*own, *following, *np.linspace(own[0], own[-1], TIMES)])

    def on(self, grid: Floats, name: str) -> Measurements:
        """A data set that asks for the same at each point of a grid. Its values mean nothing."""
        own, experiment = self.dataset, self.first.experiment
        fields: dict[str, Any] = {"condition": dict(experiment.settings), "relative_to": self.relative_to}
        fields["equilibrate"] = None if experiment.before is None else dict(experiment.before)
        fields["time"] = grid if self.along == "time" else None if math.isnan(self.first.time) else self.first.time
        if self.along != "time":
            fields["condition"][self.along] = grid
        fields |= {key: getattr(own, key) for key in ("average", "transformed")}
        fields["transform"] = "log" if own.base == math.e else own.transform
        fields["scale"] = Name(f"{own.name}.scale") if isinstance(own.scale, Prior) else own.scale
        return Measurements(name, self.first.observable, values=[1.0] * len(grid), sd=1.0, **fields)


def series_of(calibration: Calibration) -> list[Series]:
    """Each data set in as few series as it will go into."""
    points, found, start = calibration.likelihood.plan.points, [], 0
    for dataset in calibration.datasets:
        own = points[start : start + dataset.count]
        doses = dict.fromkeys(name for point in own for name, _ in point.experiment.settings)
        ways = [way for along in ("time", *doses) if (way := _along(dataset, own, start, along))]
        rows = list(range(start, start + len(own)))
        apart = [Series(dataset, rows, "", np.full(len(own), np.nan), "", own[0], None)]
        fewest: list[Series] = min(ways, key=len, default=apart)
        found += fewest
        start += len(own)
    return found


def _along(dataset: Measurements, points: Sequence[Point], start: int, along: str) -> list[Series]:
    """No series, unless every value has a place on this axis and some series has several places."""
    places = [point.time if along == "time" else _number(point, along) for point in points]
    if not np.isfinite(places).all():
        return []
    relative, groups = dataset.each("relative_to"), dict[Hashable, list[int]]()
    for row, point in enumerate(points):
        reference = tuple(relative[row].items()) if isinstance(relative[row], dict) else relative[row]
        rest = tuple(pair for pair in point.experiment.settings if pair[0] != along)
        when = "" if along == "time" else repr(point.time)
        groups.setdefault((point.observable, rest, point.experiment.before, reference, when), []).append(row)
    if all(len({places[row] for row in rows}) == 1 for rows in groups.values()):
        return []
    labels = [_described(points[rows[0]], along) for rows in groups.values()]
    shared = set.intersection(*map(set, labels)) if len(groups) > 1 else set()
    return [
        Series(
            dataset,
            [start + row for row in rows],
            along,
            np.array([places[row] for row in rows]),
            ", ".join(part for part in parts if part not in shared),
            points[rows[0]],
            relative[rows[0]],
        )
        for rows, parts in zip(groups.values(), labels, strict=True)
    ]


def _number(point: Point, name: str) -> float:
    value = dict(point.experiment.settings).get(name)
    return value.value if isinstance(value, Number) else math.nan


def _described(point: Point, along: str) -> list[str]:
    experiment = point.experiment
    parts = [
        when + described(name, value)
        for when, settings in (("", experiment.settings), ("first ", experiment.before or ()))
        for name, value in settings
        if when or name != along
    ]
    return parts if along == "time" or math.isnan(point.time) else [*parts, f"time = {point.time:g}"]
