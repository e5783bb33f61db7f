"""The posterior of the linear graph with other sds in some rows, for which no model has to run."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from metamodel.conflicts import linear_graph
from metamodel.diagnosis.layout import Layout, Part
from metamodel.errors import unknown
from metamodel.inference import Posterior
from metamodel.inference.exact import Factorisation
from metamodel.inference.marginals import Floats

WORK, FEWEST = 40_000_000, 32
"""By default an analysis factorises so many gains in all, about a second's work, but at least so many times."""


class Normals(NamedTuple):
    """A mean and an sd for each node. One that nothing determines has no mean, and an infinite sd."""

    mean: Floats
    sd: Floats


class Variants:
    """Under a trust below 1, each variable hears the observations with the weight that they have in its stage."""

    def __init__(self, posterior: Posterior) -> None:
        self.graph, self.scenario = linear_graph(posterior.fitted)
        self.layout = layout = Layout(self.graph, self.scenario)
        self._stages: list[tuple[NDArray[np.bool_], Floats | None]] = [(np.ones(self.graph.size, bool), None)]
        if (original := posterior.fitted.graph).trust:
            from metamodel.graph.modules import Modules

            modules, stages = Modules(original), np.full(self.graph.size, -1)
            for series in self.graph.shown:
                stages[series.nodes] = modules.stage(modules.parts([series.name]))
            self._stages = []
            for stage in range(modules.count):
                powers = np.ones(layout.count)
                for factor in (factor for factor in self.graph.factors if not factor.target):
                    powers[layout.bands[factor]] = modules.power(modules.parts(factor.origin.variables), stage)
                self._stages.append((stages == stage, powers))
        self.cost = len(self._stages) * int(layout.whole.plan.first_gain[-1] + 4 * layout.count)
        self.base = self.solved(layout.whole.sds, layout.whole)

    def solved(self, sds: Floats, known: Factorisation | None = None) -> Normals:
        """An infinite sd removes an observation, or gives a node a flat prior. One that is `known` has these sds."""
        whole, mean, sd = self.layout.whole, *np.full((2, self.graph.size), np.nan)
        for nodes, powers in self._stages:
            own = sds if powers is None else np.where(powers > 0, sds / np.sqrt(powers), np.inf)
            coefficients = np.where(np.isinf(own)[whole.rows.entry_row], 0.0, whole.coefficients)
            rest = known if known and powers is None else Factorisation(whole.system, coefficients, own)
            lost = self.layout.undetermined(rest)
            mean[nodes] = np.where(lost, np.nan, rest.solve(self.layout.offsets)[0])[nodes]
            sd[nodes] = np.where(lost, np.inf, rest.sd)[nodes]
        return Normals(mean, sd)

    def chosen(
        self,
        what: str,
        parts: Sequence[Part],
        names: str | Iterable[str] | None,
        each: int,
        matters: Callable[[Part], bool],
    ) -> tuple[list[Part], list[Part]]:
        """The parts that were named or else those that fit, at `each` factorisations a part; and those left out."""
        if names is None:
            parts, most = list(filter(matters, parts)), max(1, max(FEWEST, WORK // self.cost) // each)
            return parts[:most], parts[most:]
        wanted = [names] if isinstance(names, str) else list(names)
        for name in (name for name in wanted if name not in {part.name for part in parts}):
            raise unknown(what, str(name), (part.name for part in parts))
        return [part for part in parts if part.name in wanted], []
