"""The metamodel: surrogates, reference variables, couplers and evidence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self

from pydantic import Field, PlainValidator, model_validator

from metamodel.errors import InputError, at, unknown
from metamodel.formulas import Name
from metamodel.graph.compile import compile_graph, with_numbers
from metamodel.graph.coupler import Coupler
from metamodel.graph.evidence import Evidence, as_evidence, with_evidence
from metamodel.graph.factor import REFERENCES
from metamodel.graph.graph import Graph
from metamodel.graph.measurements import Measurements
from metamodel.graph.readings import readings
from metamodel.graph.reuse import holds_datasets, reused
from metamodel.input_models import InputModel
from metamodel.input_models.simulator import Simulator
from metamodel.networks import Clock, Network, Variable
from metamodel.spec import Label, Spec, from_kind

if TYPE_CHECKING:
    import networkx as nx
    import xarray as xr
    from numpy.typing import ArrayLike

    from metamodel.conversion.networks import Part
    from metamodel.conversion.surrogate import Surrogate
    from metamodel.drawing import Drawing, Level
    from metamodel.inference import Posterior


def as_models(given: Any) -> dict[str, InputModel]:
    """Models by name, from a list of them or from a mapping whose entries may name a `kind`."""
    if not given or not isinstance(given, Mapping | list | tuple):
        raise InputError("expected at least one model, by name.")
    models: dict[str, InputModel] = {}
    for key, model in given.items() if isinstance(given, Mapping) else enumerate(given):
        with at(key):
            if isinstance(given, Mapping):
                model = model if isinstance(model, InputModel) else from_kind("models", model, name=key)
                model = model if model.name == key else model.replace(name=key)
            elif not isinstance(model, InputModel):
                raise InputError("expected a model. In a file, give each model under its name, not in a list.")
            if model.name in models or model.name == REFERENCES:
                raise InputError(f"the name {model.name!r} is taken. Rename this model.")
        models[model.name] = model
    return models


def _coupler(given: Any) -> Coupler:
    coupler: Coupler = given if isinstance(given, Coupler) else from_kind("couplers", given)
    return coupler


class Metamodel(Spec):
    """Models joined into one probability distribution. It is immutable: each method returns a new one.

    >>> from couplers import Agree
    >>> a = Network("a", variables={"x": Variable(mean=1, sd=1)})
    >>> b = Network("b", variables={"x": Variable(mean=3, sd=1)})
    >>> round(Metamodel([a, b], couplers=[Agree(a["x"], b["x"], sd=0)]).infer().mean("a.x"), 9)
    2.0
    """

    positional: ClassVar[tuple[str, ...]] = ("models",)

    name: str = "metamodel"
    doc: str = ""
    time: Clock | None = None
    models: Annotated[dict[str, InputModel], PlainValidator(as_models)]
    references: dict[Label, Variable] = Field(default_factory=dict)
    couplers: tuple[Annotated[Coupler, PlainValidator(_coupler)], ...] = ()
    evidence: tuple[Annotated[Evidence | Measurements, PlainValidator(as_evidence)], ...] = ()

    if TYPE_CHECKING:

        def __init__(self, models: Sequence[InputModel] | Mapping[str, InputModel], **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _compile(self) -> Self:
        _ = self.graph
        return self

    @cached_property
    def converted(self) -> dict[str, Surrogate]:
        """The models that run. One that was not converted takes the defaults."""
        if not (running := {n: own for n, own in self.models.items() if isinstance(own.original, Simulator)}):
            return {}
        from metamodel.conversion.surrogate import Surrogate

        return {name: own if isinstance(own, Surrogate) else Surrogate(model=own) for name, own in running.items()}

    @cached_property
    def parts(self) -> dict[str, Part]:
        """What this metamodel asks of each of those."""
        if not self.converted:
            return {}
        from metamodel.conversion.assembly import parts

        return parts(self)

    @cached_property
    def surrogates(self) -> dict[str, Network]:
        """The network of each model. Of one that runs it is only the outline, since it is fitted in `infer`."""
        return {
            name: self.parts[name].outline() if name in self.parts else own.surrogate()
            for name, own in self.models.items()
        }

    @cached_property
    def graph(self) -> Graph:
        """The factor graph of those networks."""
        return self.compile(self.surrogates)

    def compile(self, networks: Mapping[str, Network]) -> Graph:
        """The factor graph in which these networks stand for the models of their names."""
        every = {
            name: networks.get(name) or (self.surrogates[name] if name in self.converted else own.surrogate())
            for name, own in self.models.items()
        }
        graph = compile_graph(self.time, every, self.references, self.couplers)
        return with_evidence(graph, self.evidence, models=self.models)

    def fitted_graph(self) -> Graph:
        """The graph with the first fit of every surrogate."""
        if not self.converted:
            return self.graph
        from metamodel.conversion.assembly import Assembly

        return Assembly(self).graph()

    def _derive(self, graph: Graph, **changes: Any) -> Self:
        copy = self._copy(**changes)
        vars(copy).update({"converted": self.converted} if self.converted else {"graph": graph})
        _ = copy.graph
        return copy

    def _with_networks(self, networks: Mapping[str, Network]) -> Self:
        return self._derive(
            with_numbers(self.graph, self.surrogates | dict(networks)), models=self.models | dict(networks)
        )

    def _network(self, qualified: str | Name) -> tuple[Network, str]:
        model, _, local = (name := str(qualified).replace("`", "")).partition(".")
        if model not in self.models:
            raise unknown("name", name, [*self.graph.constants, *self.graph.switches])
        return self.surrogates[model], local

    def __getitem__(self, variable: str) -> Name:
        """A variable, by its name outside its model: ``joint["ref.G"]``."""
        return Name(self.graph[variable].name)

    def observe(self, variable: Any, data: Any = None, *, sd: Any = None, **options: Any) -> Self:
        """Add evidence: a number for every slice, a mapping from time to value, a list, a table, or a file's path.

        The `options` are those of `Evidence`. ``observe(model, datasets)`` adds `Measurements` that are written in one
        model's names, and ``observe(calibration)`` adds its data sets with the parameters that only they use.
        """
        if holds_datasets(given := variable if data is None else data):
            if options or sd is not None:
                raise InputError("data sets hold their own options. Give these to each of the Measurements.")
            datasets, references = reused(None if data is None else variable, given, self.models, self.references)
            return self.replace(references=references, evidence=(*self.evidence, *datasets))
        with at("evidence", len(self.evidence)):
            entry = Evidence(variable, sd=sd, **readings(data), **options)
        graph = self.graph if self.converted else with_evidence(self.graph, [entry], len(self.evidence), self.models)
        return self._derive(graph, evidence=(*self.evidence, entry))

    def given(self, conditions: Mapping[str | Name, Any]) -> Self:
        """Condition on exact values of variables, and on states of switches. A switch given `None` is inferred."""
        result = self
        for name, value in conditions.items():
            if str(name).replace("`", "") in self.graph.switches:
                network, local = result._network(name)
                with at(str(name)):
                    switches = network.switches | {local: network.switches[local].replace(value=value)}
                result = result._with_networks({network.name: network._copy(switches=switches)})
            else:
                result = result.observe(name, value, sd=0)
        return result

    def with_constants(self, values: Mapping[str | Name, float]) -> Self:
        """Change constants, named as in ``{"body.k": 0.2}``, or the fixed parameters of models that run."""
        changes: dict[str, dict[str, float]] = {}
        for name, value in values.items():
            network, local = self._network(name)
            changes.setdefault(network.name, {})[local] = value
        running = {name: changes.pop(name) for name in list(changes) if name in self.converted}
        for name, free in (
            (name, free) for name, new in running.items() for free in new if free in self.models[name].free
        ):
            raise InputError(f"{name}.{free} has a prior, so it is no constant. Condition on it with 'given'.")
        result = self._with_networks({name: self.surrogates[name].with_constants(new) for name, new in changes.items()})
        models = {name: self.models[name].updated(new) for name, new in running.items()}
        return result.replace(models=result.models | models) if models else result

    def infer(self, *, seed: int = 0, engine: str | None = None, check: bool = True, executor: Any = None) -> Posterior:
        """The joint posterior of all variables, by the cheapest `engine` that is right for the graph.

        With `check`, models that run are run again at the posterior, on any `executor`, and their surrogates improved.
        """
        from metamodel.inference import infer

        return infer(self, seed, engine, check, executor)

    def scan(
        self, variable: str | Name, over: Mapping[str | Name, ArrayLike], *, time: float | None = None
    ) -> xr.Dataset:
        """How a variable's `mean`, `sd` and `overlap` depend on constants, with a dimension for each in `over`.

        `before_mean` and `before_sd` are those in its surrogate alone. The default `time` is the last.
        """
        from metamodel.inference.scan import scan

        return scan(self, variable, over, time)

    @staticmethod
    def read(path: str | Path, overrides: Mapping[str, Any] | None = None) -> Metamodel:
        """Read a metamodel file. `overrides` changes it first, by dotted paths such as ``time.count``."""
        from metamodel.files import read_metamodel

        return read_metamodel(path, overrides or {})

    def write(self, path: str | Path) -> None:
        """Write a metamodel file."""
        from metamodel.files import write_metamodel

        write_metamodel(self, path)

    def draw(self, path: str | Path | None = None, *, level: Level | None = None) -> Drawing:
        """The coupling graph of the ``"models"`` or the ``"variables"``, shown inline or saved by `path`'s suffix."""
        from metamodel.drawing import draw

        return draw(self, path, level=level)

    def to_networkx(self, *, unrolled: bool = False) -> nx.DiGraph:
        """The graph of the variables or, `unrolled`, of each variable in each slice."""
        from metamodel.exchange import to_networkx

        return to_networkx(self, unrolled=unrolled)

    def to_pgmpy(self) -> Any:
        """The unrolled graph as a pgmpy `LinearGaussianBayesianNetwork`."""
        from metamodel.exchange import to_pgmpy

        return to_pgmpy(self)

    def to_pymc(self, *, centred: bool | None = None) -> Any:
        """A `pymc.Model` with the same posterior. See `metamodel.exchange.to_pymc`."""
        from metamodel.exchange import to_pymc

        return to_pymc(self, centred=centred)

    def _repr_svg_(self) -> str:
        return self.draw().svg

    def __repr__(self) -> str:
        counts = f"{len(self.couplers)} couplers, {len(self.evidence)} data sets"
        return f"<Metamodel {self.name}: {', '.join(self.models)}; {counts}>"
