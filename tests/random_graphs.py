"""Random metamodels, each with its joint density written out separately and solved densely in arbitrary precision."""

import math
from dataclasses import dataclass

import mpmath
import numpy as np

from couplers import Agree, Drive, Set
from metamodel import Clock, Evidence, Metamodel, Network, Variable

# Every quantity is near 1 M, so that in these units the numbers run from 1e-12 to 1e9.
PER_MOLAR = {"TM": 1e-12, "GM": 1e-9, "kM": 1e-3, "M": 1.0, "mM": 1e3, "uM": 1e6, "nM": 1e9}


@dataclass
class Term:
    """sum(coefficient * node) + constant ~ N(0, sd), in molar. A node is (variable, slice)."""

    coefficients: list
    constant: float
    sd: float
    evidence: bool = False


class RandomMetamodel:
    """The graph depends on `seed` alone, and the units on `unit_seed` alone."""

    def __init__(self, seed, unit_seed=0):
        self.rng = rng = np.random.default_rng(seed)
        self.count = int(rng.integers(3, 6))
        self.names = [f"{model}.v{index}" for index in range(rng.integers(2, 4)) for model in "abc"[: 2 + seed % 2]]
        units = np.random.default_rng([seed, unit_seed]).choice(list(PER_MOLAR), len(self.names) + 1).tolist()
        self.unit = dict(zip([*self.names, "ref.r"], units, strict=True))
        self.scale = {name: PER_MOLAR[unit] for name, unit in self.unit.items()}
        self.static = {name: rng.random() < 0.25 for name in self.names} | {"ref.r": False}
        self.conditionals, self.terms, self.jacobian = {}, [], 0.0
        self.flat = self.names[0] if rng.random() < 0.3 else None

        variables = {name: self.variable(name) for name in self.names}
        reference = self.reference()
        couplers = [*self.drives(), *self.agreements()]
        evidence = list(self.evidence())
        for name, slices in self.conditionals.items():
            for at, (parents, constant, sd) in enumerate(slices):
                self.terms.append(Term([((name, at), -1), *parents], constant, sd))
        models = [
            Network(model, variables={name[2:]: v for name, v in variables.items() if name[0] == model})
            for model in sorted({name[0] for name in self.names})
        ]
        clock = Clock(start=1, step=0.5, count=self.count, unit="min")
        self.metamodel = Metamodel(
            models, time=clock, references={"r": reference}, couplers=couplers, evidence=evidence
        )

    def node(self, name, at):
        return name, 0 if self.static.get(name) else at

    def slices(self, name):
        return range(1 if self.static[name] else self.count)

    def sd(self):
        return float(self.rng.choice([0, 1e-4, 1e6, 1], p=[0.15, 0.1, 0.2, 0.55]) * self.rng.uniform(0.3, 1.5))

    def variable(self, name):
        rng, scale, static = self.rng, self.scale[name], self.static[name]
        if name == self.flat:
            return Variable(role="input", unit=self.unit[name], static=static)
        own = [other for other in self.names if other[0] == name[0]]
        now = [(other, 0) for other in own[: own.index(name)] if self.static[other] or not static]
        past = [] if static else [(other, lag) for other in own for lag in (1, 2)]
        parents = [(other, lag, rng.normal(0, 0.7)) for other, lag in now + past if rng.random() < 0.6 - 0.15 * lag]
        phases = []
        for phase in range(1 + max([lag for _, lag, _ in parents], default=0)):
            phases.append(([parent for parent in parents if parent[1] <= phase], rng.normal(), self.sd()))
        self.conditionals[name] = [
            ([(self.node(other, at - lag), weight) for other, lag, weight in used], constant, sd)
            for at in self.slices(name)
            for used, constant, sd in [phases[min(at, len(phases) - 1)]]
        ]
        *first, rest = (
            {
                "mean": " + ".join(
                    [f"{w * scale / self.scale[other]!r}*{other[2:]}[t-{lag}]" for other, lag, w in used]
                    + [repr(constant * scale)]
                ),
                "sd": sd * scale,
            }
            for used, constant, sd in phases
        )
        return Variable(**rest, first=first, static=static, unit=self.unit[name])

    def reference(self):
        one, other = self.names[:2]
        self.conditionals["ref.r"] = [
            ([(self.node(one, at), 0.5), (self.node(other, at), 0.5)], 0, 0.25) for at in range(self.count)
        ]
        return Variable(mean=f"({one} + {other})/2", sd="250 mM", unit=self.unit["ref.r"])

    def drives(self):
        rng = self.rng
        driven, given = rng.permutation(self.names[2:])[:2].tolist()
        if not self.static[driven]:
            share, sd = rng.choice([0, 0.4]), rng.choice([None, 0.2])
            self.conditionals[driven] = [
                ([*((n, share * w) for n, w in parents), (("ref.r", at), 0.7)], share * constant, sd or own_sd)
                for at, (parents, constant, own_sd) in enumerate(self.conditionals[driven])
            ]
            yield Drive(driven, f"{share}*own + 0.7*ref.r", sd=sd and sd * self.scale[driven])
        if rng.random() < 0.4:
            values, sd = rng.normal(size=len(self.slices(given))), self.sd()
            self.conditionals[given] = [([], value, sd) for value in values]
            yield Set(given, values=values * self.scale[given], sd=sd * self.scale[given])

    def agreements(self):
        rng = self.rng
        groups = [rng.permutation(self.names)[: rng.integers(2, 4)].tolist() for _ in range(rng.integers(3))]
        if rng.random() < 0.3:
            one, two, three = rng.permutation(self.names)[:3].tolist()
            groups += [[one, two], [two, three], [three, one]]
        if self.flat:
            groups.append(rng.permutation([self.flat, self.names[1]]).tolist())
        for index, members in enumerate(groups):
            static, sd = all(self.static[name] for name in members), float(rng.choice([1e-4, 0.5]))
            seconds = float(rng.choice([10, 120]))
            noise = sd if static else sd * math.sqrt(max(1, seconds / 30))
            for at in range(1 if static else self.count):
                self.terms += [Term([(self.node(name, at), 1), ((index, at), -1)], 0, noise) for name in members]
            yield Agree(*members, sd=sd * self.scale[members[0]], timescale=None if static else f"{seconds} s")

    def evidence(self):
        rng = self.rng
        for name in rng.permutation([*self.names, "ref.r"])[: rng.integers(1, 5)].tolist():
            noisy = [at for at, (*_, sd) in enumerate(self.conditionals.get(name, [])) if sd > 0]
            exact = noisy and rng.random() < 0.35
            if exact:
                sd, positions = 0.0, rng.permutation(noisy)[:2]
            else:
                sd, positions = rng.uniform(0.2, 1), rng.integers(4 * len(self.slices(name)) - 3, size=4) / 4
            values, table = rng.normal(size=len(positions)), {}
            for position, value in zip(positions.tolist(), values, strict=True):
                share = position % 1
                nodes = [((name, math.floor(position)), 1 - share), ((name, math.ceil(position)), share)]
                self.terms.append(Term(nodes, -value, sd, evidence=True))
                table.setdefault(1 + position / 2, []).append(value * self.scale[name])
            self.jacobian += len(values) * math.log(self.scale[name])
            yield Evidence(name, values=table[1.0] if self.static[name] else table, sd=sd * self.scale[name])

    def dense(self):
        """The nodes with their means and covariance in molar, and the log evidence in the declared units."""
        with mpmath.workdps(220):
            nodes, mean, covariance, total = _solve(self.terms)
            agreements = _solve([term for term in self.terms if not term.evidence])[-1]
            return nodes, mean.astype(float), covariance.astype(float), float(total - agreements) - self.jacobian


def _solve(terms):
    """Integrate a product of normal densities by Gauss-Jordan elimination of the precision. An sd of 0 is 1e-40."""
    nodes = list(dict.fromkeys(node for term in terms for node, _ in term.coefficients))
    size = len(nodes)
    matrix = np.full((size + 1, size + 1), mpmath.mpf(0))
    log_integral = size * mpmath.log(2 * mpmath.pi) / 2
    for term in terms:
        sd = mpmath.mpf(term.sd or 1e-40)
        row = [(nodes.index(node), mpmath.mpf(float(weight))) for node, weight in term.coefficients]
        row.append((size, mpmath.mpf(float(term.constant))))
        for i, a in row:
            for j, b in row:
                matrix[i, j] += a * b / sd**2
        log_integral -= mpmath.log(sd * mpmath.sqrt(2 * mpmath.pi))
    for k in range(size):
        pivot, used = matrix[k, k], np.flatnonzero(matrix[k])
        column = matrix[k, used]
        matrix[np.ix_(used, used)] -= np.outer(column, column / pivot)
        matrix[k, used] = matrix[used, k] = column / pivot
        matrix[k, k] = -1 / pivot
        log_integral -= mpmath.log(pivot) / 2
    return nodes, -matrix[:size, size], -matrix[:size, :size], log_integral - matrix[size, size] / 2
