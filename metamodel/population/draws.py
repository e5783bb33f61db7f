"""Draws of a population, and whether its chains agree."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from metamodel.diagnostics import Diagnostic
from metamodel.population.chains import States
from metamodel.population.kernel.arrays import Floats
from metamodel.population.learning import Learned
from metamodel.population.problem import Problem
from metamodel.sampling.agreement import agreement, convergence

FEWEST_DRAWS = 400
MORE = "Allow more rounds or minutes, widen priors that conflict with the data, or fix unidentified parameters."
PROBES = 24
"""The clusters of at most this many cells are followed in the diagnostics."""


@dataclass(frozen=True, eq=False)
class Draws:
    """`states` are by chain and draw. The `problem` has the solver's tolerance that they were drawn with."""

    problem: Problem
    cells: Sequence[str]
    states: States
    learned: Learned
    rounds: int
    sweeps: int
    evaluations: int
    failures: int

    @cached_property
    def quantities(self) -> dict[str, Floats]:
        """All that is checked, by chain and draw. None depends on how clusters are labelled."""
        states, names, sizes = self.states, self.problem.names, self.states.sizes
        own, unshared = len(self.problem.prior.spreads), self.problem.prior.unshared
        found = {
            "the log likelihood": states.log_likelihood.sum(axis=-1),
            "the number of clusters": (sizes > 0).sum(-1, float),
        }
        found |= {name: states.noise[..., row] for row, name in enumerate(self.problem.noise_names)}
        found |= {name: states.centres[:, :, 0, row] for row, name in enumerate(names) if row >= unshared}
        for index, cell in enumerate(self.cells):
            found |= {f"{name} of cell {cell}": states.points[:, :, index, row] for row, name in enumerate(names[:own])}
        probes = np.unique(np.linspace(0, len(self.cells) - 1, PROBES).round().astype(int))
        probed = states._replace(labels=states.labels[..., probes])
        centres, spreads = probed.of_cells(states.centres), probed.of_cells(states.spreads)
        for index, cell in enumerate(f"the cluster of cell {self.cells[probe]}" for probe in probes):
            found[f"the size of {cell}"] = probed.of_cells(sizes[..., None])[:, :, index, 0]
            found |= {f"{name} of {cell}": centres[:, :, index, row] for row, name in enumerate(names[:unshared])}
            found |= {
                f"the spread of {name} in {cell}": spreads[:, :, index, row] for row, name in enumerate(names[:own])
            }
        return found

    @cached_property
    def convergence(self) -> tuple[Floats, Floats]:
        """The R-hat and the effective number of draws of each of the `quantities`."""
        return convergence(np.stack(list(self.quantities.values()), axis=-1))

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        checks = agreement(list(self.quantities), *self.convergence, None, FEWEST_DRAWS, MORE)
        meaning = f"How much more probable a clustering or mode seems than any that the chains were in. {MORE}"
        return [*checks, Diagnostic("the lead of a missed mode", self.learned.lead, 1.0, meaning)]
