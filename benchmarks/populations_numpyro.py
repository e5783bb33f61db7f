"""The paper's population model in NumPyro with diffrax. `populations.py peer` runs this in the peer's own interpreter.

It reads `case.npz` in a folder, and writes a file of draws there for each form and mass matrix.
"""

import os

os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2 --xla_cpu_multi_thread_eigen=false"
os.environ["JAX_ENABLE_X64"] = "1"

import sys
import time
import timeit
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import hmc
from numpyro.infer.util import constrain_fn, potential_energy, unconstrain_fn

RTOL, ATOL = 1e-4, 1e-6
STEP_SIZE_WARM_UP = 50
"""All the warm-up that there is, if the mass matrix is given."""


def uptake(_, y, k):
    a, p, c = y
    opening = a / (a + k["KdATP"]) - k["kclose"] * p
    return jnp.stack([-k["kdecay"] * a, opening, 1.5 * k["kflux"] * p + k["kleak"] * (0.1 - c)])


def shuttling(_, y, k):
    hidden, c, e = y
    pump, passage, release = k["kSERCA"] * c, k["kshuttle"] * hidden, k["kRyR"] * e
    return jnp.stack([pump - passage, release - pump, passage - release])


SYSTEMS = {"uptake": (uptake, [0.01, 0.1]), "shuttling": (shuttling, [10.0])}
"""The rates, and the initial values of the states that are not observed, which come first."""


def misfit(case, mode, layout):
    """From the cells' log parameters to each cell's sum of squares. Cells are mapped, or stacked as one system."""
    (rates, hidden), times, observed = SYSTEMS[str(case["system"])], case["times"], case["observed"]
    starts = np.hstack([np.tile(hidden, (len(observed), 1)), observed[..., 0]])

    def solve(start, values):
        return diffrax.diffeqsolve(
            diffrax.ODETerm(rates),
            diffrax.Tsit5(),
            t0=0.0,
            t1=times[-1],
            dt0=None,
            y0=start,
            args=dict(zip(case["names"].tolist(), values, strict=True)),
            saveat=diffrax.SaveAt(ts=times),
            stepsize_controller=diffrax.PIDController(RTOL, ATOL, norm=lambda y: jnp.sqrt((y**2).mean(0).max())),
            adjoint=diffrax.ForwardMode() if mode == "forward" else diffrax.RecursiveCheckpointAdjoint(256),
            max_steps=256,
            throw=False,
        ).ys

    def plain(logs):
        values = jnp.exp(logs)
        states = solve(starts.T, values.T).T if layout == "stacked" else jax.vmap(solve)(starts, values).swapaxes(1, 2)
        seen = states[:, len(hidden) :]
        seen -= seen.min(axis=-1, keepdims=True)
        return ((seen / seen.max(axis=-1, keepdims=True) - observed) ** 2).sum(axis=(1, 2))

    if mode == "reverse":
        return plain

    def tangent(primals, tangents):
        """Cells are independent, so one direction for each parameter serves them all."""
        (logs,), (change,) = primals, tangents
        along = jax.vmap(lambda one: jax.jvp(plain, (logs,), (jnp.broadcast_to(one, logs.shape),)), out_axes=(None, 1))
        value, slopes = along(jnp.eye(logs.shape[1]))
        return value, (slopes * change).sum(axis=1)

    squares = jax.custom_jvp(plain)
    squares.defjvp(tangent)
    return squares


def log_likelihood(case, squares, logs, sd):
    return -case["observed"].size * jnp.log(sd * np.sqrt(2 * np.pi)) - squares(logs).sum() / (2 * sd**2)


def quickest_misfit(case):
    """Each way must first give our log likelihood."""
    timed, logs, sd = {}, case["logs"][0], case["sd"][0]
    for mode, layout in product(case["modes"], case["layouts"]):
        squares = misfit(case, mode, layout)
        call = partial(jax.jit(jax.value_and_grad(partial(log_likelihood, case, squares))), logs, sd)
        error = abs(float(call()[0]) - case["log_likelihood"][0])
        assert error < 1, f"the peer's log likelihood is {error:.2f} from ours"
        timed[squares] = min(timeit.repeat(lambda call=call: jax.block_until_ready(call()), number=10)) / 10
        print(f"In {mode} mode, {layout}, a gradient takes {1000 * timed[squares]:.2f} ms.", end=" ")
        print(f"The log likelihood is {error:.3f} from ours.\n", flush=True)
    return min(timed, key=timed.get)


def frame(case, loose, centres, spreads):
    """The origin and unit of each cell's coordinates. A `loose` one is counted from the cluster that it began in.

    That is only a change of variables, so labels stay summed out, and a cell still takes one run of the model.
    """
    labels = case["labels"]
    return jnp.where(loose, centres[..., labels, :], 0.0), jnp.where(loose, spreads[..., labels, :], 1.0)


def model(case, squares, loose):
    shape = case["centres"].shape[1:]
    weights = numpyro.sample("weights", dist.Dirichlet(jnp.ones(shape[0])))
    centres = numpyro.sample("centres", dist.Normal(case["log_medians"], case["log_sds"]).expand(shape))
    spreads = numpyro.sample("spreads", dist.HalfNormal(0.1).expand(shape))
    sd = numpyro.sample("sd", dist.HalfCauchy(0.1))
    offsets = numpyro.sample("offsets", dist.ImproperUniform(dist.constraints.real, (), loose.shape))
    origin, unit = frame(case, loose, centres, spreads)
    logs = numpyro.deterministic("logs", origin + unit * offsets)
    each = jnp.log(weights) + dist.Normal(centres, spreads).log_prob(logs[:, None]).sum(axis=-1)
    numpyro.factor("cells", jax.nn.logsumexp(each, axis=1).sum() + jnp.log(unit).sum())
    numpyro.factor("data", numpyro.deterministic("log_likelihood", log_likelihood(case, squares, logs, sd)))


def loose_in(case, form):
    """The mixed form centres a parameter if its cell's data hold it more tightly than its cluster does."""
    if form != "mixed":
        return np.full(case["logs"].shape[1:], form == "non-centred")
    given_others = [np.diag(np.linalg.inv(np.cov(cell.T))) ** -0.5 for cell in case["logs"].swapaxes(0, 1)]
    return np.array(given_others) > np.median(case["spreads"], axis=0)[case["labels"]] / np.sqrt(2)


def sample(case, squares, form, mass):
    """Two chains, each on its own device and neither waiting for the other, until the cap."""
    loose = loose_in(case, form)
    own, (origin, unit) = partial(model, case, squares, loose), frame(case, loose, case["centres"], case["spreads"])
    ours = {name: case[name] for name in ("weights", "centres", "spreads", "sd")}
    ours = jax.jit(jax.vmap(partial(unconstrain_fn, own, (), {})))(ours | {"offsets": (case["logs"] - origin) / unit})
    points = np.array(jax.vmap(lambda one: ravel_pytree(one)[0])(ours))
    unravel, covariance = ravel_pytree(jax.tree.map(lambda array: array[0], ours))[1], np.cov(points.T)

    given = mass == "given"
    warm_up = STEP_SIZE_WARM_UP if given else int(case["warm_up"])
    options = {"dense_mass": mass != "diagonal", "adapt_mass_matrix": not given, "trajectory_length": None}
    options |= {"inverse_mass_matrix": covariance} if given else {}
    begin, step = hmc(lambda point: potential_energy(own, (), {}, unravel(point)), algo="NUTS")
    begin, step = jax.jit(partial(begin, num_warmup=warm_up, step_size=0.01, **options)), jax.jit(step)

    def compiled(chain):
        state = begin(points[chain * (len(points) - 1)], rng_key=jax.random.key(2 * int(case["seed"]) + chain))
        state = jax.device_put(state, jax.devices()[chain])
        return state, step.lower(state).compile()

    def run(state, advance):
        rows = []
        while time.perf_counter() - start < case["seconds"]:
            state = advance(state)
            rows.append((np.array(state.z), int(state.num_steps), bool(state.diverging), time.perf_counter() - start))
        return dict(
            zip(("points", "steps", "diverged", "seconds"), map(np.array, zip(*rows, strict=True)), strict=True)
        )

    states, steps = zip(*map(compiled, range(2)), strict=True)
    with ThreadPoolExecutor(2) as pool:
        start = time.perf_counter()
        chains = list(pool.map(run, states, steps))
    values = jax.jit(lambda point: constrain_fn(own, (), {}, unravel(point), return_deterministic=True))
    found = {"warm_up": warm_up}
    for index, chain in enumerate(chains):
        draws = [values(point) for point in chain.pop("points")]
        chain |= {name: np.array([draw[name] for draw in draws]) for name in ("logs", "sd", "log_likelihood")}
        found |= {f"{name}{index}": array for name, array in chain.items()}
    return found


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    case = dict(np.load(folder / "case.npz"))
    squares = quickest_misfit(case)
    for form, mass in product(case["forms"], case["masses"]):
        np.savez(folder / f"{form} {mass}.npz", **sample(case, squares, form, mass))
