"""What an emulator learns from its runs. Outputs are tables by run and slice, and points lie from -1 to 1."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from metamodel.conversion.kind import State
from metamodel.conversion.task import rms
from metamodel.input_models.signal import Floats
from surrogates.emulator_chance import fit_chance, fit_spread, spread
from surrogates.emulator_layer import TINY, Components, Mean, fit_layer, under
from surrogates.error import fit_error
from surrogates.process import Process, usual_kernel

MOST_SHARED = 4
"""Static normals that carry the doubt. Inference carries each from slice to slice."""
JUDGED_RUNS, JUDGED_SLICES = 300, 16
"""On which a scale is chosen."""
MARGIN = 0.02
"""In the log density of a value."""


def warped(values: Floats, knee: float) -> Floats:
    """On a scale that is linear below the `knee` and logarithmic above. With a knee of 0, as they are."""
    return np.arcsinh(values / knee) if knee else values


def fit_emulator(
    points: Floats,
    tables: Sequence[Floats],
    focus: NDArray[np.bool_],
    tolerances: Sequence[float],
    rng: np.random.Generator,
    *,
    stochastic: bool,
) -> State:
    """A ``wide`` layer on all runs, a ``near`` one if that does better in focus, and the correlations of the noise."""
    rows = rng.permutation(len(points))[:JUDGED_RUNS]
    usual = Process(points[rows], usual_kernel(points.shape[1]), np.ones(len(rows)))
    knees = [_knee(usual, table[rows], stochastic=stochastic) for table in tables]
    scaled = [warped(table, knee) for table, knee in zip(tables, knees, strict=True)]
    means = [_mean(points, table, rng, stochastic=stochastic) for table in scaled]
    added = np.zeros(len(tables), bool)
    for index, (table, knee, mean) in enumerate(zip(tables, knees, means, strict=True)):
        if stochastic and knee and (working := _working(points, table, knee, mean.errors, focus)) is not None:
            parts = Components.of(working, mean.process.noise, stochastic=True)
            added[index], scaled[index], means[index] = (
                True,
                working,
                Mean(mean.process, working, parts, stochastic=True),
            )
    layer, samples = fit_layer(means, focus, stochastic=stochastic)
    state = under(layer, "wide") | {"knees": np.array(knees), "added": added, "local": np.zeros(len(tables), bool)}
    errors = [mean.errors.copy() for mean in means]

    left = [
        rms((np.hypot(table, knee) * error if knee else error)[focus])
        for table, knee, error in zip(tables, knees, errors, strict=True)
    ]
    if 2 * points.shape[1] + 6 <= focus.sum() < len(focus) and np.greater(left, tolerances).any():
        window, inside = _window(points, focus)
        near = (points[inside] - window["middle"]) / window["half"]
        local = [_mean(near, table[inside], rng, stochastic=stochastic) for table in scaled]
        layer, closer = fit_layer(local, focus[inside], stochastic=stochastic)
        for index, mean in enumerate(local):
            if rms(mean.errors[focus[inside]]) < 0.9 * rms(errors[index][focus]):
                state["local"][index], samples[index], errors[index][inside] = True, closer[index], mean.errors
        if state["local"].any():
            state |= under(layer, "near") | window

    for index, (table, own) in enumerate(zip(scaled, _correlations(samples), strict=True)):
        state |= under(own | {"range": table.std(axis=0)}, f"doubt {index}")
    if stochastic:
        for index, own in enumerate(fit_chance(points, [t - e for t, e in zip(scaled, errors, strict=True)], errors)):
            state |= under(own, f"chance {index}")
    return state


def radius(points: Floats, state: State) -> Floats:
    """The distance from the runs in focus, of which the furthest is at 1."""
    return np.asarray(np.linalg.norm((points - state["middle"]) @ state["whiten"], axis=1))


def _window(points: Floats, focus: NDArray[np.bool_]) -> tuple[State, NDArray[np.bool_]]:
    """The shape of the runs in focus, and the runs that lie among or near them."""
    middle = points[focus].mean(axis=0)
    cloud = points[focus] - middle
    spreads = cloud.T @ cloud / len(cloud)
    whiten = np.linalg.inv(np.linalg.cholesky(spreads + np.diag(1e-6 * spreads.diagonal() + 1e-20))).T
    whiten /= np.linalg.norm(cloud @ whiten, axis=1).max() + TINY**0.1
    window = {"middle": middle, "half": abs(cloud).max(axis=0) + 1e-10, "whiten": whiten}
    return window, radius(points, window) < 2


def _mean(points: Floats, table: Floats, rng: np.random.Generator, *, stochastic: bool) -> Mean:
    noise = np.ones(len(points))
    if stochastic:
        errors = _rough(Process(points, usual_kernel(points.shape[1]), noise), some := _thinned(table), stochastic=True)
        sd = spread(fit_spread(points, some - errors, errors), points, some - errors)
        if (varies := sd.all(axis=0)).any():
            noise = (rms(sd[:, varies] / rms(sd[:, varies], 0), 1) ** 2).clip(min=1e-4)
    return Mean.fitted(points, table, noise, rng, stochastic=stochastic)


def _working(points: Floats, table: Floats, knee: float, errors: Floats, focus: NDArray[np.bool_]) -> Floats | None:
    """The working response of a generalised linear model, unless chance is clearly more normal on the knee's scale.

    Counts have a mean that is smooth in its logarithm, but a spread that is more normal when it is added.
    """
    centre = warped(table, knee) - errors
    slope = knee * np.cosh(centre)
    linear = (table - knee * np.sinh(centre)) / slope
    losses = [
        _losses(points, *map(_thinned, (centre, own, stretch)))[focus].mean()
        for own, stretch in ((linear, slope), (errors, np.hypot(table, knee)))
    ]
    return centre + linear if losses[0] < losses[1] + MARGIN / 4 else None


def _losses(points: Floats, centre: Floats, errors: Floats, stretch: Floats | float) -> Floats:
    """Minus the log density of each value, up to a constant."""
    sd = spread(fit_spread(points, centre, errors), points, centre) + 1e-9 * abs(centre).max()
    return np.asarray(np.log(sd * stretch) + (errors / sd) ** 2 / 2 * (sd > 2e-9 * abs(centre).max()))


def _thinned(table: Floats) -> Floats:
    return table[:, np.unique(np.linspace(table.shape[1] - 1, 0, JUDGED_SLICES).astype(int))]


def _rough(usual: Process, table: Floats, *, stochastic: bool) -> Floats:
    """The errors of a first fit."""
    return Mean(usual, table, Components.of(table, usual.noise, stochastic=stochastic), stochastic=stochastic).errors


def _knee(usual: Process, table: Floats, *, stochastic: bool) -> float:
    """The scale on which runs that are left out are predicted best."""
    table = _thinned(table)
    if not (table := table[:, np.ptp(table, axis=0) > 1e-9 * abs(table).max()]).size:
        return 0.0
    sizes = abs(table[table != 0])
    # A value that recurs, such as a count of 0, would have any density on a scale that is fine enough.
    least = float(sizes.min()) if stochastic and not table.all() else 1e-9 * float(sizes.max())
    low, middle = np.quantile(sizes, [0.05, 0.5]).tolist()

    def loss(knee: float) -> float:
        errors = _rough(usual, scaled := warped(table, knee), stochastic=stochastic)
        if stochastic:
            return float(_losses(usual.points, scaled - errors, errors, np.hypot(table, knee) if knee else 1).mean())
        missed = table - knee * np.sinh((scaled - errors).clip(-50, 50)) if knee else errors
        return float(np.mean(np.log(rms(missed / sizes.max(), 1) + 1e-7)))

    # Inference is exact and quicker with noise that is only added, so another scale must be clearly better.
    margin = MARGIN if stochastic else 0.15
    knees = sorted({0.0, *(max(knee, least) for knee in (middle, middle / 8, low / 10))})
    return min(knees, key=lambda knee: loss(knee) + margin * bool(knee))


def _correlations(samples: Sequence[Floats]) -> list[State]:
    """Each output's loadings on the normals that all share, and the error that is left, of variance 1 together."""
    units = [rows / (rms(rows, 0) + TINY) for rows in samples]
    table = np.hstack([rows / np.sqrt(rows.shape[1]) for rows in units])
    sizes, axes = np.linalg.eigh(table @ table.T)
    shared = axes[:, sizes > 0.03 * sizes.sum()][:, ::-1][:, :MOST_SHARED] * np.sqrt(len(table))
    found = []
    for rows in units:
        loadings = shared.T @ rows / len(rows)
        # So few runs cannot show that there is no error of another shape.
        loadings *= np.sqrt(1 - min(1, (len(loadings) + 1) / len(rows)))
        rest = np.sqrt((1 - (loadings**2).sum(axis=0)).clip(min=0))
        error = fit_error((rows - shared @ (shared.T @ rows) / len(rows)) / (rest + 1e-6), by_slice=False)
        found.append({"loadings": loadings, "rest": np.array([error.memory, error.lasting, *rest])})
    return found
