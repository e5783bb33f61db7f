"""Marks on the diagram of the variables for what a posterior has found."""

from __future__ import annotations

from typing import TYPE_CHECKING

from metamodel.drawing.diagram import Diagram, Finding, Node, name_of

if TYPE_CHECKING:
    from metamodel.inference import Posterior


def mark_findings(diagram: Diagram, posterior: Posterior) -> None:
    """Mark conflicts, shifted parameters and values outside their physical range."""
    graph = posterior.graph
    nodes = diagram.nodes | {copy: diagram.nodes[own] for copy, own in graph.originals.items() if own in diagram.nodes}
    origins = {factor.origin.label: factor.origin for factor in (*graph.factors, *graph.checks)}

    for row in posterior.conflicts().query("verdict == 'conflict'").itertuples():
        note = f"{row.source}: {row.note} (p = {row.p:.2g})"
        origin = origins[row.source]
        links = [link for link in diagram.links if link.place == origin.place and origin.kind == "coupler"]
        links = [
            link for link in links if link.source == row.variable and nodes[link.target].kind == "junction"
        ] or links
        for link in links:
            link.conflict, link.tooltip = True, f"{link.tooltip}\n{note}"
        if name_of(origin.place) in nodes:
            _mark(nodes[name_of(origin.place)], "conflict", note)
        elif not any(link.kind == "agree" for link in links):
            _mark(nodes[origin.variables[0]], "conflict", note)

    for row in posterior.parameters().query("shifted").itertuples():
        note = f"Shifted from {row.before_mean:.3g} ± {row.before_sd:.2g} to {row.mean:.3g} ± {row.sd:.2g}."
        _mark(nodes[row.parameter], "shifted", note)
    for row in posterior.out_of_range().itertuples():
        side = "Below" if row.side == "lower" else "Above"
        _mark(nodes[row.variable], "out of range", f"{side} {row.bound:g} with probability {row.probability:.2g}.")


def _mark(node: Node, finding: Finding, note: str) -> None:
    node.findings.setdefault(finding, [])
    node.tooltip += f"\n{note}"
