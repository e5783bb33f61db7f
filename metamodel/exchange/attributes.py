"""What both graphs say about a variable and an observation, apart from their numbers."""

from typing import Any

from metamodel.graph import Factor, Graph, Series
from metamodel.graph.factor import REFERENCES

DESCRIPTIVE = ("role", "unit", "doc", "lower", "upper", "calibrated")
"""The fields of a `Variable` that become attributes of the same name, where they have a value."""


def describe(series: Series) -> dict[str, Any]:
    """The attributes of a variable's nodes."""
    fields = {key: getattr(series.variable, key) for key in DESCRIPTIVE}
    fields["molar_mass"] = series.variable.grams_per_mole
    kind = "hidden" if series.hidden else "reference" if series.model == REFERENCES else "variable"
    return {"kind": kind, "model": series.model} | {key: v for key, v in fields.items() if v is not None and v != ""}


def leaves(graph: Graph) -> dict[Factor, tuple[str, dict[str, Any]]]:
    """The name and attributes of each observation's node. No variable's name has two dots, so none clashes."""
    found = {}
    counts = {"evidence": 0, "agreement": 0}
    for factor in graph.factors:
        if factor.target is None:
            kind = "evidence" if factor.origin.kind == "evidence" else "agreement"
            found[factor] = f"{REFERENCES}.{kind}.{counts[kind]}", {"kind": kind, "doc": factor.origin.label}
            counts[kind] += 1
    return found


def unusual(factor: Factor) -> dict[str, Any]:
    """How a factor differs from the normal one that its mean and sd describe."""
    found: dict[str, Any] = {"prior": factor.prior.model_dump(exclude_none=True)} if factor.prior else {}
    found |= {"noise": factor.noise} if factor.noise != "normal" else {}
    found |= {"freedom": factor.freedom} if factor.noise == "student-t" else {}
    return found | ({"power": factor.power} if factor.power != 1 else {})


def observed(factor: Factor) -> list[float]:
    """The values of an observation. An agreement observes that a gap is 0."""
    return [0.0] * len(factor.positions) if factor.values is None else [float(value) for value in factor.values]


def times(factor: Factor) -> list[float] | list[None]:
    """The time of each of a factor's terms."""
    if factor.clock is None:
        return [None] * len(factor.positions)
    on_slice = factor.positions == factor.positions.round()
    return [float(time) if whole else float(f"{time:.15g}") for time, whole in zip(factor.times, on_slice, strict=True)]
