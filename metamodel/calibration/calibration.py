"""A model with its data sets."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from metamodel.calibration.estimate import Estimate
from metamodel.calibration.fit import Fit
from metamodel.calibration.likelihood import Likelihood
from metamodel.calibration.plan import Plan, described
from metamodel.diagnostics import DiagnosticWarning
from metamodel.errors import InputError, at, unknown
from metamodel.graph.measurements import Measurements
from metamodel.input_models.parts import Parameter, ParameterField
from metamodel.input_models.simulator import Simulator, finite_numbers
from metamodel.priors.base import Floats
from metamodel.sampling import Sampler, sample
from metamodel.spec import Spec


def _simulator(model: Any) -> Simulator:
    if not isinstance(model, Simulator):
        fix = "To fit a network, give a Metamodel its evidence." if hasattr(model, "surrogate") else "Give one."
        raise InputError(f"expected a model that runs, such as an Ode, but got {model!r:.40}. {fix}")
    return model


RunningModel = Annotated[Simulator, PlainValidator(_simulator)]


class Calibration(Spec):
    """A model, and the data sets that its free parameters are to explain.

    An entry in `parameters` frees one of the model's (with a prior), fixes it (with a value), or adds one that only
    the data sets use.
    """

    positional: ClassVar[tuple[str, ...]] = ("model", "datasets")

    model: RunningModel
    datasets: Annotated[
        tuple[Measurements, ...], BeforeValidator(lambda given: [given] if isinstance(given, Measurements) else given)
    ] = Field(min_length=1)
    parameters: dict[str, ParameterField] = Field(default_factory=dict)
    unread: tuple[str, ...] = Field(default=(), repr=False)
    """Added parameters that a condition sets, and that only data sets which were left out read."""

    if TYPE_CHECKING:

        def __init__(
            self, model: Simulator, datasets: Measurements | Sequence[Measurements], **fields: Any
        ) -> None: ...

    @model_validator(mode="after")
    def _check(self) -> Self:
        names = [dataset.name for dataset in self.datasets]
        for name in (name for name in names if names.count(name) > 1):
            raise InputError(f"two data sets are called {name!r}. Give each a name of its own.", ("datasets",))
        plan, model = self.likelihood.plan, self.model
        for name in self.parameters.keys() - model.parameters.keys():
            with at("parameters", name):
                if name in model.available or name in model.inputs or name == "time":
                    raise InputError(f"{name} is no parameter of {model.name}. Set it in the data sets' conditions.")
                if name not in {*plan.read, *self.unread}:
                    known = [*plan.parameters, *(model.inputs if name in plan.used else ())]
                    raise unknown("parameter", name, [one for one in known if one != name])
        return self

    @cached_property
    def likelihood(self) -> Likelihood:
        """The same on bare arrays, as samplers take it."""
        parameters = dict(self.model.parameters)
        for name, given in self.parameters.items():
            own = parameters.get(name, given)
            kept = {key: getattr(own, key) for key in ("value", "unit", "doc") if getattr(given, key) in (None, "")}
            parameters[name] = given.model_copy(update=kept)
        return Likelihood(Plan(self.model, self.datasets, parameters))

    @property
    def declared(self) -> Mapping[str, Parameter]:
        """Every parameter: the model's, the added ones, and each ``<data set>.sd`` and ``.scale`` that is estimated."""
        return self.likelihood.plan.parameters

    @property
    def free(self) -> tuple[str, ...]:
        """The names of those that have a prior."""
        return tuple(self.likelihood.free)

    def only(self, *names: str) -> Self:
        """The same with only these data sets, and without the added parameters that only the others use."""
        kept = [dataset for dataset in self.datasets if dataset.name in self._known(names)]
        if not kept:
            raise InputError("no data set would be left. Keep at least one.")
        return self.with_datasets(kept)

    def with_datasets(self, datasets: Sequence[Measurements]) -> Self:
        """The same model and parameters with other data sets, and without the added parameters that they do not use."""
        plan = Plan(self.model, datasets, self.declared)
        used = {key: own for key, own in self.declared.items() if key in plan.used or key in self.model.parameters}
        unread = sorted(used.keys() - plan.read - self.model.parameters.keys())
        return self.replace(datasets=datasets, parameters=used, unread=unread)

    def without(self, *names: str) -> Self:
        """The same without these data sets."""
        return self.only(*(dataset.name for dataset in self.datasets if dataset.name not in self._known(names)))

    def _known(self, names: Collection[str]) -> Collection[str]:
        for name in sorted(set(names) - {dataset.name for dataset in self.datasets}):
            raise unknown("data set", name, [dataset.name for dataset in self.datasets])
        return names

    def values(self, parameters: Mapping[str, ArrayLike] | pd.DataFrame | None = None) -> Floats:
        """A row for each set of `parameters`, with a column for each that is `declared`. The rest are nominal."""
        given = {} if parameters is None else dict(parameters)
        for name in given.keys() - self.declared.keys():
            raise unknown("parameter", name, self.declared)
        columns = [
            finite_numbers(f"the values of {name}", given.get(name, nominal))
            for name, nominal in zip(self.declared, self.likelihood.nominal, strict=True)
        ]
        if len(lengths := {len(column) for column in columns} - {1}) > 1:
            raise InputError(f"the parameters have {sorted(lengths)} values. Give each one value, or the same number.")
        return np.column_stack(np.broadcast_arrays(*columns)) if columns else np.zeros((1, 0))

    def log_likelihood(self, parameters: Mapping[str, ArrayLike] | pd.DataFrame | None = None) -> Any:
        """At the nominal values, or with some changed. It is an array if they are, and NaN where the model fails."""
        total = self.likelihood.total(self.values(parameters))
        return (
            total
            if any(np.ndim(one) for _, one in ({} if parameters is None else parameters).items())
            else total.item()
        )

    def points(self) -> pd.DataFrame:
        """Each measured value, in the order in which all arrays have them."""
        rows = []
        for one in self.likelihood.plan.points:
            condition = ", ".join(described(*setting) for setting in one.experiment.settings)
            rows.append((one.dataset.name, str(one.observable), condition, one.time, one.value))
        return pd.DataFrame(rows, columns=["dataset", "observable", "condition", "time", "measured"])

    def _predicted(self, parameters: Mapping[str, float] | None) -> tuple[Floats, Floats]:
        """The centre and the sd of each measurement's noise, at one set of values."""
        if len(values := self.values(parameters)) != 1:
            raise InputError("give each parameter one value.")
        return self.likelihood.predict(values)

    def simulate(self, parameters: Mapping[str, float] | None = None) -> pd.DataFrame:
        """The `points`, each with its prediction, sd and log likelihood, at the nominal values or with some changed."""
        noise, (centre, sd) = self.likelihood.noise, self._predicted(parameters)
        with np.errstate(all="ignore"):
            terms = noise.log_density(centre, sd)[:, 0] * noise.powers
        return self.points().assign(predicted=noise.as_given(centre)[:, 0], sd=sd[:, 0], log_likelihood=terms)

    def fit(
        self,
        sampler: Sampler | str = "smc",
        *,
        seed: int = 0,
        runs: int = 4,
        rounds: int = 6,
        minutes: float | None = None,
        executor: Any = None,
        keep: str | Path | None = None,
    ) -> Fit:
        """Sample the posterior in independent `runs`, with twice the effort in each round until they agree.

        No round starts that would end after `minutes`. With `keep`, a folder, a fit that is killed resumes, and one
        that is done is not repeated. One seed gives one result, on any `executor`.
        """
        options = {"seed": seed, "runs": runs, "rounds": rounds, "minutes": minutes, "executor": executor, "keep": keep}
        drawn = sample(self.likelihood.roughest(), sampler, label=f"Fitting {self.model.name}", **options)
        fit = Fit(self, drawn, {"sampler": sampler, **options})
        if fit.failure:
            warnings.warn(fit.failure, DiagnosticWarning, stacklevel=2)
        return fit

    def estimate(
        self, *, prior: bool = True, seed: int = 0, runs: int = 4, rounds: int = 3, executor: Any = None
    ) -> Estimate:
        """The most probable values or, with ``prior=False``, the most likely within the priors' bounds.

        The density of a parameter that spans decades is that of its logarithm. Each round adds independent `runs` of
        differential evolution, until more than half that number agree on the best.
        """
        from metamodel.sampling.evolution import maximise

        options: dict[str, Any] = {"prior": prior, "seed": seed, "runs": runs, "rounds": rounds, "executor": executor}
        found = Estimate(self, maximise(self.likelihood.roughest(), label=f"Estimating {self.model.name}", **options))
        if found.failure:
            warnings.warn(found.failure, DiagnosticWarning, stacklevel=2)
        return found
