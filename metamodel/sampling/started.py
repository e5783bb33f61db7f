"""Samplers that start from a pass of the default one."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from metamodel.diagnostics import Diagnostic
from metamodel.priors.base import Floats
from metamodel.sampling.density import Density
from metamodel.sampling.sampler import Sampler, State
from metamodel.sampling.smc import Smc

PASS, PASS_SHARE = "pass_", 0.3
"""The prefix of the pass's entries in a state, and its share of the progress."""
TAIL = 0.005


class Started(Sampler):
    """Chains seldom leave the mode in which they start, and from the prior many start in one that has no weight.

    So each round begins with a pass of `Smc`, whose draws lie in each mode about as often as they should.
    """

    @abstractmethod
    def move(self, density: Density, starts: Floats, state: State, rng: np.random.Generator) -> State:
        """A step of the chains, given the pass's draws. Returns the entries that change, and the share ``done``.

        The `state` has the ``effort``, and ``moves``, which counts the earlier steps.
        """

    def first(self) -> Sampler:
        """The sampler of the pass."""
        return Smc()

    def begin(self, density: Density, previous: State | None, effort: int, rng: np.random.Generator) -> State:
        begun = self.first().begin(density, _pass_of(previous) if previous else None, effort, rng)
        return _with_pass(begun) | {"effort": effort, "moves": 0}

    def advance(self, density: Density, state: State, rng: np.random.Generator) -> State:
        if (first := _pass_of(state))["progress"] < 1:
            kept = {key: value for key, value in state.items() if not key.startswith(PASS)}
            return kept | _with_pass(self.first().advance(density, first, rng))
        moved = self.move(density, first["draws"], state, rng)
        return state | moved | {"moves": state["moves"] + 1, "progress": 1 - (1 - PASS_SHARE) * (1 - moved["done"])}

    def diagnostics(self, states: Sequence[State]) -> list[Diagnostic]:
        starts, draws = (np.concatenate([state[key] for state in states]) for key in (f"{PASS}draws", "draws"))
        low, high = np.quantile(draws, [TAIL, 1 - TAIL], axis=0)
        missed = max((starts < low).mean(axis=0).max(), (starts > high).mean(axis=0).max()) - TAIL
        meaning = "The first pass found a mode or a tail that the chains left out. Use the sampler smc."
        return [Diagnostic("share that the chains missed", max(0.0, float(missed)), 0.015, meaning)]


def _with_pass(state: State) -> State:
    return {PASS + key: value for key, value in state.items()} | {"progress": PASS_SHARE * float(state["progress"])}


def _pass_of(state: State) -> State:
    return {key.removeprefix(PASS): value for key, value in state.items() if key.startswith(PASS)}
