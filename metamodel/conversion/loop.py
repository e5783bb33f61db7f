"""The closed loop: infer, run the original models at the posterior, improve their surrogates, and infer again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from metamodel.conversion.assembly import Assembly
from metamodel.conversion.checks import AIM, FAINT, Check
from metamodel.conversion.halving import HARMLESS, coarseness
from metamodel.conversion.task import Runs
from metamodel.diagnostics import Diagnostic, failure_of
from metamodel.graph import Graph
from metamodel.inference.engines import solve
from metamodel.inference.marginals import quietly
from metamodel.inference.restated import Restated
from metamodel.progress import meter

if TYPE_CHECKING:
    from metamodel.graph import Metamodel

ROUNDS, HALVINGS = 8, 4
STEP_LIMIT = 0.25


def infer_checked(metamodel: Metamodel, seed: int, engine: str | None, check: bool, executor: Any) -> Restated:
    """Runs only ever teach a surrogate what its model does. The priors stay, so no data count twice."""
    assembly, rng = Assembly(metamodel, executor), np.random.default_rng([seed, 1])
    trainers, stated = assembly.trainers, metamodel.graph
    beliefs = [one for part in metamodel.parts.values() if part.belief for one in part.belief.diagnostics]
    if not check or not trainers:
        return Restated(solve(assembly.graph(), seed, engine), stated, trainers, beliefs)

    errors: dict[str, float] = {}
    results: list[Restated] = []
    rough, refits, halved = True, 0, list[str]()
    with meter(ROUNDS, "Checking the surrogates against their models") as advance:
        while True:
            solution = solve(assembly.graph(), seed, engine, rough=rough)
            checks = {name: Check(trainer, solution, rng) for name, trainer in trainers.items()}
            advance(1)
            if refits < ROUNDS and [name for name, own in checks.items() if _improve(name, own, errors)]:
                refits += 1
                continue
            if rough and failure_of(solution.diagnostics):
                rough = False
                continue
            found = [*beliefs, *(one for own in checks.values() for one in own.diagnostics)]
            results.append(result := Restated(solution, stated, trainers, found))
            change = _change(stated, *results[-2:]) if halved else 0.0
            steps = {name: change if name in halved else coarseness(own) for name, own in checks.items()}
            coarse = [name for name, own in steps.items() if own > (STEP_LIMIT if name in halved else HARMLESS)]
            if len(results) <= HALVINGS and (halved := [name for name in coarse if trainers[name].halve()]):
                continue
            if steps[worst := max(steps, key=steps.__getitem__)]:
                # Results that do not converge may be those of other models, so the stated clock's is kept.
                result = result if steps[worst] <= STEP_LIMIT else results[0]
                meaning = f"In posterior sds. Give {worst} a clock with a shorter step."
                result.diagnostics.append(Diagnostic("change with half the step", steps[worst], STEP_LIMIT, meaning))
            return result


def _improve(name: str, check: Check, errors: dict[str, float]) -> bool:
    """Add runs around the posterior and refit, unless there is no need, no budget, or no gain and little to lose."""
    trainer, first = check.trainer, name not in errors
    learns = trainer.learned.kind.learned
    stuck = not (first or check.noisy) and check.honest and 0.8 * errors[name] < check.error < 2 * AIM
    # A few runs cannot show that the spread of a stochastic model is right, so it is learned again there.
    if check.runs is None or stuck or (check.settled and not (first and check.chance > FAINT)):
        return False
    wanted = trainer.wanted // 2 if first else trainer.wanted * (4 if check.noisy else 1)
    count = min(trainer.allowance * 2 // 3, wanted) if learns else 16
    # Chance averages out with the root of the number of runs, so the last of a budget buys little for a whole refit.
    futile = learns and check.noisy and not first and 2 * count < trainer.learned.runs.focus.sum()
    if count < 8 or (futile and check.honest and check.error < 2 * AIM):
        return False
    new = Runs.joined([check.runs, trainer.run(trainer.task, *check.nearby(count))])
    if len(new) < 8:
        return False
    trainer.refit(new, check.tolerance, moved=first or not check.honest or check.error > 0.5)
    errors[name] = check.error if check.honest else np.inf
    return True


@quietly
def _change(stated: Graph, coarse: Restated, fine: Restated) -> float:
    """The most that any variable's mean moves, in root mean square over its slices."""
    changes = [0.0]
    for series in stated.shown:
        one, other = coarse.marginals[series.nodes], fine.marginals[series.nodes]
        scale = np.mean(other.sd**2) + (1e-3 * abs(other.mean).max()) ** 2
        changes.append(np.nan_to_num(np.sqrt(np.mean((one.mean - other.mean) ** 2) / scale)))
    return float(max(changes))
