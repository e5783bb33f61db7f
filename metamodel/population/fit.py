"""The result of a population's calibration."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from metamodel.calibration.sampled import Sampled
from metamodel.diagnostics import Diagnostic, marked
from metamodel.population import labels, tables
from metamodel.population.chains import States
from metamodel.population.draws import Draws
from metamodel.population.kernel.arrays import Indices
from metamodel.population.members import Member

if TYPE_CHECKING:
    import xarray as xr

    from metamodel.backpropagation import Updated
    from metamodel.files.outcome import Results
    from metamodel.population.loo import Loo
    from metamodel.population.population import Population
    from metamodel.population.predictive import PopulationPredictive
    from metamodel.report import Section


class PopulationFit(Sampled):
    """The posterior of a population. `options` are those that it was sampled with."""

    def __init__(self, population: Population, sample: Draws, options: Mapping[str, Any]) -> None:
        self.population, self.sample, self.options = population, sample, dict(options)

    @property
    def diagnostics(self) -> list[Diagnostic]:
        """The checks of this result."""
        return self.sample.diagnostics

    @cached_property
    def states(self) -> States:
        """The draws of all chains along one axis, in the sampler's coordinates and with its arbitrary labels."""
        return self.sample.states.flat()

    @cached_property
    def sizes(self) -> Indices:
        """By draw and slot of the `states`, the number of cells."""
        return self.states.sizes

    @cached_property
    def clustering(self) -> labels.Clustering:
        """The clusters that all tables speak of, and how those of each of the `states` match them."""
        return labels.clustering(self.states.labels)

    @cached_property
    def stochastic(self) -> bool:
        """Whether two runs of the model with the same parameters differ."""
        problem = self.sample.problem
        cells = np.tile(np.arange(min(problem.cells, 8)), 2)
        first, second = np.split(problem.courses(problem.natural(self.states.points[0, cells]), cells), 2)
        return not np.allclose(first, second, rtol=1e-9, atol=0, equal_nan=True)

    def rows(self, *levels: str) -> dict[str, int]:
        """Where the `states` have each free parameter, or each of some `levels`. They are in the model's order."""
        own, names = self.population.levels, self.sample.problem.names
        free = [name for name in self.population.declared if name in own]
        return {name: names.index(name) for name in free if not levels or own[name] in levels}

    def cells(self) -> pd.DataFrame:
        """Each cell's cluster, the probability that it belongs there, and its median of each free parameter."""
        return marked(tables.cells(self), self.failure)

    def memberships(self) -> pd.DataFrame:
        """Each cell's probability of being in each cluster, or in `another` that some draws have."""
        names = [*(f"cluster {index + 1}" for index in range(self.clustering.count)), "another"]
        shares = dict(zip(names, self.clustering.memberships.T, strict=True))
        return marked(pd.DataFrame({"cell": list(self.sample.cells)} | shares), self.failure)

    def together(self) -> pd.DataFrame:
        """The probability that two cells are in one cluster. The index and the columns are the cells."""
        cells = pd.Index(self.sample.cells, name="cell")
        return marked(pd.DataFrame(labels.together(self.states.labels), cells, list(cells)), self.failure)

    def clusters(self) -> pd.DataFrame:
        """Each cluster's cells, weight, probability of being distinct, and medians. A spare one is `empty`."""
        return marked(tables.clusters(self), self.failure)

    def cluster_counts(self) -> pd.DataFrame:
        """The probability of each number of clusters that have cells."""
        return marked(tables.cluster_counts(self), self.failure)

    def parameters(self) -> pd.DataFrame:
        """After and before, by `level`: shared parameters, the noise, clusters' medians and spreads, and cells."""
        return self._parameters.copy()

    @cached_property
    def _parameters(self) -> pd.DataFrame:
        return marked(tables.parameters(self), self.failure)

    def draws(
        self,
        count: int | None = None,
        cell: str | int | None = None,
        cluster: int | None = None,
        *,
        medians: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Joint draws of the free parameters of a new cell: of the population, or of one `cluster`.

        With `medians` they are that cluster's medians, and with `cell` those of the observed cell of that name.
        """
        draws = Member(self, cell, cluster, medians).draws(count, seed)
        draws.attrs = {"failure": self.failure} if self.failure else {}
        return draws

    def updated(
        self, draws: int = 1000, cell: str | int | None = None, cluster: int | None = None, *, medians: bool = False
    ) -> Updated:
        """The model at one representative draw, with draws of its own parameters, for whichever `draws` would give."""
        return Member(self, cell, cluster, medians).updated(draws)

    def loo(self, leave_out: str = "point", **options: int) -> Loo:
        """How well each "point", or each "cell", is predicted from the rest. The options are in `LooOptions`."""
        from metamodel.population.loo import loo

        return loo(self, leave_out=leave_out, **options)

    def to_datatree(self) -> xr.DataTree:
        """ArviZ's groups. Clusters are numbered as in the tables, and are NaN in draws where they are not distinct."""
        from metamodel.population.datatree import datatree

        return datatree(self)

    def predictive(self, draws: int | None = None, seed: int = 0) -> PopulationPredictive:
        """Posterior predictive bands for each value, and the error of each cell and channel."""
        from metamodel.population.predictive import PopulationPredictive

        return PopulationPredictive(self, draws, seed)

    def identifiability(self) -> pd.DataFrame:
        """Whether the traces alone determine each parameter, or only a combination with others, or neither."""
        return self._identifiability.copy()

    @cached_property
    def _identifiability(self) -> pd.DataFrame:
        from metamodel.population.identifiability import identifiability_table

        return identifiability_table(self)

    def rivals(self) -> pd.DataFrame:
        """Values far from a cell's posterior that fit its trace about as well, by cell, rival and parameter."""
        from metamodel.population.rivals import rival_table

        return rival_table(self)

    def conflicts(self, level: float = 0.05) -> pd.DataFrame:
        """Each prior, tested against the data, worst first. The chance of any false alarm is at most `level`."""
        from metamodel.population.conflicts import conflict_table

        return conflict_table(self, level)

    def estimate(self, cells: Sequence[str] | None = None, seed: int = 0) -> pd.DataFrame:
        """Least squares by differential evolution, for each of some `cells` on its own; by default for up to 12."""
        from metamodel.population.estimate import estimates

        return estimates(self.population, cells, seed)

    def results(self, sections: Sequence[Section] = ()) -> Results:
        """All that `save` writes. The given `sections` come after the standard ones."""
        from metamodel.population.results import population_results

        return population_results(self, sections)

    def __getstate__(self) -> dict[str, Any]:
        """The `states` would be a second copy."""
        return {key: value for key, value in super().__getstate__().items() if key != "states"}

    def __repr__(self) -> str:
        from metamodel.report.wording import counted

        size = f"{counted(len(self.sample.cells), 'cell')} in {counted(self.clustering.count, 'cluster')}"
        verdict = self.failure or "Diagnostics passed."
        return f"<PopulationFit of {self.population.model.name}: {size}, {len(self.sizes):,} draws. {verdict}>"
