"""Predictions as tables, sentences and a figure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from functools import partial
from statistics import NormalDist, stdev
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from inputs.affinity.alphafold import DOUBTFUL_IPTM
from inputs.affinity.chains import written
from inputs.affinity.energy import per_decade
from inputs.affinity.model import Affinity
from metamodel.files.outcome import Results
from metamodel.plots import style
from metamodel.report import Figure, Section, Table
from metamodel.report.wording import counted, listed, number

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PREDICTIONS, INTERFACE, LEFT_OUT = "affinity.csv", "interface.csv", "left_out.csv"
MOST_SENTENCES, MOST_ROWS = 3, 30
Z90, Z50 = NormalDist().inv_cdf(0.95), NormalDist().inv_cdf(0.75)
_UNITS = ((1e-12, "fM"), (1e-9, "pM"), (1e-6, "nM"), (1e-3, "µM"), (1.0, "mM"), (1e3, "M"))


def results_of(name: str, predictions: Mapping[str, Affinity]) -> Results:
    """What the study writes: of one structure, or of the rows of one table."""
    table = pd.DataFrame([_row(key, one) for key, one in predictions.items()]).dropna(axis=1, how="all")
    first = next(iter(predictions.values()))
    summary = [_sentence(row) for row in table.head(MOST_SENTENCES).itertuples()]
    if len(table) > MOST_SENTENCES:
        summary.append(f"All {len(table):,} predictions are in {PREDICTIONS}.")
    if first.unread:
        summary.append(f"Columns that were not used: {listed(first.unread, 8)}.")
    shown = table.head(MOST_ROWS)
    caption = "The median Kd, with the ranges that hold 50% and 90% of the probability"
    caption += f", for the first {MOST_ROWS} rows." if len(table) > MOST_ROWS else "."
    figure = Figure("affinity", caption, partial(_plot, shown), shown, (4.6, 0.4 + 0.24 * len(shown)))
    text = (
        "A prediction is a distribution: log10 Kd is normal, and its sd is the predictor's error. Unless another is "
        "given, that is PRODIGY's error on its own benchmark, 1.4 decades. Kd = exp(dG / RT)."
    )
    tables, sections = {PREDICTIONS: table}, [Section("Affinity", text, [figure], [Table("predictions", "", table)])]
    if not first.complex:
        return Results(name, summary, tables, sections, record={"engine": "given"})

    tables |= {INTERFACE: pd.DataFrame(list(first.complex.interfaces)), LEFT_OUT: first.left_out}
    text = "Pairs of residues in contact, by class, and the percentages of apolar and charged exposed residues."
    headed = tables[INTERFACE].rename(
        columns=lambda heading: heading.replace("_kcal_mol", " (kcal/mol)").replace("_", " ")
    )
    sections.append(Section("Interface", text, tables=[Table("interface", "", headed)]))
    if first.complex.changes:
        sections.append(Section("Left out or renamed", tables=[Table("left-out", "", tables[LEFT_OUT])]))
    record: dict[str, Any] = {"engine": "PRODIGY", "left_out": [one._asdict() for one in first.complex.changes]}
    record |= {"alphafold": asdict(first.fold)} if first.fold else {}
    libraries = ["prodigy-prot", "freesasa", "gemmi"]
    return Results(name, [*summary, *_notes(first)], tables, sections, record=record, libraries=libraries)


def _row(name: str, one: Affinity) -> dict[str, Any]:
    return {
        "name": name,
        "dG_kcal_mol": one.dG_kcal_mol,
        "Kd_M": one.Kd_M,
        "sd_log10": one.sd_log10,
        "Kd_q05_M": 10 ** (one.log10_Kd - Z90 * one.sd_log10),
        "Kd_q95_M": 10 ** (one.log10_Kd + Z90 * one.sd_log10),
        "temperature_C": one.temperature,
        "chains": written(one.complex.sides) if one.complex else None,
        "ranking_score": one.ranking_score,
    }


def _molar(value: float) -> str:
    limit, unit = next((entry for entry in _UNITS if value < entry[0]), _UNITS[-1])
    return f"{number(float(f'{1000 * value / limit:.2g}'))} {unit}"


def _sentence(row: Any) -> str:
    spread = f"sd {row.sd_log10:.2g} decades; 90% between {_molar(row.Kd_q05_M)} and {_molar(row.Kd_q95_M)}"
    dG = f"{row.dG_kcal_mol:.1f} ± {row.sd_log10 * per_decade(row.temperature_C):.1f} kcal/mol"
    return f"{row.name}: Kd is about {_molar(row.Kd_M)} at {row.temperature_C:g} °C ({spread}), and dG is {dG}."


def _notes(one: Affinity) -> Iterator[str]:
    found, fold = one.complex, one.fold
    assert found is not None
    naming = f", named by {found.naming}" if found.naming else ""
    yield f"PRODIGY scored chain {' against '.join('+'.join(side) for side in found.sides)}{naming}."
    if fold:
        yield f"The best of {counted(fold.candidates, 'model')} is {fold.model}: ranking score {fold.ranking_score:g}."
        if fold.iptm is not None and fold.iptm < DOUBTFUL_IPTM:
            yield f"Its ipTM is {fold.iptm:g}. Below {DOUBTFUL_IPTM}, AlphaFold may well have misplaced the chains."
    if len(found.interfaces) > 1:
        spread = stdev(interface.dG_kcal_mol for interface in found.interfaces)
        yield f"dG is the mean of {len(found.interfaces):,} models, whose sd is {spread:.2g} kcal/mol."
    if found.bystanders:
        yield (
            f"The other protein chains ({listed(found.bystanders, 8)}) count towards the surface, as in PRODIGY. "
            "To score the two sides alone, set other_chains=remove."
        )
    kinds = dict.fromkeys((change.treatment, change.what) for change in found.changes)
    phrases: dict[str, list[str]] = {}
    for treatment, what in kinds:
        own = [change for change in found.changes if (change.treatment, change.what) == (treatment, what)]
        names = listed(dict.fromkeys(change.name or change.chain for change in own))
        count = f"{sum(change.count for change in own):,}"
        detail = count if what in ("hydrogen", "water") else f"{count}; {names}"
        phrases.setdefault(treatment, []).append(f"{what} ({detail})")
    for treatment, entries in phrases.items():
        yield f"{treatment[0].upper()}{treatment[1:]}: {', '.join(entries)}."


def _plot(table: pd.DataFrame, ax: Axes) -> None:
    style.prepared(ax)
    rows = np.arange(len(table))
    for z, width in ((Z90, 1.2), (Z50, 4.5)):
        factor = 10 ** (z * table.sd_log10)
        ax.hlines(rows, table.Kd_M / factor, table.Kd_M * factor, color=style.BLUE, linewidth=width)
    ax.plot(table.Kd_M, rows, "o", color="white", markeredgecolor=style.INK, markersize=6)
    ax.set_xscale("log")
    ax.grid(axis="x", color="#e6e6e6")
    ax.set_axisbelow(True)
    style.name_rows(ax, list(table.name))
    degrees = set(table.temperature_C)
    style.label(ax, "Kd (M)" + (f" at {degrees.pop():g} °C" if len(degrees) == 1 else ""))
