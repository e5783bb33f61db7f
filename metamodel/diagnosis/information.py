"""What each parameter learned from each other model and each data set: its posterior with and without them."""

from collections.abc import Iterable, Mapping

import numpy as np
import pandas as pd

from metamodel.conflicts.verdicts import is_wide
from metamodel.diagnosis.layout import Part, parts_of
from metamodel.diagnosis.variants import Normals, Variants
from metamodel.graph import Factor
from metamodel.graph.factor import REFERENCES
from metamodel.inference import Posterior
from metamodel.inference.marginals import quietly
from metamodel.inference.nonlinear.linearised import normal_score
from metamodel.inference.tables import Slices, parameter_nodes
from metamodel.progress import progress

COLUMNS = ["parameter", "source", "kind", "bits", "shift", "narrowing", "time", "note"]
LEAST_BITS = 1e-9
"""Anything less is rounding error."""
EVERYTHING = Part("all", "all the rest", ())
NOT_EXAMINED = "Not examined, since the metamodel is large. Ask for it by name."
TOO_WIDE = "Not examined, since the metamodel is too wide to solve again for each."
ROUGH = "Rough, since the linear graph misses much of this posterior."
FIGURES = ["bits", "shift", "narrowing"]
SHARES = (np.arange(200) + 0.5) / 200
BENT = 0.2
"""In the shift and the log of the sd together. The draws may differ by less from the linear graph by chance."""


@quietly
def information(posterior: Posterior, sources: str | Iterable[str] | None, time: Slices) -> pd.DataFrame:
    """See `Posterior.information`."""
    if sources is None and is_wide(posterior):
        every = parts_of(posterior.fitted.graph, posterior.fitted.graph.factors)
        rows = [{"source": part.name, "kind": part.kind} for part in every if part.kind in ("model", "data set")]
        return pd.DataFrame(rows, columns=COLUMNS).assign(note=TOO_WIDE)
    variants, stated = Variants(posterior), posterior.graph
    layout, graph = variants.layout, variants.graph
    slices = {name: node - stated[name].start for name, node in parameter_nodes(stated, time).items()}
    nodes = np.array([graph[name].start + graph[name].refinement * at for name, at in slices.items()], np.intp)
    labels = pd.DataFrame({"parameter": list(slices), "time": [stated[name].times[at] for name, at in slices.items()]})
    homes, after = [layout.home(name) for name in slices], Normals(*(own[nodes] for own in variants.base))

    def compared(part: Part, removed: Iterable[Factor]) -> pd.DataFrame:
        without = variants.solved(np.where(layout.mask(removed), np.inf, layout.whole.sds))
        table = labels.assign(source=part.name, kind=part.kind, **_change(Normals(*(a[nodes] for a in without)), after))
        # A scale or an sd that is estimated belongs to its data set, and learns from it.
        others = np.array([home != part or part.kind != "model" for home in homes], bool)
        return table[others & ((table.bits > 0) | (part == EVERYTHING))]

    # What leads to no observation can inform only the parameters that are formulas of other variables.
    read = (
        symbol.name
        for name in slices
        for own in graph.conditionals(name)
        for symbol in own.reads
        if symbol.name != name
    )
    driven = any(name in graph.series for name in read)
    parts = [part for part in layout.factors if part.kind in ("model", "data set")]
    parts, left_out = variants.chosen(
        "model or data set", parts, sources, 2, lambda part: driven or layout.informs(layout.removed_with(part))
    )
    if not slices:
        return pd.DataFrame(columns=COLUMNS)
    total = compared(EVERYTHING, (f for f in graph.factors if not f.target and f.origin.kind != "model"))
    tables = [compared(part, layout.removed_with(part)) for part in progress(parts, "Leaving out each source")]
    table = pd.concat([total, *tables]).assign(note="")
    if not posterior.after.is_normal:
        table = _corrected(table, total, _actual(posterior, slices))
    table = table.assign(total=table.bits[table.kind == EVERYTHING.kind])
    table = table.assign(order=table.index, single=table.kind != EVERYTHING.kind)
    table = table.sort_values(["total", "order", "single", "bits"], ascending=[False, True, True, False])
    if left_out:
        rest = pd.DataFrame([{"source": part.name, "kind": part.kind, "note": NOT_EXAMINED} for part in left_out])
        table = pd.concat([table, rest])
    return table[COLUMNS].reset_index(drop=True)


def _actual(posterior: Posterior, slices: Mapping[str, int]) -> pd.DataFrame:
    """What each learned in all, by the posterior itself. It is NaN where a coupler replaces what it was before."""
    graph, moments = posterior.graph, np.full((2, 2, len(slices)), np.nan)
    driven = graph.downstream(f.target for f in graph.factors if f.target and f.origin.kind == "coupler")
    nodes = np.array([graph[name].start + at for name, at in slices.items()], np.intp)
    quantiles = np.array([own[nodes].quantile(SHARES.tolist()) for own in (posterior.before, posterior.after)])
    for index, name in ((index, name) for index, name in enumerate(slices) if name not in driven):
        own = quantiles[..., index]
        if prior := graph[name].variable.prior:
            own[0] = prior.quantile(SHARES) if graph[name].model == REFERENCES else own[0]
            own = normal_score(prior, own)
        moments[..., index] = np.transpose([own.mean(axis=1), own.std(axis=1)])
    return pd.DataFrame(_change(*(Normals(*own) for own in moments)))


def _corrected(table: pd.DataFrame, total: pd.DataFrame, actual: pd.DataFrame) -> pd.DataFrame:
    """Where the `total` is far from the `actual` one, that takes its place: also for a source that told it all.

    All three are indexed by the parameter's number.
    """
    gap = abs(actual["shift"] - total["shift"]) / np.maximum(1, abs(actual["shift"]))
    bent = gap + abs(np.log((1 - actual.narrowing) / (1 - total.narrowing))) > BENT
    rows = table.index.to_numpy()
    off = bent.to_numpy()[rows]
    whole = np.isclose(table[FIGURES], total[FIGURES].to_numpy()[rows], rtol=1e-3, atol=0).all(axis=1)
    figures = {key: np.where(off & whole, actual[key].to_numpy()[rows], table[key]) for key in FIGURES}
    return table.assign(**figures, note=np.where(off & ~whole, ROUGH, ""))


def _change(without: Normals, after: Normals) -> dict[str, np.ndarray]:
    """The bits are the Kullback-Leibler divergence of the posterior from the one without the source."""
    fixed = without.sd == 0
    shift = np.where(fixed, 0.0, (after.mean - without.mean) / without.sd)
    ratio = np.where(fixed, 1.0, after.sd / without.sd)
    nats = (np.where(np.isinf(without.sd), 0.0, shift**2) + ratio**2 - 1) / 2 - np.log(ratio)
    change = {"bits": nats / np.log(2), "shift": shift, "narrowing": 1 - ratio}
    return {key: np.where(change["bits"] < LEAST_BITS, 0.0, values) for key, values in change.items()}
