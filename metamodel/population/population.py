"""A model with the traces of many cells."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from metamodel.calibration.calibration import Calibration, RunningModel
from metamodel.diagnostics import DiagnosticWarning
from metamodel.errors import InputError, at, unknown
from metamodel.formulas import formula
from metamodel.graph.measurements import Measurements
from metamodel.input_models.parts import Parameter, ParameterField
from metamodel.input_models.simulator import Simulator, finite_numbers
from metamodel.population.courses import Courses, grids_of
from metamodel.population.fit import PopulationFit
from metamodel.population.kernel.arrays import Floats, Hierarchy
from metamodel.population.problem import Problem, data_of
from metamodel.population.sampler import sample
from metamodel.population.scales import clusterings, scales_of, slopes
from metamodel.population.steps import Series
from metamodel.population.traces import Traces
from metamodel.priors import Prior, as_prior
from metamodel.spec import Real, Spec, Whole

MOST_PARAMETERS, MOST_CLUSTERS = 25, 50
USUAL_SPREAD = 0.5


def _traces(given: Any) -> Traces:
    if not isinstance(given, Traces):
        raise InputError(f"expected Traces, but got {given!r:.40}. Read them with Traces(file, channels).")
    return given


def _sd(given: Any) -> Any:
    """A number or a prior, or one of those for each channel."""
    if isinstance(given, Mapping) and "kind" not in given:
        return {str(channel): _sd(one) for channel, one in given.items()}
    if isinstance(given, int | float | np.number) and not isinstance(given, bool):
        if not 0 < given < np.inf:
            raise InputError("a model never fits exactly. Give an sd above 0.")
        return float(given)
    if (prior := as_prior(given)).support[0] < 0:
        raise InputError("an sd is positive. Give its prior lower=0.")
    return prior


def _one_or_each(given: Any) -> Any:
    spreads = dict(given) if isinstance(given, Mapping) else {"": given}
    if not all(isinstance(one, int | float | np.number) and 0 < one < np.inf for one in spreads.values()):
        raise InputError(f"expected a number above 0, or one for each of some parameters, but got {given!r:.60}.")
    return given


Names = Annotated[tuple[str, ...], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Population(Spec):
    """A model, and the traces of cells that each have their own values of its free parameters.

    A cell belongs to one of the `clusters`, and scatters about that cluster's medians, which have the model's priors.
    """

    positional: ClassVar[tuple[str, ...]] = ("model", "traces")

    model: RunningModel
    traces: Annotated[Traces, PlainValidator(_traces)]
    parameters: dict[str, ParameterField] = Field(default_factory=dict)
    """As in a `Calibration`."""
    clusters: Annotated[Whole, Field(ge=1, le=MOST_CLUSTERS)] | None = None
    """How many there are, of which some may have no cell. Without it, the number is inferred."""
    shared: Names = ()
    """Parameters that have one value for all cells."""
    by_cluster: Names = ()
    """Parameters that have one value for all the cells of a cluster."""
    spread: Annotated[float | dict[str, float], PlainValidator(_one_or_each)] | None = None
    """The scale of the half-normal prior of the sd within a cluster: of the logarithm, if a parameter spans decades."""
    sd: Annotated[Any, PlainValidator(_sd)] | None = None
    """Of the noise: a number or a prior for all cells, or one for each channel. Without it each cell has its own."""
    noise: Literal["correlated", "independent"] = "correlated"
    scaling_error: bool = True
    """Whether to allow for the noise in the least, greatest or baseline value that a trace was scaled by."""
    condition: dict[str, Any] = Field(default_factory=dict)
    """Parameters, inputs and initial values that differ from the model's, as in `Measurements`."""
    first_frame: dict[str, str] = Field(default_factory=dict)
    """Parameters that take each cell's first value of a channel, after the traces' steps."""
    known: dict[str, Any] = Field(default_factory=dict)
    """Parameters whose value in each cell is known: a list in the cells' order, or a mapping from their names."""

    if TYPE_CHECKING:

        def __init__(self, model: Simulator, traces: Traces, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.problem  # noqa: B018  (it refuses what cannot be fitted)
        return self

    @cached_property
    def series(self) -> list[list[Series]]:
        """The data, by cell and channel."""
        return self.traces.series(self.model.time_unit)

    @property
    def declared(self) -> Mapping[str, Parameter]:
        """Every parameter: the model's and the added ones."""
        return self.problem.courses.likelihoods[0].plan.parameters

    @property
    def levels(self) -> dict[str, str]:
        """For each free parameter, whether it is that of a "cell", of a "cluster", or "shared"."""
        levels = dict.fromkeys(self.by_cluster, "cluster") | dict.fromkeys(self.shared, "shared")
        return {name: levels.get(name, "cell") for name in self.problem.names}

    @cached_property
    def problem(self) -> Problem:
        """The same on bare arrays, as the sampler takes it."""
        start = -np.inf if self.model.start is None else self.model.start
        frames = [[np.maximum(one.frames, start) for one in cell] for cell in self.series]
        if not any((own > start).any() for cell in frames for own in cell):
            raise InputError(f"no frame is after the model's start, at {start:g}. Check the traces' 'origin'.")
        with at("traces"):
            grids, chosen = grids_of([np.unique(np.concatenate(cell)) for cell in frames])
        columns = [
            channel * len(grids[grid]) + grids[grid].searchsorted(own)
            for cell, grid in zip(frames, chosen, strict=True)
            for channel, own in enumerate(cell)
        ]
        calibrations = [self._calibration(grid) for grid in grids]
        declared = calibrations[0].declared
        known = self._known(declared)
        names = self._ordered([name for name in calibrations[0].free if name not in known])
        options = {"correlated": self.noise == "correlated", "scaling_error": self.scaling_error}
        data, noise_names = data_of(self.series, columns, self._sds(), one_sd=not isinstance(self.sd, dict), **options)
        priors = {name: prior for name in names if (prior := declared[name].prior)}
        return Problem(names, noise_names, data, self._hierarchy(priors), Courses(calibrations, chosen, names, known))

    def _calibration(self, times: Floats) -> Calibration:
        """One that reads each channel at these times. Its values mean nothing."""
        with at("traces", "channels"):
            channels = [formula(channel) for channel in self.traces.channels]
        if len(set(channels)) < len(channels):
            raise InputError("two channels observe the same formula. Give one a factor or an offset.", ("traces",))
        observables = [channel for channel in channels for _ in times]
        fields = {"time": np.tile(times, len(channels)), "sd": 1, "condition": self.condition or None}
        reading = Measurements("traces", observables, values=np.zeros(len(observables)), **fields)
        calibration = Calibration(self.model, reading, parameters=self.parameters)
        if calibration.likelihood.runs.count != len(observables):
            raise InputError(f"a channel reads nothing that {self.model.name} computes. Use its outputs.", ("traces",))
        return calibration

    def _known(self, declared: Mapping[str, Parameter]) -> dict[str, Floats]:
        cells, channels, found = self.traces.cells, self.traces.channels, {}
        for key in ("first_frame", "known"):
            for name, given in getattr(self, key).items():
                with at(key, name):
                    if name not in declared:
                        raise unknown("parameter", name, declared)
                    if name in found or name in self.condition:
                        raise InputError(f"{name} is given its value twice. Give it in one place.")
                    if key == "first_frame":
                        if given not in channels:
                            raise unknown("channel", given, channels)
                        given = {
                            cell: own[channels.index(given)].values[0]
                            for cell, own in zip(cells, self.series, strict=True)
                            if len(own[channels.index(given)].values)
                        }
                    if hasattr(given, "keys"):
                        given = {str(cell): value for cell, value in given.items()}
                        for cell in (cell for cell in cells if cell not in given):
                            raise InputError(f"cell {cell!r} has no value. Give it one, or leave the cell out.")
                        given = [given[cell] for cell in cells]
                    found[name] = finite_numbers("the values", given)
                    if len(found[name]) != len(cells):
                        raise InputError(f"there are {len(cells)} cells, but {len(found[name])} values. Give one each.")
        return found

    def _ordered(self, free: list[str]) -> tuple[str, ...]:
        if not free:
            raise InputError(f"no parameter of {self.model.name} is free. Give a prior to those to be estimated.")
        if len(free) > MOST_PARAMETERS:
            raise InputError(f"{len(free)} parameters are free, and the limit is {MOST_PARAMETERS}. Fix some.")
        for key in ("shared", "by_cluster"):
            for name in (name for name in getattr(self, key) if name not in free):
                with at(key):
                    raise unknown("free parameter", name, free)
        for name in (name for name in self.shared if name in self.by_cluster):
            raise InputError(f"{name} is shared too. Name it in one place.", ("by_cluster",))
        if self.clusters != 1 and set(free) <= set(self.shared):
            raise InputError("every parameter is shared, so cells cannot differ. Give clusters=1.", ("shared",))
        return tuple(sorted(free, key=lambda name: (name in self.shared, name in self.by_cluster)))

    def _hierarchy(self, priors: Mapping[str, Prior]) -> Hierarchy:
        scales = scales_of(list(priors.values()))
        own = [name for name in priors if name not in (*self.shared, *self.by_cluster)]
        given = self.spread if isinstance(self.spread, Mapping) else dict.fromkeys(own, self.spread)
        for name in given.keys() - own:
            with at("spread"):
                raise unknown("parameter of single cells", name, own)
        units = slopes(scales)[: len(own)]
        usual = USUAL_SPREAD * np.where(scales.logarithmic[: len(own)], 1.0, units)
        spreads = np.array([given.get(name) or other for name, other in zip(own, usual, strict=True)]) / units
        unshared = len(priors) - len(set(self.shared))
        return Hierarchy(scales, spreads, unshared, *clusterings(len(self.traces.cells), self.clusters))

    def _sds(self) -> dict[str, Prior | float | None]:
        channels = self.traces.channels
        for index in (i for i in range(len(channels)) if not any(len(cell[i].values) for cell in self.series)):
            raise InputError(f"no cell has a value of {channels[index]}. Leave that channel out.", ("traces",))
        if not isinstance(self.sd, dict):
            return dict.fromkeys(channels, self.sd)
        for name in self.sd.keys() - channels:
            with at("sd"):
                raise unknown("channel", name, channels)
        return {channel: self.sd.get(channel) for channel in channels}

    def fit(
        self,
        *,
        seed: int = 0,
        rounds: int | None = None,
        minutes: Real | None = None,
        executor: Any = None,
        keep: str | Path | None = None,
    ) -> PopulationFit:
        """Sample the posterior with eight chains from dispersed starts, in ever longer `rounds` until they agree.

        The other options are those of `Calibration.fit`.
        """
        options = {"seed": seed, "rounds": rounds, "minutes": minutes, "executor": executor, "keep": keep}
        drawn = sample(self.problem, self.traces.cells, label=f"Fitting {self.model.name}", **options)
        fit = PopulationFit(self, drawn, options)
        if fit.failure:
            warnings.warn(fit.failure, DiagnosticWarning, stacklevel=2)
        return fit
