"""Working variables are not drawn: what reads one is shown as reading what that one reads."""

from metamodel.formulas import Formula, Name, names
from metamodel.graph import Factor, Graph
from metamodel.graph.factor import REFERENCES


class Working:
    """All hidden variables but the quantity of an agreement, which is its junction."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        agreed = {f.origin.place for f in graph.factors if f.origin.kind == "coupler" and not f.target}
        self._reads: dict[str, list[Name]] = {}
        for factor in graph.factors:
            junction = factor.origin.kind == "coupler" and factor.origin.place in agreed
            if factor.target and graph[factor.target].hidden and not junction:
                self._reads.setdefault(factor.target, []).extend(factor.reads)

    def is_drawn(self, factor: Factor) -> bool:
        """A model's own likelihood is not, since it only shapes the distribution of its parameters."""
        return factor.target not in self._reads and bool(factor.target or factor.origin.kind != "model")

    def reads(self, factor: Factor) -> list[Name]:
        """What a factor depends on. A lag within a model's working variables counts as one of a slice."""
        queue, seen = list(factor.reads), set(factor.reads)
        for read in queue:
            timeless = read.name.startswith(f"{REFERENCES}.")
            found = (Name(p.name, 0 if timeless else min(1, read.lag + p.lag)) for p in self._reads.get(read.name, ()))
            queue += (new := [parent for parent in dict.fromkeys(found) if parent not in seen])
            seen.update(new)
        return [read for read in queue if read.name not in self._reads]

    def text(self, formula: Formula) -> str:
        """A formula with its windows as the user wrote them."""
        text = str(formula)
        for symbol in (symbol for symbol in names(formula) if symbol.name in self._reads):
            text = text.replace(str(symbol), self.graph[symbol.name].variable.doc or str(symbol))
        return text
