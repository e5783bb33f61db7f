"""One member of a fitted population: a cell that was observed, a new cell, or a cluster's medians."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from metamodel.calibration.summaries import evenly
from metamodel.diagnostics import marked
from metamodel.errors import InputError, unknown
from metamodel.input_models.parts import Parameter
from metamodel.population.kernel.arrays import Floats, Indices
from metamodel.population.labels import in_order
from metamodel.population.quantities import described, natural, prior_coordinates, unit_of

if TYPE_CHECKING:
    from metamodel.backpropagation import Updated
    from metamodel.input_models.simulator import Simulator
    from metamodel.population.fit import PopulationFit


def weights(fit: PopulationFit) -> Floats:
    """By draw and slot, the mean Dirichlet weight, which is a new cell's chance to join. Empty ones get the rest."""
    sizes, totals = fit.sizes, fit.sample.problem.prior.totals
    each = totals @ (1 / (len(fit.sample.cells) + np.arange(totals.shape[1])))
    return np.asarray((sizes + 1) * (sizes > 0) * each[(sizes > 0).sum(axis=1), None])


class Member:
    """An observed `cell`, or else a new one: of a `cluster`, or of the population. `medians` are the cluster's own."""

    def __init__(self, fit: PopulationFit, cell: str | int | None, cluster: int | None, medians: bool) -> None:
        cells, count = list(fit.sample.cells), fit.clustering.count
        if cell is not None and (cluster is not None or medians):
            raise InputError("a cell has draws of its own. Give 'cell' or 'cluster', and not both.")
        if cell is not None and str(cell) not in cells:
            raise unknown("cell", str(cell), cells)
        if medians and cluster is None:
            raise InputError("medians are those of one cluster. Give its number, as in cluster=1.")
        if cluster is not None and (isinstance(cluster, bool) or cluster not in range(1, count + 1)):
            spare = cluster in range(count + 1, (fit.population.clusters or 0) + 1)
            what = f"cluster {cluster} is empty" if spare else f"there is no cluster {cluster!r:.40}"
            raise InputError(f"{what}. Give {'1' if count == 1 else f'a number from 1 to {count}'}.")
        self.fit, self.medians = fit, medians
        self.cell = None if cell is None else cells.index(str(cell))
        self.cluster = None if cluster is None else int(cluster) - 1

    def __str__(self) -> str:
        if self.cell is not None:
            return f"cell {self.fit.sample.cells[self.cell]}"
        if self.cluster is None:
            return "a new cell of the population"
        return f"{'the medians' if self.medians else 'a new cell'} of cluster {self.cluster + 1}"

    @property
    def new(self) -> bool:
        """Whether it is a new cell, of which there can be any number of draws."""
        return self.cell is None and not self.medians

    def draws(self, count: int | None = None, seed: int = 0) -> pd.DataFrame:
        """Of the free parameters, in the order of the chains."""
        fit, states, rng = self.fit, self.fit.states, np.random.default_rng(seed)
        rows = np.arange(len(states.labels))
        rows = rows if self.cluster is None else rows[fit.clustering.distinct[:, self.cluster]]
        rows = rows[evenly(count, len(rows), repeat=self.new)]
        if self.cell is not None:
            points = states.points[rows, self.cell]
        else:
            slots = self._joined(rows, rng) if self.cluster is None else fit.clustering.slots[rows, self.cluster]
            points, spreads, prior = states.centres[rows, slots], states.spreads[rows, slots], fit.sample.problem.prior
            alone, own = slots < 0, len(prior.spreads)
            points[:, prior.unshared :] = states.points[rows, 0, prior.unshared :]
            points[alone, : prior.unshared] = rng.standard_normal((alone.sum(), prior.unshared))
            spreads[alone] = prior.spreads * abs(rng.standard_normal((alone.sum(), own)))
            if self.new:
                points[:, :own] += spreads * rng.standard_normal(spreads.shape)
        values = fit.sample.problem.natural(points)
        return pd.DataFrame({name: values[:, row] for name, row in fit.rows().items()})

    def _joined(self, rows: Indices, rng: np.random.Generator) -> Indices:
        """The slot that a new cell joins in each of these draws, or -1 for a cluster that has no cell yet."""
        order = in_order(self.fit.states.labels)[1]
        evenly_spread = (rng.permutation(len(rows)) + rng.random()) / len(rows)  # so each cluster gets its share
        passed = np.take_along_axis(weights(self.fit), order, axis=1).cumsum(axis=1)[rows] < evenly_spread[:, None]
        return np.pad(order, ((0, 0), (0, 1)), constant_values=-1)[rows, passed.sum(axis=1)]

    @property
    def known(self) -> dict[str, float]:
        """The parameters that cells bring: an observed cell's own, or else the lower median of the cells that count."""
        population, courses = self.fit.population, self.fit.sample.problem.courses
        reference = self.fit.clustering.reference
        cells = np.arange(len(reference)) if self.cluster is None else np.flatnonzero(reference == self.cluster)
        middle = np.quantile(courses.fixed[cells if self.cell is None else [self.cell]], 0.5, axis=0, method="lower")
        values = dict(zip(courses.likelihoods[0].parameters, middle.tolist(), strict=True))
        given = (*population.first_frame, *population.known)
        return {name: values[name] for name in given if name in population.model.parameters}

    @property
    def model(self) -> Simulator:
        """With the population's priors and fixed values, and a `doc` that says what it stands for."""
        population, known = self.fit.population, self.known
        model, notes = population.model, [self.fit.failure, f"The parameters are those of {self}."]
        parameters = {name: population.declared[name] for name in model.parameters}
        for name, value in known.items():
            parameters[name] = Parameter(value, unit=parameters[name].unit, doc=parameters[name].doc)
            whose = "the cells' median" if self.cell is None else "this cell's value"
            notes.append(f"{name} is fixed at {value:.6g}, {whose}.")
        if population.condition:
            notes.append(f"The traces' condition ({', '.join(population.condition)}) is not applied.")
        return model._with_parameters(parameters).replace(doc=" ".join(filter(None, [*notes, model.doc])))

    def own_draws(self, count: int | None, seed: int = 0) -> pd.DataFrame:
        """Without the parameters that only the channels or the condition use."""
        draws, model = self.draws(count, seed), self.fit.population.model
        if not (own := [name for name in draws if name in model.parameters]):
            raise InputError(f"no parameter of {model.name} itself was free. Read the others from the fit's draws().")
        return draws[own]

    def updated(self, count: int) -> Updated:
        """See `PopulationFit.updated`."""
        from metamodel.backpropagation import Updated
        from metamodel.inference.representative import representative

        fit, chosen, every = self.fit, self.own_draws(count), self.own_draws(None)
        logarithmic = fit.sample.problem.prior.scales.logarithmic[[fit.rows()[str(name)] for name in every]]
        every = every.sample(frac=1, random_state=0)
        best = every.iloc[representative(np.log(every.to_numpy(), out=every.to_numpy(copy=True), where=logarithmic))]
        values: dict[str, float | str] = {str(name): float(value) for name, value in best.items()}
        table = marked(self._table(every), fit.failure).assign(time=np.nan)
        chosen = chosen.sample(frac=1, random_state=0).reset_index(drop=True)
        return Updated(self.model.updated(values), values, chosen, table, {}, (), fit.failure)

    def _table(self, draws: pd.DataFrame) -> pd.DataFrame:
        prior, rows = self.fit.sample.problem.prior, []
        for name in map(str, draws):
            row = self.fit.rows()[name]
            before = natural(prior.scales, row, prior_coordinates(prior, row)[0 if self.medians else 2])
            own = {"parameter": name} | described(draws[name].to_numpy(), prior.scales.logarithmic[row])
            rows.append(own | described(before, prior.scales.logarithmic[row], "before_"))
        return pd.DataFrame(rows).assign(unit=[unit_of(self.fit, name) for name in map(str, draws)])
