"""Comparing alternative metamodels of the same data: other couplers, other surrogates or other models."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from metamodel.choosing.comparison import ModelComparison
from metamodel.choosing.held_out import HeldOut, held_out
from metamodel.choosing.points import in_folds, matched, points
from metamodel.diagnostics import DiagnosticWarning
from metamodel.errors import InputError, at
from metamodel.graph import Metamodel
from metamodel.inference import Posterior


@dataclass(frozen=True, eq=False, repr=False)
class MetamodelComparison(ModelComparison):
    """Its table also has each `log_evidence`, and the `probability` that follows from equal odds."""

    posteriors: Mapping[str, Posterior]

    @cached_property
    def _table(self) -> pd.DataFrame:
        table = super()._table
        evidence = pd.Series([self.posteriors[name].log_evidence for name in table.model])
        known = evidence.dropna()
        probability = pd.Series(softmax(known), known.index) if len(known) > 1 else np.nan
        table.insert(len(table.columns) - 1, "log_evidence", evidence)
        table.insert(len(table.columns) - 1, "probability", probability)
        return table

    def _finding(self) -> str:
        from metamodel.report.wording import listed

        table, found = self._table, [super()._finding()]
        if table.probability.notna().any():
            best = table.loc[table.probability.idxmax()]
            chance = "over 99.9%" if best.probability > 0.999 else f"{best.probability:.1%}"
            found.append(f"By the evidence, {best.model} is the likeliest, with a probability of {chance}.")
        if len(unknown := table.model[table.log_evidence.isna()]):
            found.append(f"There is no log evidence for {listed(unknown)}.")
        return " ".join(found)


def compare_metamodels(alternatives: Mapping[str, Metamodel | Posterior], **options: Any) -> MetamodelComparison:
    """Compare metamodels, or their posteriors, by the log evidence and by how well they predict data that are left out.

    The `options` are `leave_out` (``"point"``, ``"block"`` or ``"dataset"``), `blocks`, `refits` and `seed`.
    """
    if not isinstance(alternatives, Mapping) or len(named := {str(key): one for key, one in alternatives.items()}) < 2:
        raise InputError("expected two or more metamodels by name, as in {'loose': one, 'tight': other}.")
    chosen, stated = HeldOut(**options), {}
    for name, one in named.items():
        with at(name):
            if not isinstance(one, Metamodel | Posterior):
                raise InputError(f"expected a Metamodel or its Posterior, but got {one!r:.40}.")
            stated[name] = points(one.metamodel if isinstance(one, Posterior) else one, one.graph)
            if not stated[name]:
                raise InputError("it has no evidence, so there is nothing to predict. Observe some data.")
            matched(stated[name], stated[first := next(iter(named))], first)
    posteriors, results = {}, {}
    for name, one in named.items():
        with at(name):
            posteriors[name] = posterior = one if isinstance(one, Posterior) else one.infer(seed=chosen.seed)
            own = matched(points(posterior.metamodel, posterior.fitted.graph), stated[first], first)
            results[name] = held_out(posterior, in_folds(own, chosen.leave_out, chosen.blocks), chosen, name)
    comparison = MetamodelComparison(results, posteriors)
    if comparison.failure:
        warnings.warn(comparison.failure, DiagnosticWarning, stacklevel=2)
    return comparison
