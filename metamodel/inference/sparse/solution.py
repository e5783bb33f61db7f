"""The exact posterior of a dissected graph."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from metamodel.errors import InputError
from metamodel.inference.exact import ExactSolution
from metamodel.inference.exact.solution import MAX_ROOT, ROUNDING_LIMIT
from metamodel.inference.marginals import Floats, Marginals, quietly
from metamodel.inference.solution import Diagnostic
from metamodel.inference.sparse.dissection import Indices, Unsuited
from metamodel.inference.sparse.equations import Equations
from metamodel.inference.sparse.factorisation import Factorisation
from metamodel.progress import progress

ACCURACY = 1e-6
"""In sds. The route by slices is tested to this, so it takes over wherever the error may be larger."""
MAX_JOINT, BATCH = 5_000, 16


class SparseSolution:
    """One Gaussian, whose means and sds are within `error` of an sd."""

    engine = "exact"

    @quietly
    def __init__(self, equations: Equations, states: dict[str, str]) -> None:
        self.graph, self.equations, self.states = equations.graph, equations, [states]
        self.factorisation = whole = Factorisation(equations, equations.sds)
        mean, error, self._log_density = whole.solve(equations.offsets)
        self.marginals = Marginals(np.ones(1), mean[None], whole.sd[None])
        self.error = float(np.nan_to_num(error + whole.rounding(whole.sd), nan=math.inf, posinf=math.inf))
        self.suspect = self.error > ROUNDING_LIMIT
        meaning = (
            "An estimate of the largest error in any mean or sd, as a share of that sd, in the sparse factorisation. "
            "It fails where numbers overflow, or a coupler is vastly tighter than the posterior of what it joins."
        )
        self.diagnostics = [Diagnostic("rounding error", self.error, ROUNDING_LIMIT, meaning)]

    @cached_property
    @quietly
    def log_evidence(self) -> float:
        """NaN if the graph without its evidence is undetermined, or nearly so and too wide to take by slices."""
        equations, evidence = self.equations, np.zeros(self.equations.rows.count, bool)
        for factor, band in zip(self.graph.factors, equations.rows.bands, strict=True):
            evidence[band.rows] = factor.origin.kind == "evidence"
        if not evidence.any():
            return 0.0
        if evidence[equations.rows.nodes :].all() and not self.graph.flat():
            return self._log_density
        with suppress(Unsuited):
            agreed = Factorisation(equations, np.where(evidence, np.inf, equations.sds))
            _, error, log_density = agreed.solve(equations.offsets)
            rough = self._deviations(agreed, 4, np.random.default_rng(0))
            if error + agreed.rounding(np.sqrt(np.square(rough).mean(axis=1))) <= max(ACCURACY, self.error):
                return self._log_density - log_density
        with suppress(InputError):
            return ExactSolution(self.graph, proper=False).log_evidence
        return math.nan

    def _deviations(self, factorisation: Factorisation, count: int, rng: np.random.Generator) -> Floats:
        """Draws of all the nodes about their means, one to a column."""
        normals = rng.standard_normal((len(self.equations.unknowns), count))
        return np.asarray(self.equations.basis @ factorisation.spread(normals))

    def roots(self, nodes: Indices) -> Floats:
        if len(nodes) > MAX_JOINT:
            raise InputError(f"the joint of {len(nodes):,} values is too large. Ask for fewer times, or for draws.")
        return self.factorisation.root(nodes)[None]

    @quietly
    def draws(self, nodes: Indices, count: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
        if count * len(nodes) > MAX_ROOT:
            raise InputError(f"{count:,} draws of {len(nodes):,} values need over 4 GB. Name fewer variables or draws.")
        if len(nodes) <= min(MAX_JOINT, 4 * count):
            values = rng.standard_normal((count, len(nodes))) @ self.factorisation.root(nodes).T
        else:
            values = np.empty((count, len(nodes)))
            for start in progress(range(0, count, BATCH), "Drawing"):
                batch = values[start : start + BATCH]
                batch[:] = self._deviations(self.factorisation, len(batch), rng)[nodes].T
        values += self.marginals.mean[nodes]
        return np.zeros(count, np.intp), values

    def slopes(self, factors: list[int]) -> Floats:
        shift = np.zeros(self.equations.rows.count)
        for index in factors:
            shift[self.equations.rows.bands[index].rows] = 1.0 if self.graph.factors[index].target else -1.0
        # Refinement ends at a share of an sd, so the shift must not be tiny beside the sds of its own rows.
        scale = max(1.0, float(self.equations.sds[(shift != 0) & np.isfinite(self.equations.sds)].max(initial=0.0)))
        return self.factorisation.solve(scale * shift)[0] / scale
