"""heyoka, for calcium uptake with derivatives, and a reference that is neither it nor our solver."""

from itertools import product

import heyoka
import numpy as np
from scipy.integrate import solve_ivp
from timing import best

FREE = 5
"""The columns of the parameters are these, then Cex and the initial C."""


def rates(a, p, c, half, decay, close, flux, leak, outside):
    return [-decay * a, a / (a + half) - close * p, outside * flux * p + leak * (0.1 - c)]


def initial(cells):
    return np.array([np.full(len(cells), 0.01), np.full(len(cells), 0.1), cells[:, -1]])


def taylor(cells, times, tolerance, lanes, **options):
    """A function that gives C and its derivatives, by cell, quantity and time. Spare lanes repeat cells."""
    states, constants = heyoka.make_vars("A", "P", "C"), [heyoka.par[index] for index in range(FREE + 1)]
    system = heyoka.var_ode_sys(list(zip(states, rates(*states, *constants), strict=True)), constants[:FREE])
    groups = np.resize(cells, (-(-len(cells) // lanes), lanes, cells.shape[1]))
    integrator = heyoka.taylor_adaptive_batch(system, initial(groups[0]), tol=tolerance, **options)
    starts = [(np.vstack([initial(group), integrator.state[3:]]), group.T[:-1].copy()) for group in groups]
    wanted = np.r_[2, integrator.get_vslice(order=1, component=2)]
    grid, state, parameters = np.tile(times[:, None], lanes), integrator.state, integrator.pars

    def solve():
        parts = []
        for state[:], parameters[:] in starts:
            integrator.set_time(0.0)
            parts.append(integrator.propagate_grid(grid)[-1].take(wanted, axis=1).T)
        return (np.concatenate(parts) if len(parts) > 1 else parts[0])[: len(cells)]

    return solve


def fastest(cells, times, tolerance):
    """The quickest setting's description and function."""
    candidates = {
        f"heyoka, batch of {lanes}{', fast_math' * fast}{', compact' * compact}": taylor(
            cells, times, tolerance, lanes, fast_math=fast, compact_mode=compact
        )
        for lanes, fast, compact in product({4, 8, heyoka.recommended_simd_size()}, (False, True), (False, True))
    }
    name = min(zip(best(*candidates.values(), rounds=50), candidates, strict=True))[1]
    return name, candidates[name]


def by_complex_steps(cells, times, step=1e-30):
    """The same from SciPy's DOP853, with each parameter in turn moved along the imaginary axis."""

    def one(constants, start):
        found = solve_ivp(
            lambda _, y: rates(*y, *constants),
            times[[0, -1]],
            start + 0j,
            "DOP853",
            times,
            rtol=1e-13,
            atol=1e-16,
            max_step=0.5,
        )
        return found.y[2]

    moves = 1j * step * np.eye(FREE, FREE + 1)
    runs = zip(cells[:, :-1], initial(cells).T, strict=True)
    values = np.array([[one(constants + move, start) for move in moves] for constants, start in runs])
    return np.concatenate([values[:, :1].real, values.imag / step], axis=1)
