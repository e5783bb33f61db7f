"""The analyses of Fang et al. (2025): calcium in single cells, as a mixture of clusters."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal

import pandas as pd
from pydantic import BeforeValidator, Field

from inputs import calcium
from metamodel import HalfCauchy, InputError, Ode, Population, PopulationFit, Results, Study, Traces, compare_models
from metamodel.errors import at
from metamodel.population.population import MOST_CLUSTERS
from metamodel.population.results import WRITES
from metamodel.report.wording import counted
from metamodel.spec import File, Real, Unit, Whole

PAPER = {"sd": HalfCauchy(scale=0.1), "noise": "independent", "scaling_error": False}


def _two_times(given: Any) -> Any:
    ends = given.split(",") if isinstance(given, str) else given
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise InputError(f"expected two times, as in window=2.6,3.6, but got {given!r:.40}.")
    return ends


def covered(fit: PopulationFit, truth: pd.DataFrame) -> pd.DataFrame:
    """By cell and parameter, whether the 90% interval holds the true value. The index of the `truth` is the cell."""
    table, found = fit.parameters().set_index("parameter"), {}
    for name in fit.rows("cell"):
        rows = table.loc[[f"{name}[cell {cell}]" for cell in truth.index]]
        found[name] = (rows.q05.to_numpy() <= truth[name]) & (truth[name] <= rows.q95.to_numpy())
    return pd.DataFrame(found)


def _recovery(fit: PopulationFit, truth: pd.DataFrame) -> str:
    """Of a fit of the model that the cells were simulated from."""
    held = covered(fit, truth).sum()
    return (
        f"The truth has {counted(truth.cluster.nunique(), 'cluster')}. The 90% intervals of model 1 hold {held.sum()} "
        f"of the cells' {len(held) * len(truth)} true values, and fewest of {held.idxmin()}: {held.min()} of "
        f"{len(truth)}."
    )


class CalciumStudy(Study):
    """Fits one model, or all three to compare them."""

    writes: ClassVar[tuple[str, ...]] = (*WRITES, "models.csv", "truth.csv")
    title: ClassVar[str]
    rows: ClassVar[Mapping[str, calcium.Settings]]
    starts: ClassVar[dict[str, str]]
    """The parameter at which each observed state starts, and its channel."""

    data: File | None = None
    """Traces in any layout that `Traces` reads. Without it they are simulated from the seed."""
    model: Annotated[Whole, Field(ge=1, le=3)] | None = None
    clusters: Annotated[Whole, Field(ge=1, le=MOST_CLUSTERS)] | None = None
    spread: Annotated[Real, Field(gt=0)] = 0.1
    """The scale of the half-normal prior of the log-sd within a cluster. The default is the authors'."""
    settings: Literal["measured", "simulated"] | None = None
    """The authors' priors, frame interval and smoothing. The default is that of the kind of data."""
    paper: bool = False
    leave_out: Literal["point", "cell"] | None = None
    dt: Annotated[Real, Field(gt=0)] | None = None
    """Seconds between frames."""
    window: Annotated[tuple[Real, Real], BeforeValidator(_two_times)] | None = None
    origin: Real | None = None
    """The time of the stimulus. The default is the window's start."""
    time_unit: Unit | None = None
    traces: dict[str, Any] = Field(default_factory=dict)
    """Other options of `Traces`."""
    minutes: Annotated[Real, Field(gt=0)] | None = None
    """For each fit."""

    @abstractmethod
    def equations(self, model: int) -> Ode:
        """One of the three models."""

    @abstractmethod
    def simulated(self, seed: int) -> tuple[Traces, pd.DataFrame]:
        """Traces by the paper's recipe, and each cell's true values."""

    @property
    def row(self) -> str:
        return self.settings or ("measured" if self.data else "simulated")

    def _read(self, seed: int) -> Traces:
        for key in self.traces.keys() & {"source", "dt", "origin", "time_unit", "steps"}:
            raise InputError("the study sets this. Use data, dt, window, origin or time_unit.", ("traces", key))
        if self.data is None:
            simulated = self.simulated(seed)[0]
            if self.time_unit not in (None, "s") or (self.dt and self.dt != self.rows["simulated"].dt):
                raise InputError(f"simulated frames are {simulated.dt} apart. Give data, or no dt and time_unit.")
            with at("traces"):
                return simulated.replace(**self.traces)
        options = {"channels": list(self.starts.values()), "time_unit": self.time_unit} | self.traces
        if self.dt is None:
            try:
                return Traces(self.data, **options)
            except InputError as error:
                if error.place != ("dt",):
                    raise
        return Traces(self.data, dt=f"{self.dt or self.rows[self.row].dt} s", **options)

    def prepared(self, seed: int = 0) -> Traces:
        """The traces after their window, smoothing and scaling."""
        read, smoothing = self._read(seed), self.rows[self.row].smoothing

        def stepped(traces: Traces, stretch: float = 1.0) -> Traces:
            with at("window"):
                traces = traces.window(*(end * stretch for end in self.window)) if self.window else traces
            return traces.smooth(smoothing, model=not self.paper) if smoothing > 1 else traces

        traces, origin = stepped(read), self.origin
        if self.paper and read.dt is not None:
            # The authors put the n frames that are left evenly on [0, n dt].
            times = traces.table().time
            stretch = 1 + 1 / max(1, times.nunique() - 1)
            dt = self.dt or self.rows[self.row if self.data else "simulated"].dt
            traces = stepped(read.replace(dt=f"{dt * stretch} s"), stretch)
            origin = stretch * (times.min() if origin is None else origin)
        elif origin is None:
            origin = self.window[0] if self.window else 0.0
        return traces.min_max().replace(origin=origin)

    def populations(self, seed: int = 0) -> dict[int, Population]:
        """All that is to be fitted, by the model's number."""
        traces, clusters = self.prepared(seed), self.clusters or (3 if self.paper else None)
        if self.leave_out == "cell" and len(traces.cells) < 2:
            raise InputError("there is only one cell, so none is left to predict it. Leave out points.", ("leave_out",))
        options: dict[str, Any] = {"clusters": clusters, "spread": self.spread, "first_frame": self.starts}
        options |= PAPER if self.paper else {}
        numbers = [self.model] if self.model else [1, 2, 3]
        return {number: Population(self.equations(number), traces, **options) for number in numbers}

    def results(self, seed: int) -> Results:
        fits = {number: one.fit(seed=seed, minutes=self.minutes) for number, one in self.populations(seed).items()}
        tables, sections, summary, best = {}, [], [], self.model or 0
        if self.model is None:
            named = {f"model {number}": fit for number, fit in fits.items()}
            compared = compare_models(named, leave_out=self.leave_out or "point", seed=seed)
            tables["models.csv"] = table = compared.table()
            table["model"] = table.model.str.removeprefix("model ").astype(int)
            best, sections, checks = int(table.model[0]), [compared.section()], compared.diagnostics
            summary = [f"{compared.verdict().removesuffix(compared.failure).strip()} What follows is model {best}."]
        elif self.leave_out:
            loo = fits[best].loo(self.leave_out, seed=seed)
            scores = {"model": best, "elpd_loo": loo.elpd, "se": loo.se, "p_loo": loo.p_loo, "leave_out": loo.leave_out}
            tables["models.csv"], checks = pd.DataFrame([scores]), loo.diagnostics
        else:
            checks = fits[best].diagnostics
        results, traces = fits[best].results(), fits[best].population.traces
        summary += results.summary
        if self.data is None:
            truth = self.simulated(seed)[1]
            tables["truth.csv"] = truth = truth[truth.cell.isin(traces.cells)]
            summary += [_recovery(fits[1], truth.set_index("cell"))] if 1 in fits else []
        return replace(
            results,
            name=self.title,
            doc=f"Model {best} of Fang et al. (2025).",
            summary=[self._source(traces), *summary],
            tables={**results.tables, **tables},
            sections=[*sections, *results.sections],
            diagnostics=checks,
            record={**results.record, "model": best},
            inputs=self,
        )

    def _source(self, traces: Traces) -> str:
        source = f"from {self.data.name}" if self.data else "simulated from model 1"
        words = [f"The traces are {source}, and the priors are the authors' for {self.row} cells."]
        if traces.dt is not None:
            words.append(f"Frames are {float(str(traces.dt).split()[0]):.4g} s apart.")
        elif traces.unit is None:
            words.append("The times state no unit, and are taken as seconds: give time_unit if they are not.")
        words.append(f"The model starts at time {traces.origin:.4g}.")
        return " ".join(words) + " Noise and timing are as in the paper." * self.paper


class Uptake(CalciumStudy):
    """Clusters of cells, and three models of their calcium uptake after ATP: Fang et al. (2025)."""

    title: ClassVar[str] = "Calcium uptake"
    rows: ClassVar[Mapping[str, calcium.Settings]] = calcium.UPTAKE
    starts: ClassVar[dict[str, str]] = {"C0": "C"}

    def equations(self, model: int) -> Ode:
        return calcium.uptake(model, self.row)

    def simulated(self, seed: int) -> tuple[Traces, pd.DataFrame]:
        return calcium.simulated_uptake(seed)


class Shuttling(CalciumStudy):
    """Clusters of cells, and three models of calcium between cytoplasm and ER: Fang et al. (2025)."""

    title: ClassVar[str] = "Calcium shuttling"
    rows: ClassVar[Mapping[str, calcium.Settings]] = calcium.SHUTTLING
    starts: ClassVar[dict[str, str]] = {"C0": "C", "E20": "E2"}

    def equations(self, model: int) -> Ode:
        return calcium.shuttling(model, self.row)

    def simulated(self, seed: int) -> tuple[Traces, pd.DataFrame]:
        return calcium.simulated_shuttling(seed)
