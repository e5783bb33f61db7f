"""The doubt of a dynamic surrogate, which grows away from the runs in focus, and the chance of a stochastic model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from metamodel.conversion.kind import State
from metamodel.formulas import Call, Formula, Name
from metamodel.input_models.signal import Floats
from metamodel.networks import Inner, Variable
from surrogates.dynamic_fit import Mask
from surrogates.error import Error, fit_error, per_slice, persistent_error


def fit_doubt(name: str, residuals: Floats, beyond: Floats, focus: Mask) -> State:
    """An error whose variance is that in focus times ``1 + a*beyond + b*beyond^2``.

    It always grows somewhat, since no run says what happens beyond them all.
    """
    typical = np.mean(residuals[focus] ** 2, axis=0)
    squares = residuals**2 / (typical + typical.mean() + 1e-300) * 2
    step = max(1, squares.size // 4000)
    squares, far = squares.ravel()[::step], beyond.ravel()[::step]
    growths = [(a, b) for a in (0, 1, 3, 10, 30, 100, 300) for b in (0.0 if a >= 10 else 1.0, 3.0, 10.0, 100.0)]

    def loss(growth: tuple[float, float]) -> float:
        variance = 1 + far * (growth[0] + growth[1] * far)
        return float(np.sum(np.log(variance) + squares / variance))

    a, b = min(growths, key=loss)
    error = fit_error((residuals / np.sqrt(1 + beyond * (a + b * beyond)))[focus])
    # These same runs chose the model and gave the sd its shape, which flatters both.
    error = replace(error, sd=error.sd * (1 + 2 / focus.sum()))
    return error.state(f"error of {name}") | {f"growth of {name}": np.array([a, b])}


def doubt(name: str, state: State, beyond: Formula) -> tuple[dict[str, Variable], Formula]:
    """Its variables and its term."""
    a, b = state[f"growth of {name}"].tolist()
    scale = Call("sqrt", (1 + beyond * (a + b * beyond),))
    return persistent_error(name, Error.read(state, f"error of {name}"), scale)


def fit_chance(names: Sequence[str], residuals: Floats, means: Floats) -> State:
    """Noise whose sd is a power of the mean. Each output's is a regression on that of those before, and its own."""
    state: State = {}
    units = np.zeros((*residuals.shape[:2], 0))
    for name, residual, mean in zip(names, residuals.transpose(2, 0, 1), means.transpose(2, 0, 1), strict=True):
        size = float(np.sqrt(np.mean(mean**2))) or 1.0
        levels = [((mean / size) ** 2 + 0.01) ** (power / 2) for power in (0, 0.5, 1)]
        best = int(
            np.argmin([np.log(np.mean((residual / one) ** 2) + 1e-300) / 2 + np.log(one).mean() for one in levels])
        )
        sd = fit_error(residual / levels[best]).sd
        unit = residual / levels[best] / np.where(sd > 0, sd, 1)
        links = np.linalg.lstsq(units.reshape(unit.size, -1), unit.ravel(), rcond=1e-3)[0]
        links[abs(links) < 0.15] = 0
        own = fit_error(unit - units @ links, by_slice=False)
        state |= replace(own, sd=np.maximum(own.sd, 0.01)).state(f"chance of {name}")
        state |= {f"spread of {name}": sd, f"level of {name}": np.array([size, best / 2]), f"links of {name}": links}
        units = np.dstack([units, unit])
    return state


def chance(name: str, before: Sequence[str], state: State, mean: Formula) -> tuple[dict[str, Variable], Formula]:
    """Its variables and its term, given the outputs `before` it."""
    variables, unit = persistent_error(name, Error.read(state, f"chance of {name}"), doubt=False)
    for other, link in zip(before, state[f"links of {name}"].tolist(), strict=True):
        unit = unit + link * Name(f"~{other} noise") if link else unit
    variables[f"~{name} noise"] = Inner(mean=unit, sd=0)
    size, power = state[f"level of {name}"].tolist()
    term = per_slice(state[f"spread of {name}"]) * Name(f"~{name} noise")
    return variables, term * ((mean / size) ** 2 + 0.01) ** (power / 2) if power else term
