"""How far the results depend on each coupler's width: the linear graph, solved again with that width changed."""

from collections.abc import Iterable, Sequence
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from metamodel.conflicts.bench import cheap_shifts
from metamodel.conflicts.groups import Group
from metamodel.conflicts.verdicts import is_wide, tests_of
from metamodel.diagnosis.information import NOT_EXAMINED, TOO_WIDE
from metamodel.diagnosis.layout import Layout, Part, parts_of
from metamodel.diagnosis.retests import Retests
from metamodel.diagnosis.variants import WORK, Normals, Variants
from metamodel.errors import InputError
from metamodel.formulas import Name
from metamodel.graph import Factor, Series
from metamodel.inference import Posterior
from metamodel.inference.marginals import quietly
from metamodel.progress import progress
from metamodel.report.wording import counted

COLUMNS = ["coupler", "factor", "quantity", "kind", "shift", "sd_ratio", "change", "time", "verdict", "p_alone", "note"]
LEAST_CHANGE = 1e-3
FEWEST_TESTS = 2


@quietly
def sensitivity(
    posterior: Posterior,
    variables: str | Name | Iterable[str | Name],
    factors: Iterable[float],
    couplers: str | Iterable[str] | None,
    level: float,
) -> pd.DataFrame:
    """See `Posterior.sensitivity`."""
    scales, tests = _checked(factors), tests_of(posterior, level)
    if couplers is None and is_wide(posterior):
        every = [part.name for part in parts_of(tests.graph, tests.graph.factors) if part.kind == "coupler"]
        return pd.DataFrame({"coupler": every}).reindex(columns=COLUMNS).assign(note=TOO_WIDE)
    variants = Variants(posterior)
    layout, graph = variants.layout, variants.graph
    named = [posterior.graph[own].name for own in ([variables] if isinstance(variables, str | Name) else variables)]
    shown = [s for s in graph.shown if s.variable.role == "parameter" or s.name in named]
    widths = {part: own for part in layout.factors if (own := _with_width(posterior, layout, part))}

    def matters(part: Part) -> bool:
        below = graph.downstream(factor.target for factor in widths[part] if factor.target)
        read = (symbol.name for check in graph.checks for symbol in check.reads)
        checked = [*read, *(check.origin.variables[0] for check in graph.checks)]
        return layout.informs(widths[part]) or not below.isdisjoint([*checked, *(series.name for series in shown)])

    # The couplers that the tests strain most come first, in case there is no time for all.
    order = list(dict.fromkeys(layout.parts[group.origin.place[:2]] for group in tests.ranked))
    parts = list(dict.fromkeys([*(part for part in order if part in widths), *widths]))
    each = (2 + FEWEST_TESTS) * len(scales)
    parts, left_out = variants.chosen("coupler with a width", parts, couplers, each, matters)
    allowance = np.inf if couplers else WORK / (variants.cost * len(scales) * max(1, len(parts))) - 2
    retests, rows = Retests(tests, layout), list[dict[str, Any]]()
    doubtful = {scale: retests.doubtful(scale) for scale in scales}
    for part, scale in progress(list(product(parts, scales)), "Changing each coupler's width"):
        sds = np.where(layout.mask(widths[part]), scale, 1.0) * layout.whole.sds
        changed = variants.solved(sds, retests.factorised(part, sds))
        retested = _affordable(doubtful[scale], part, allowance, max(10, cheap_shifts(layout.whole)))
        found = [row for series in shown if (row := _moved(series, variants.base, changed))]
        for group, verdict, p in retests.changed(part, sds, retested):
            found.append({"quantity": group.origin.label, "kind": "verdict", "verdict": verdict, "p_alone": p})
        notes = ["Nothing changes."] * (not found)
        if skipped := len(doubtful[scale]) - len(retested):
            notes.append(f"Not run again: {counted(skipped, 'test')}, far from another verdict.")
        rows += [{"coupler": part.name, "factor": scale, "note": " ".join(notes)} | row for row in found or [{}]]
    rows += [{"coupler": part.name, "note": NOT_EXAMINED} for part in left_out]
    table = pd.DataFrame(rows, columns=COLUMNS).astype(
        dict.fromkeys(["factor", "shift", "sd_ratio", "change", "p_alone"], float)
    )
    size = np.where(table.kind == "verdict", np.inf, table.change)
    return table.iloc[np.argsort(-size, kind="stable")].reset_index(drop=True)


def _checked(factors: Iterable[float]) -> list[float]:
    scales = list(factors) if isinstance(factors, Iterable) else [factors]
    if not scales or not all(isinstance(scale, Real) and 0 < scale < np.inf for scale in scales):
        raise InputError(f"factors multiply a width, so give numbers above 0, such as (0.5, 2), not {factors!r:.60}.")
    return list(dict.fromkeys(map(float, scales)))


def _with_width(posterior: Posterior, layout: Layout, part: Part) -> list[Factor]:
    """The noisy factors of a coupler, or of a reference that follows other variables."""
    factors = layout.factors[part]
    if part.kind == "coupler":
        # A drive with no sd keeps its target's own noise, and a pool only restates priors.
        coupler = posterior.metamodel.couplers[int(part.place[1])]
        if layout.is_pool(part) or getattr(coupler, "sd", 0) is None:
            return []
        factors = [factor for factor in factors if factor not in layout.estimated(part)]
    elif part.kind != "reference" or all(layout.touched(factor) == [part] for factor in factors):
        return []
    return [factor for factor in factors if layout.whole.noise[layout.bands[factor]].any()]


def _moved(series: Series, base: Normals, changed: Normals) -> dict[str, Any]:
    """In the slice where it changes most. It is empty if that is by next to nothing."""
    nodes = slice(series.start, series.nodes.stop, series.refinement)
    known = base.sd[nodes] > 1e-12 * abs(base.mean[nodes])
    shift = np.where(known, (changed.mean[nodes] - base.mean[nodes]) / base.sd[nodes], 0.0)
    ratio = np.where(known, changed.sd[nodes] / base.sd[nodes], 1.0)
    sizes = np.nan_to_num(abs(shift) + abs(ratio - 1))  # how far an end of the interval of one sd moves
    if sizes[worst := sizes.argmax()] < LEAST_CHANGE:
        return {}
    kind, time = "parameter" if series.variable.role == "parameter" else "variable", series.times[:: series.refinement]
    columns = {"shift": shift, "sd_ratio": ratio, "change": sizes, "time": time}
    return {"quantity": series.name, "kind": kind} | {key: values[worst] for key, values in columns.items()}


def _affordable(groups: Sequence[Group], part: Part, allowance: float, cheap: int) -> list[Group]:
    """The first that fit in so many factorisations, and the part's own. So many `cheap` rows cost as much as one."""
    costs = np.cumsum([min(1, sum(len(f.positions) for f in group.factors) / cheap) for group in groups])
    within = costs <= max(allowance, FEWEST_TESTS)
    return [group for group, fits in zip(groups, within, strict=True) if fits or group.origin.place[:2] == part.place]
