"""The diagram of the models: that of the variables, with each model contracted and the references passed through."""

from dataclasses import replace
from itertools import combinations, product

from metamodel.drawing.diagram import Diagram, Link, LinkKind, Node
from metamodel.graph import Metamodel

MOST_NAMES = 3


def models_diagram(metamodel: Metamodel, variables: Diagram) -> Diagram:
    """A node for each model and data set, and a link for all that one passes to another."""
    contraction = _Contraction(variables)
    nodes = contraction.nodes
    for name, model in metamodel.models.items():
        listed = f"variables: {', '.join(metamodel.surrogates[name].variables)}"
        nodes[name] = Node("model", name, "\n".join(filter(None, (name, model.doc, listed))), name)

    meeting: dict[str, list[Link]] = {}
    for link in variables.links:
        target = variables.nodes[link.target]
        if link.kind == "agree" and target.kind == "junction":
            meeting.setdefault(link.target, []).append(link)
        elif link.kind == "agree" or (link.kind != "model" and target.kind not in ("reference", "junction")):
            contraction.join(link)
    for name, members in meeting.items():
        if len(members) > MOST_NAMES:  # a link for each pair would be a thicket
            for link in members:
                contraction.join(link)
            continue
        for one, other in combinations(members, 2):
            conflict = bool(variables.nodes[name].findings)
            contraction.join(replace(one, target=other.source, label=one.label or other.label, conflict=conflict))

    for name, node in variables.nodes.items():
        for finding, end in product(node.findings, contraction.ends(name) if node.findings else ()):
            home = nodes.get(contraction.home(end))
            if home and home.kind == "model":
                concerned = home.findings.setdefault(finding, [])
                concerned += {node.label if node.model else name} - set(concerned)
    return Diagram(nodes, contraction.links())


def listing(names: list[str]) -> str:
    """The first few names, and how many are left out."""
    rest = len(names) - MOST_NAMES
    return ", ".join(names[:MOST_NAMES]) + (f" and {rest} more" if rest > 0 else "")


class _Contraction:
    def __init__(self, variables: Diagram) -> None:
        self.variables = variables
        self.nodes: dict[str, Node] = {}
        self.bundles: dict[tuple[LinkKind, str, str], list[tuple[list[str], Link]]] = {}
        self.parents: dict[str, list[str]] = {}
        for link in variables.links:
            if link.kind == "coupler" and variables.nodes[link.target].model is None:
                self.parents.setdefault(link.target, []).append(link.source)

    def ends(self, name: str) -> list[str]:
        """What a reference stands for. One with no model behind it is a source in its own right."""
        seen, queue = {name}, [name]
        for current in queue:
            found = [parent for parent in dict.fromkeys(self.parents.get(current, ())) if parent not in seen]
            queue += found
            seen.update(found)
        return [end for end in queue if set(self.parents.get(end, ())) <= {end}] or [min(queue)]

    def home(self, name: str) -> str:
        return self.variables.nodes[name].model or name

    def join(self, link: Link) -> None:
        nodes = self.variables.nodes
        for source, target in product(self.ends(link.source), self.ends(link.target)):
            for end in (source, target):
                self.nodes.setdefault(self.home(end), nodes[end])
            passed = {"agree": [source, target], "coupler": [source], "data": [source]}[link.kind]
            passed = [target] if nodes[source].kind == "set" else passed
            pair = self.home(source), self.home(target)
            if link.kind == "agree" and (link.kind, pair[1], pair[0]) in self.bundles:
                pair = pair[1], pair[0]
            if pair[0] != pair[1] or link.kind == "agree":
                labels = list(dict.fromkeys(nodes[end].label for end in passed if nodes[end].model))
                labels[-1:] = [f"{label} ({link.label})" if link.label else label for label in labels[-1:]]
                self.bundles.setdefault((link.kind, *pair), []).append((labels, link))

    def links(self) -> list[Link]:
        """An agreement is a loop only if it joins no other model, since one member may read several variables."""
        bundles = self.bundles.items()
        joining = {link.place for (_, one, other), bundle in bundles if one != other for _, link in bundle}
        kept = {
            key: [own for own in bundle if key[1] != key[2] or own[1].place not in joining] for key, bundle in bundles
        }
        return [
            Link(
                *key,
                label=listing(list(dict.fromkeys(label for labels, _ in bundle for label in labels))),
                tooltip="\n".join(dict.fromkeys(link.tooltip for _, link in bundle)),
                conflict=any(link.conflict for _, link in bundle),
            )
            for key, bundle in kept.items()
            if bundle
        ]
