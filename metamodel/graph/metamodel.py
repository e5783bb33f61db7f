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
from metamodel.graph.readings import readings
from metamodel.input_models import InputModel
from metamodel.networks import Clock, Network, Variable
from metamodel.spec import Label, Spec, from_kind

if TYPE_CHECKING:
    import networkx as nx
    import xarray as xr
    from numpy.typing import ArrayLike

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
                model = (
                    model.replace(name=key) if isinstance(model, InputModel) else from_kind("models", model, name=key)
                )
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
    evidence: tuple[Annotated[Evidence, PlainValidator(as_evidence)], ...] = ()

    if TYPE_CHECKING:

        def __init__(self, models: Sequence[InputModel] | Mapping[str, InputModel], **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _compile(self) -> Self:
        _ = self.graph
        return self

    @cached_property
    def surrogates(self) -> dict[str, Network]:
        """The network that stands for each model."""
        return {name: model.surrogate() for name, model in self.models.items()}

    @cached_property
    def graph(self) -> Graph:
        """The factor graph."""
        return with_evidence(compile_graph(self.time, self.surrogates, self.references, self.couplers), self.evidence)

    def _derive(self, graph: Graph, **changes: Any) -> Self:
        copy = self._copy(**changes)
        vars(copy)["graph"] = graph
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

    def observe(self, variable: str | Name, data: Any, *, sd: float | str | None = None, **options: Any) -> Self:
        """Add evidence: a number for every slice, a mapping from time to value, a list, a table, or a file's path."""
        with at("evidence", len(self.evidence)):
            entry = Evidence(variable, sd=sd, **readings(data), **options)
        return self._derive(with_evidence(self.graph, [entry], len(self.evidence)), evidence=(*self.evidence, entry))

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
        """Change constants, named as in ``{"body.k": 0.2}``. Nothing is compiled again."""
        changes: dict[str, dict[str, float]] = {}
        for name, value in values.items():
            network, local = self._network(name)
            changes.setdefault(network.name, {})[local] = value
        return self._with_networks({name: self.surrogates[name].with_constants(new) for name, new in changes.items()})

    def infer(self, *, seed: int = 0, engine: str | None = None) -> Posterior:
        """The joint posterior of all variables."""
        from metamodel.inference import infer

        return infer(self, seed, engine)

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

    def _repr_svg_(self) -> str:
        return self.draw().svg

    def __repr__(self) -> str:
        counts = f"{len(self.couplers)} couplers, {len(self.evidence)} data sets"
        return f"<Metamodel {self.name}: {', '.join(self.models)}; {counts}>"
