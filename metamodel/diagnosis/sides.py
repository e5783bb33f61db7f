"""The two sides of a conflict: what each says of one quantity when it does not hear the other."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.sparse import csr_array, vstack
from scipy.special import ndtr, ndtri

from metamodel.conflicts.groups import Group
from metamodel.diagnosis.layout import Layout, Part
from metamodel.diagnosis.readings import Claim, Reading, Readings
from metamodel.diagnosis.search import Cause
from metamodel.diagnosis.trials import Trials, score
from metamodel.formulas import evaluate
from metamodel.graph import Factor, Graph
from metamodel.inference.exact import Factorisation
from metamodel.inference.marginals import Floats
from metamodel.report.wording import listed

INTERVAL = ndtri(np.array([0.5, 0.05, 0.95]))
SAY = 0.1
"""The share of a side's variance that earns a model or data set a mention."""
MOST_CUTS, DRAWS = 200, 100


@dataclass(frozen=True)
class Side:
    """What some models and data sets say at the worst time: a median, and a 90% interval."""

    sources: tuple[Part, ...]
    value: float
    low: float
    high: float

    @property
    def who(self) -> str:
        """The sources, as a phrase."""
        return listed(map(str, self.sources), 4) if self.sources else "the rest"


@dataclass(frozen=True, eq=False)
class Meeting:
    """A quantity on which two sides differ: most at one `time`, and clearly from the `first` to the `last`.

    The `course` has what both say at each time, and their `gap` in sds. A static quantity has none, and no times.
    """

    variable: str
    unit: str
    sides: tuple[Side, Side]
    time: float = np.nan
    first: float = np.nan
    last: float = np.nan
    time_unit: str = ""
    course: pd.DataFrame | None = None


def meeting(trials: Trials, original: Graph, cause: Cause) -> Meeting | None:
    """At the plainest sign of the conflict. There may be no quantity that both sides speak about."""
    layout = trials.layout
    for group in sorted(cause.signs, key=_plainness):
        factors = [factor for factor in group.factors if not factor.target] or list(group.factors)
        if factors[0].check and layout.is_pool(layout.owner(factors[0])):
            return _pooled(layout, original, factors[0])
        if group.origin.kind == "model" and not factors[0].target:  # a calibration's rows are no quantities
            continue
        rest, offsets = trials.corrected(cause.others, factors)
        readings = list(map(Readings(layout, original, offsets).of, factors))
        if len(rows := _rows(layout, rest, offsets, factors, readings)):
            return _at_worst(layout, rest, rows, factors, readings)
    return None


def _plainness(group: Group) -> int:
    """Data come first, then agreements, since they have times and both sides can be read from them."""
    if group.kind == "coupler":
        return 3 if all(factor.target for factor in group.factors) else 1
    return 0 if group.kind == "evidence" else 2


def _rows(
    layout: Layout, rest: Factorisation, offsets: Floats, factors: Sequence[Factor], readings: Sequence[Reading]
) -> pd.DataFrame:
    """Both claims in each row where both have a value, and their gap in sds."""
    mean, undetermined, table = rest.solve(offsets)[0], layout.undetermined(rest), {}
    both = {"one": [reading.one for reading in readings], "other": [reading.other for reading in readings]}
    matrices = {key: vstack([claim.matrix for claim in claims], "csr") for key, claims in both.items()}
    noises = {key: np.concatenate([claim.noise for claim in claims]) for key, claims in both.items()}
    for key, matrix in matrices.items():
        values = matrix @ mean + np.concatenate([claim.constant for claim in both[key]])
        table[key] = np.where(abs(matrix) @ undetermined > 0, np.nan, values)
    *sds, apart = _sds(rest, vstack([*matrices.values(), matrices["one"] - matrices["other"]], "csr")).reshape(3, -1)
    table |= {f"{key}_sd": np.hypot(sd, noises[key]) for key, sd in zip(both, sds, strict=True)}
    labels = [
        pd.DataFrame(
            {"row": range(len(factor.times)), "time": factor.times, "reading": index, "variable": own.variable}
        )
        for index, (factor, own) in enumerate(zip(factors, readings, strict=True))
    ]
    rows = pd.concat(labels, ignore_index=True).assign(**table)
    rounding = 1e-9 * (abs(rows.one) + abs(rows.other)).max()
    rows["gap"] = (rows.one - rows.other) / np.sqrt(apart**2 + noises["one"] ** 2 + noises["other"] ** 2 + rounding**2)
    return rows[np.isfinite(rows.gap)]


def _sds(rest: Factorisation, matrix: csr_array) -> Floats:
    """Of each row of the matrix times the nodes: exact for one node, and from seeded draws for several."""
    matrix.eliminate_zeros()
    if not (several := np.diff(matrix.indptr) > 1).any():
        return np.asarray(abs(matrix) @ rest.sd)
    rng, centre = np.random.default_rng(0), np.zeros(len(rest.noise))
    squares = sum((matrix @ rest.draw(centre, rng)) ** 2 for _ in range(DRAWS))
    return np.asarray(np.where(several, np.sqrt(squares / DRAWS), abs(matrix) @ rest.sd))


def _at_worst(
    layout: Layout, rest: Factorisation, rows: pd.DataFrame, factors: Sequence[Factor], readings: Sequence[Reading]
) -> Meeting:
    rows = rows[rows.variable == rows.variable[rows.gap.abs().idxmax()]].sort_values("time", kind="stable")
    within = rows.iloc[_span(rows.gap.to_numpy())]
    worst = rows.loc[within.gap.abs().idxmax()]
    reading, clock, course = readings[worst.reading], factors[worst.reading].clock, {"time": rows.time.to_numpy()}

    def side(key: str, prefix: str, claim: Claim, opposed: Sequence[Part]) -> Side:
        line = claim.matrix[[worst.row]]
        terms = (value * rest.weights(int(node)) for node, value in zip(line.indices, line.data, strict=True))
        weights = sum(terms, np.zeros(layout.count))
        sd = float(np.hypot(np.linalg.norm(weights * rest.noise), claim.noise[worst.row]))
        bands = reading.natural(rows[key].to_numpy() + INTERVAL[:, None] * rows[f"{key}_sd"].to_numpy())
        course.update(zip((f"{prefix}value", f"{prefix}low", f"{prefix}high"), bands, strict=True))
        # A side with no model of its own is named after those that tell the other side's model otherwise.
        behind = _behind(layout, weights, () if claim.sources else opposed)
        sources = [*claim.sources, *(part for part in behind if part not in opposed)]
        return Side(tuple(dict.fromkeys(sources)), *map(float, reading.natural(worst[key] + INTERVAL * sd)))

    one = side("one", "", reading.one, reading.other.sources)
    sides = one, side("other", "other_", reading.other, one.sources)
    if clock is None:
        return Meeting(reading.variable, reading.unit or "", sides)
    times = float(worst.time), float(within.time.min()), float(within.time.max())
    table = pd.DataFrame(course).assign(gap=rows.gap.to_numpy())
    return Meeting(reading.variable, reading.unit or "", sides, *times, clock.unit or "", table)


def _behind(layout: Layout, weights: Floats, besides: Sequence[Part]) -> list[Part]:
    """The models and data sets that an estimate rests on, by their share of its variance."""
    # Exact data add nothing to a variance, and yet decide the estimate.
    squares = (weights * np.where(np.arange(layout.count) < layout.graph.size, layout.whole.noise, layout.scales)) ** 2
    sources = (part for part in layout.factors if part.kind in ("model", "data set") and part not in besides)
    shares = {part: float(squares[layout.rows(layout.factors[part])].sum()) for part in sources}
    least = max(SAY * sum(shares.values()), 1e-12 * squares.sum())
    return sorted((part for part in shares if shares[part] > least), key=lambda part: -shares[part])[:3]


def _span(gaps: Floats) -> slice:
    """The stretch in which the gaps are least likely as chance, in their mean or in their size."""
    cuts = np.unique(np.linspace(0, len(gaps), MOST_CUTS + 1).round().astype(int))
    starts, stops = (cuts[index] for index in np.triu_indices(len(cuts), 1))
    total, squares = (np.append(0.0, np.cumsum(gaps**power)) for power in (1, 2))
    shift = score((total[stops] - total[starts]) ** 2 / (stops - starts), 1)
    best = np.maximum(shift, score(squares[stops] - squares[starts], stops - starts)).argmax()
    return slice(starts[best], stops[best])


def _pooled(layout: Layout, original: Graph, check: Factor) -> Meeting:
    """Two priors of one quantity, in the unit of the member that was compared with the pool's lead."""
    lead, member = original[layout.targets(layout.owner(check))[0]], original[check.origin.variables[0]]

    def side(name: str, scale: float) -> Side:
        own = next(factor for factor in original.own if factor.target == name)
        normal = evaluate(own.mean, layout.constants) + INTERVAL * evaluate(own.sd, layout.constants)
        values = own.prior.quantile(ndtr(INTERVAL)) if own.prior else normal
        return Side((layout.home(name),), *map(float, scale * values))

    sides = side(member.name, 1.0), side(lead.name, layout.matrix[member.start, lead.start])
    return Meeting(member.name, member.variable.unit or "", sides)
