"""Three nonlinear systems, each cut into two models with their own data, and each also small enough to fit whole.

The whole is written apart from the package's surrogates, couplers and nonlinear engines.
"""

from typing import ClassVar

import numba
import numpy as np
from scipy import stats
from scipy.special import logsumexp

from couplers import Drive
from metamodel import Clock, Function, LogNormal, Measurements, Metamodel, Ode, State, calibrate

WIDTH = 0.4


class System:
    """`medians` are those of the log-normal priors, by `model.name`. `measured` gives each variable's times and sd."""

    def priors(self, model):
        return {
            name.split(".")[1]: LogNormal(own, WIDTH) for name, own in self.medians.items() if name.startswith(model)
        }

    def truth(self, rng):
        return np.array([*self.medians.values()]) * np.exp(WIDTH * rng.standard_normal(len(self.medians)))

    def data(self, truth, rng):
        """All the measured values, in one array."""
        return self.predict(truth[None], rng)[0] + self.sds * rng.standard_normal(len(self.sds))

    @property
    def sds(self):
        return np.concatenate([np.full(len(times), sd) for times, sd in self.measured.values()])

    def observed(self, metamodel, data):
        for name, (times, sd) in self.measured.items():
            own, data = data[: len(times)], data[len(times) :]
            metamodel = metamodel.observe(name, dict(zip(times, own, strict=True)), sd=sd)
        return metamodel

    def coupled(self, data):
        return self.observed(self.cut(), data)

    def uncoupled(self, data):
        """Each model with its own data. What the other would give it is the course at the priors' medians."""
        return self.observed(self.cut().replace(couplers=self.stand_ins()), data)

    def whole(self, data):
        """The mean and the sd of the logarithm of each parameter."""
        names = [f"p{index}" for index in range(len(self.medians))]
        model = Function(
            "whole",
            lambda times, **own: self.predict(np.transpose([own[name] for name in names]), None),
            parameters={name: LogNormal(own, WIDTH) for name, own in zip(names, self.medians.values(), strict=True)},
            outputs=["y"],
            vectorised=True,
        )
        fit = calibrate(model, Measurements("all", "y", values=dict(enumerate(data)), sd=list(self.sds)))
        assert not fit.failure
        logs = np.log(fit.draws()[names].to_numpy())
        return logs.mean(axis=0), logs.std(axis=0)

    def logs(self, posterior, count=4000):
        """Draws of the logarithm of each parameter."""
        draws = posterior.draws(count, list(self.medians))
        return np.log(np.transpose([draws[name].values for name in self.medians]))


@numba.njit(cache=True)
def secrete(glucose, step, most, clearance):
    """Insulin, given glucose in the middle of each step."""
    insulin = np.full(len(glucose) + 1, 0.2)
    for index, level in enumerate(glucose):
        goal = most * level**2 / (9 + level**2) / clearance
        insulin[index + 1] = goal + (insulin[index] - goal) * np.exp(-clearance * step)
    return insulin


def pancreas(times, G, most, clearance):
    fine = np.linspace(times[0], times[-1], 8 * len(times) - 7)
    return secrete(G((fine[1:] + fine[:-1]) / 2), fine[1] - fine[0], most, clearance)[::8]


class Feedback(System):
    """Glucose raises insulin, which lowers glucose. The body is an ODE, and the pancreas a black box."""

    medians: ClassVar = {"body.uptake": 0.3, "body.supply": 1.0, "pancreas.most": 1.0, "pancreas.clearance": 0.5}
    measured: ClassVar = {"body.G": (np.arange(1.0, 16), 0.15), "pancreas.I": (np.arange(1.0, 16, 2), 0.06)}
    clock = Clock(step=0.25, count=61)

    def cut(self):
        body = Ode("body", parameters=self.priors("body"), inputs=["I"], states={"G": State(5, "supply - uptake*G*I")})
        organ = Function("pancreas", pancreas, parameters=self.priors("pancreas"), inputs=["G"], outputs=["I"])
        couplers = [Drive(body["I"], organ["I"], sd=0), Drive(organ["G"], body["G"], sd=0)]
        return Metamodel([body, organ], time=self.clock, couplers=couplers)

    ode = Ode(
        "whole",
        parameters={name.split(".")[1]: own for name, own in medians.items()},
        states={"G": State(5, "supply - uptake*G*I"), "I": State(0.2, "most*G^2/(9 + G^2) - clearance*I")},
    )

    def predict(self, values, rng):
        courses = self.ode.solver()(values, np.arange(1.0, 16)).values
        return np.hstack([courses[:, 0], courses[:, 1, ::2]])

    def stand_ins(self):
        usual = self.ode.simulate(times=self.clock.times)
        return [
            {"kind": "set", "target": name, "values": usual[name[-1]].values[0]} for name in ("body.I", "pancreas.G")
        ]


@numba.njit(cache=True)
def pulse(times, binding, release):
    """The share of bound receptors under pulses that fade."""
    bound, step = np.zeros(len(times)), (times[1] - times[0]) / 2
    for index in range(1, len(times)):
        value = bound[index - 1]
        for time in (times[index] - 1.5 * step, times[index] - 0.5 * step):
            rate = binding * (1 - np.cos(4 * np.pi * time)) * np.exp(-time / 5)
            value = rate / (rate + release) + (value - rate / (rate + release)) * np.exp(-(rate + release) * step)
        bound[index] = value
    return bound


def receptor(times, binding, release):
    return pulse(times, binding, release)


@numba.njit(cache=True)
def _both_clocks(values):
    """The bound share at steps of 0.01, its mean over the last unit of time, and the product."""
    times = np.arange(1001) / 100
    bound, means, product = np.empty((3, len(values), 1001))
    for run, (binding, release, gain, loss) in enumerate(values):
        bound[run] = pulse(times, binding, release)
        total = np.cumsum(bound[run]) - (bound[run] + bound[run, 0]) / 2
        for index in range(1001):
            first = max(0, index - 100)
            means[run, index] = (total[index] - total[first]) / max(1, index - first)
        made = gain * means[run] ** 2 / (0.16 + means[run] ** 2)
        product[run, 0] = 0
        for index in range(1, 1001):
            product[run, index] = (
                product[run, index - 1] * (1 - loss / 200) + (made[index - 1] + made[index]) / 200
            ) / (1 + loss / 200)
    return bound, means, product


class Clocks(System):
    """A receptor with steps of 0.01 is a black box. Its mean over a unit of time drives a gene, with steps of 1."""

    medians: ClassVar = {"receptor.binding": 5.0, "receptor.release": 8.0, "gene.gain": 2.0, "gene.loss": 0.2}
    measured: ClassVar = {
        "receptor.bound": (np.array([0.2, 0.3, 0.4, 0.5, 0.8]), 0.04),
        "gene.P": (np.arange(1.0, 11), 0.08),
    }

    def cut(self):
        fast = Function(
            "receptor", receptor, parameters=self.priors("receptor"), outputs=["bound"], times=np.arange(1001) / 100
        )
        rate = "gain*signal^2/(0.16 + signal^2) - loss*P"
        slow = Ode("gene", parameters=self.priors("gene"), inputs=["signal"], states={"P": State(0, rate)})
        couplers = [Drive(slow["signal"], "average(receptor.bound, 1)", sd=0)]
        return Metamodel([fast, slow], time=Clock(step=1, count=11), couplers=couplers)

    def predict(self, values, rng):
        bound, _, product = _both_clocks(np.ascontiguousarray(values))
        return np.hstack([bound[:, [20, 30, 40, 50, 80]], product[:, 100::100]])

    def stand_ins(self):
        means = _both_clocks(np.array([[*self.medians.values()]]))[1]
        return [{"kind": "set", "target": "gene.signal", "values": means[0, ::100]}]


@numba.njit(cache=True)
def gillespie(times, birth, death, rng):
    counts, count, now = np.empty(len(times)), 20, 0.0
    for index, time in enumerate(times):
        while (now := now + rng.exponential() / (birth + death * count)) < time:
            count += 1 if rng.random() * (birth + death * count) < birth else -1
        counts[index], now = count, time
    return counts


def transcription(times, birth, death, rng):
    return gillespie(times, birth, death, rng)


@numba.njit(cache=True)
def _translated(protein, before, after, gain, loss, step):
    made = gain * (before / (60 + before) + after / (60 + after)) / 2
    return (protein * (1 - loss * step / 2) + made * step) / (1 + loss * step / 2)


@numba.njit(cache=True)
def _filtered(values, data, particles, rng):
    """The log of a bootstrap particle filter's unbiased estimate of the likelihood, for each set."""
    found = np.zeros(len(values))
    for run, (birth, death, gain, loss) in enumerate(values):
        counts, protein, kept = np.full(particles, 20), np.zeros(particles), np.exp(-death / 4)
        for time in range(12):
            for particle in range(particles):
                for _ in range(4):
                    new = rng.binomial(counts[particle], kept) + rng.poisson(birth / death * (1 - kept))
                    protein[particle] = _translated(protein[particle], counts[particle], new, gain, loss, 0.25)
                    counts[particle] = new
            weights = (
                np.exp(-(((counts - data[time]) / 6) ** 2) / 2 - ((protein - data[12 + time]) / 0.5) ** 2 / 2) + 1e-300
            )
            found[run] += np.log(weights.mean())
            chosen = np.searchsorted(
                np.cumsum(weights), (np.arange(particles) + rng.random()) / particles * weights.sum() * 0.999999
            )
            counts, protein = counts[chosen], protein[chosen]
    return found


class Chance(System):
    """Transcripts come and go at random, in a Gillespie simulator. They are translated by an ODE."""

    medians: ClassVar = {"gene.birth": 25.0, "gene.death": 0.4, "ribosome.gain": 6.0, "ribosome.loss": 0.3}
    measured: ClassVar = {"gene.count": (np.arange(1.0, 13), 6.0), "ribosome.P": (np.arange(1.0, 13), 0.5)}
    clock = Clock(step=0.5, count=25)

    def cut(self):
        gene = Function("gene", transcription, parameters=self.priors("gene"), outputs=["count"])
        states = {"P": State(0, "gain*count/(60 + count) - loss*P")}
        ribosome = Ode("ribosome", parameters=self.priors("ribosome"), inputs=["count"], states=states)
        return Metamodel([gene, ribosome], time=self.clock, couplers=[Drive(ribosome["count"], gene["count"], sd=0)])

    def predict(self, values, rng):
        counts = np.array([gillespie(np.arange(241) / 20, birth, death, rng) for birth, death in values[:, :2]])
        protein = np.zeros(counts.shape)
        for index in range(240):
            protein[:, index + 1] = _translated(
                protein[:, index], counts[:, index], counts[:, index + 1], *values.T[2:], 0.05
            )
        return np.hstack([counts[:, 20::20], protein[:, 20::20]])

    def stand_ins(self):
        return [{"kind": "set", "target": "ribosome.count", "values": 62.5 - 42.5 * np.exp(-0.4 * self.clock.times)}]

    def whole(self, data, draws=3000, particles=200):
        """Importance sampling, with a proposal that is moved to the posterior in stages."""
        rng, centre = np.random.default_rng(0), np.log([*self.medians.values()])
        prior = proposal = stats.multivariate_normal(centre, WIDTH**2)
        size = 250
        for _ in range(40):
            points = proposal.rvs(size, random_state=rng)
            logs = (
                _filtered(np.exp(points), data, particles if size == draws else 60, rng)
                + prior.logpdf(points)
                - proposal.logpdf(points)
            )
            weights = np.exp(logs - logsumexp(logs))
            if size == draws:
                break
            size = draws if weights @ weights < 4 / size else size
            softened = np.exp(np.minimum(logs - np.sort(logs)[-20], 0))
            mean, covariance = np.average(points, 0, softened), np.cov(points.T, aweights=softened)
            proposal = stats.multivariate_t(mean, 1.3 * covariance, df=8)
        assert 1 / (weights @ weights) > draws / 8
        return weights @ points, np.sqrt(weights @ (points - weights @ points) ** 2)


SYSTEMS = {"feedback": Feedback(), "clocks": Clocks(), "chance": Chance()}


def errors(logs, whole):
    """The worst error of a mean, in sds, and that of an sd, as a share."""
    mean, sd = whole
    return abs((logs.mean(axis=0) - mean) / sd).max(), abs(logs.std(axis=0) / sd - 1).max()
