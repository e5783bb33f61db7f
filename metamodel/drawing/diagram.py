"""What a drawing shows, before it has shapes, colours or positions."""

from dataclasses import dataclass, field
from typing import Literal

from metamodel.errors import Place

NodeKind = Literal["parameter", "input", "output", "switch", "reference", "junction", "data", "set", "model"]
LinkKind = Literal["model", "coupler", "agree", "data"]
Finding = Literal["conflict", "shifted", "out of range"]


@dataclass
class Node:
    """A variable, switch, data set or model. A junction is where the variables of one coupler meet."""

    kind: NodeKind
    label: str
    tooltip: str = ""
    model: str | None = None
    static: bool = False
    findings: dict[Finding, list[str]] = field(default_factory=dict)
    """Each finding, with the variables that it concerns if the node stands for several."""


@dataclass
class Link:
    """The `target` depends on the `source`, at each of the `lags`. An agreement has no direction."""

    kind: LinkKind
    source: str
    target: str
    lags: tuple[int, ...] = ()
    label: str = ""
    tooltip: str = ""
    place: Place = ()
    conflict: bool = False

    @property
    def joins_two(self) -> bool:
        """Whether it is a whole agreement, and not one arm of a junction."""
        return self.kind == "agree" and not self.target.startswith(".")


@dataclass
class Diagram:
    """Nodes by name, and the links between them."""

    nodes: dict[str, Node] = field(default_factory=dict)
    links: list[Link] = field(default_factory=list)


def name_of(place: Place) -> str:
    """The name of a coupler's or data set's own node. No other name starts with a dot."""
    return ".".join(map(str, ("", *place)))
