"""The result of cross-validation, whether of a population or of a metamodel."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from metamodel.diagnostics import Diagnostic, failure_of, marked


@dataclass(frozen=True, eq=False, repr=False)
class Loo:
    """How well a model predicts each part of its `data` that is left out, such as a point or a cell, from the rest."""

    leave_out: str
    data: pd.DataFrame
    draws: int
    good_k: float
    diagnostics: list[Diagnostic]
    _table: pd.DataFrame

    @cached_property
    def failure(self) -> str:
        """A sentence that names the diagnostics that failed. Empty if none did."""
        return failure_of(self.diagnostics)

    @property
    def elpd(self) -> float:
        """The expected log predictive density, summed over all that was left out."""
        return float(self._table.elpd_loo.sum(skipna=False))

    @property
    def se(self) -> float:
        """The standard error of `elpd`, from the scatter of its terms."""
        return float(np.sqrt(len(self._table)) * self._table.elpd_loo.std(ddof=0, skipna=False))

    @property
    def p_loo(self) -> float:
        """The effective number of parameters. Those of a cell that is left out do not count. NaN for a metamodel."""
        return float(self._table.p_loo.sum(skipna=False)) if "p_loo" in self._table else np.nan

    def pointwise(self) -> pd.DataFrame:
        """A row for each part, with its term of `elpd`, its Pareto k, and the `method` that gave it."""
        return marked(self._table.copy(), self.failure)

    def to_arviz(self) -> Any:
        """ArviZ's ``ELPDData``, whose `warning` is set if this result failed. What was refitted has a k of 0."""
        import xarray as xr
        from arviz_stats.utils import ELPDDataLOO

        def along(name: str, missing: float = np.nan) -> xr.DataArray:
            return xr.DataArray(self._table[name].fillna(missing).to_numpy(), dims=self.leave_out, name=name)

        return ELPDDataLOO(
            elpd=self.elpd,
            se=self.se,
            p=self.p_loo,
            n_samples=self.draws,
            n_data_points=len(self._table),
            scale="log",
            warning=bool(self.failure),
            good_k=self.good_k,
            elpd_i=along("elpd_loo"),
            pareto_k=along("pareto_k", 0.0),
            p_loo_i=along("p_loo") if "p_loo" in self._table else None,
            influence_pareto_k=along("first_k"),
        )

    def __repr__(self) -> str:
        methods = ", ".join(f"{count:,} by {name}" for name, count in self._table.method.value_counts().items())
        numbers = f"elpd_loo {self.elpd:.1f} ± {self.se:.1f}" + f", p_loo {self.p_loo:.1f}" * ("p_loo" in self._table)
        return f"Leaving out one {self.leave_out} at a time: {numbers} ({methods}). {self.failure}".strip()
