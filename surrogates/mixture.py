"""A Gaussian mixture fitted to posterior draws, which keeps correlations, modes and bounds, and remembers its prior."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import astuple

import numpy as np

from metamodel.conversion.kind import Belief, State
from metamodel.diagnostics import Diagnostic
from metamodel.formulas import Formula, Name, Source
from metamodel.priors import Prior, as_prior
from metamodel.priors.base import Floats
from surrogates.mixture_check import adequacy
from surrogates.mixture_density import Coordinates, Density
from surrogates.mixture_fit import fit_density

BLOCKS = 20
HEADROOM = 2.0
"""The log likelihood is nowhere more than this above its greatest among the draws."""


class Mixture(Belief, Source):
    """The likelihood is a `density` over the prior's. It is capped at the `ceiling`, so any other prior is safe."""

    def __init__(self, names: Sequence[str], density: Density, ceiling: float, diagnostics: list[Diagnostic]) -> None:
        self.names, self.density, self.ceiling, self.diagnostics = tuple(names), density, ceiling, diagnostics

    @classmethod
    def fitted(cls, priors: Mapping[str, Prior], draws: Floats, rng: np.random.Generator) -> Mixture:
        """To draws that have a row each, in the order of their chains."""
        # Neighbours and copies are alike, so they are held out together.
        _, first, same = np.unique(draws, axis=0, return_index=True, return_inverse=True)
        draws = draws[np.argsort(first[same], kind="stable")]
        held_out = np.arange(len(draws)) * BLOCKS // len(draws) % 5 == 2
        density = fit_density(list(priors.values()), draws[~held_out], draws[held_out], rng)
        check = adequacy(density, list(priors), draws, held_out, rng)
        return cls(list(priors), density, float(density.log_ratio(draws).max()) + HEADROOM, [check])

    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        low, high = np.transpose([prior.support for prior in self.density.coordinates.priors])
        found, allowed = np.full(len(arguments), -np.inf), ((arguments >= low) & (arguments <= high)).all(axis=1)
        with np.errstate(all="ignore"):
            found[allowed] = np.minimum(self.density.log_ratio(arguments[allowed]), self.ceiling)
        return {"likelihood": found}

    def log_likelihood(self) -> Formula:
        return self.term("likelihood", *map(Name, self.names))

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.density.draw(count, rng)

    def state(self) -> State:
        density, coordinates = self.density, self.density.coordinates
        return {
            "kind": np.array("mixture"),
            "names": np.array(self.names),
            "priors": np.array([json.dumps(prior.model_dump(exclude_none=True)) for prior in coordinates.priors]),
            "scales": np.array(coordinates.scales),
            "weights": density.weights,
            "means": density.means,
            "roots": density.roots,
            "data": np.array(self.data, dtype=str),
            "kept": np.array(density.kept),
            "ceiling": np.array(self.ceiling),
            "diagnostics": np.array([json.dumps(astuple(check)) for check in self.diagnostics]),
        } | ({} if density.edges is None else {"edges": density.edges})


def restore(state: State) -> Mixture:
    """The inverse of `Mixture.state`."""
    coordinates = Coordinates([as_prior(json.loads(text)) for text in state["priors"]], state["scales"].tolist())
    parts = state["weights"], state["means"], state["roots"], state.get("edges")
    density = Density(coordinates, *parts, float(state["kept"]))
    diagnostics = [Diagnostic(*json.loads(text)) for text in state["diagnostics"]]
    mixture = Mixture(state["names"].tolist(), density, float(state["ceiling"]), diagnostics)
    mixture.data = tuple(state["data"].tolist())
    return mixture
