"""The input model: a predicted affinity, as a normal distribution of log10 Kd."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import model_validator

from inputs.affinity import energy
from inputs.affinity.alphafold import Fold, best_model
from inputs.affinity.needs import reading, unpacked
from inputs.affinity.prodigy import Complex, predict
from inputs.affinity.protein import Change
from inputs.affinity.source import Source
from metamodel.errors import InputError, at
from metamodel.formulas import Formula, Name, Number
from metamodel.formulas.units import conversion
from metamodel.input_models import InputModel
from metamodel.networks import Network, Variable
from metamodel.spec import Real, fit_for_name

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from numpy.typing import ArrayLike

    from inputs.affinity.table import Row
    from metamodel.graph.measurements import Measurements


class Affinity(InputModel, Source):
    """A predicted binding affinity: from a structure with PRODIGY, an AlphaFold 3 result, a table, or a dG or Kd.

    >>> round(Affinity("pair", dG="-9.55 kcal/mol", sd_log10=0.8).log10_Kd, 2)
    -7.0
    """

    suffix: ClassVar[str] = ".yaml"

    kind: Literal["affinity"] = "affinity"
    ranking_score: Real | None = None
    """AlphaFold's, for the structure that the prediction was made from."""
    fixed: Real | None = None
    """A value of log10 Kd that takes the place of the distribution, as in an updated model."""
    _log10_Kd: float | None = None
    _complex: Complex | None = None
    _fold: Fold | None = None
    _unread: tuple[str, ...] = ()

    if TYPE_CHECKING:

        def __init__(self, name: str, **fields: Any) -> None: ...

    @model_validator(mode="after")
    def _predict(self) -> Self:
        if self._log10_Kd is not None:
            return self
        if self.table:
            first, *others = (rows := self.rows()).values()
            if others:
                raise InputError(f"the table has {len(rows)} predictions. Choose one, as in row: {next(iter(rows))}.")
            self._take(first)
        elif path := self.structure or self.alphafold:
            self._log10_Kd = self._score(path) / energy.per_decade(self.temperature)
        elif self.Kd is not None:
            with at("Kd"):
                self._log10_Kd = energy.check_binding(energy.log10_of(_amount(self.Kd, "M", "101 nM")))
        else:
            with at("dG"):
                dG = _amount(self.dG, "kcal/mol", "-9.5 kcal/mol")
                self._log10_Kd = energy.check_binding(dG / energy.per_decade(self.temperature))
        return self

    def _take(self, row: Row) -> None:
        self._log10_Kd, self._unread = row.log10_Kd, row.unread
        stated = {key: getattr(row, key) for key in ("temperature", "sd_log10", "ranking_score")}
        vars(self).update({key: value for key, value in stated.items() if value is not None})

    def _score(self, path: Path) -> float:
        try:
            with reading(path):
                self._fold, content = best_model(path, self.job) if self.alphafold else (None, unpacked(path))
                self._complex = predict(content, self.chains, self.model, self.other_chains == "remove", self.residues)
        except InputError as error:
            raise InputError(error.message, error.place or ("alphafold" if self.alphafold else "structure",)) from None
        if self._fold:
            vars(self)["ranking_score"] = self._fold.ranking_score
        return fmean(interface.dG_kcal_mol for interface in self._complex.interfaces)

    @property
    def log10_Kd(self) -> float:
        """The mean of log10 of Kd in M."""
        assert self._log10_Kd is not None
        return self._log10_Kd if self.fixed is None else self.fixed

    @property
    def Kd_M(self) -> float:
        """The median of Kd."""
        return float(10**self.log10_Kd)

    @property
    def dG_kcal_mol(self) -> float:
        """The mean of the binding free energy."""
        return self.log10_Kd * energy.per_decade(self.temperature)

    @property
    def complex(self) -> Complex | None:
        """The chains and the contacts, if the prediction is from a structure."""
        return self._complex

    @property
    def fold(self) -> Fold | None:
        """The model that was chosen from an AlphaFold result."""
        return self._fold

    @property
    def unread(self) -> tuple[str, ...]:
        """The columns of a table that were not used."""
        return self._unread

    @property
    def left_out(self) -> pd.DataFrame:
        """All in the structure that was left out, or read as something else."""
        import pandas as pd

        return pd.DataFrame(list(self._complex.changes) if self._complex else [], columns=Change._fields)

    def measurements(
        self,
        observable: object,
        *,
        unit: str = "nM",
        name: str | None = None,
        power: float | Literal["ranking_score"] = 1,
    ) -> Measurements:
        """A data set for calibration. The `observable` is a model's formula for Kd in `unit`, such as ``koff/kon``.

        A `power` below 1 discounts the prediction. It may be the ranking score, of which more than 1 counts as 1.
        """
        from metamodel.graph.measurements import Measurements

        if isinstance(power, str) and power == "ranking_score":
            if self.ranking_score is None:
                raise InputError(f"{self.name} has no ranking score. Give it one, or give a number.", ("power",))
            power = min(1.0, self.ranking_score)
        with at("unit"):
            value = self.Kd_M * conversion("M", unit)
        fields = {"value": value, "unit": unit, "sd": self.sd_log10, "transform": "log10", "power": power}
        return Measurements(name or self.name, observable, **fields)

    def __getitem__(self, name: str) -> Name:
        """``log10_Kd`` or ``dG``, for use in couplers, references and evidence."""
        return self.surrogate()[name]

    @property
    def free(self) -> tuple[str, ...]:
        return ("log10_Kd",)

    def surrogate(self) -> Network:
        at_temperature = f"at {self.temperature:g} °C"
        log10_Kd = Variable(
            mean=self.log10_Kd,
            sd=self.sd_log10 if self.fixed is None else 0,
            static=True,
            role="parameter",
            calibrated=self.fixed is None,
            doc=f"log10 of Kd in M, {at_temperature}",
        )
        mean = f"{energy.per_decade(self.temperature)!r}*log10_Kd"
        dG = Variable(mean=mean, sd=0, static=True, unit="kcal/mol", doc=f"binding free energy, {at_temperature}")
        return Network(self.name, doc=self.doc, variables={"log10_Kd": log10_Kd, "dG": dG})

    def updated(self, values: Mapping[str, float | str]) -> Self:
        mean = self.surrogate().updated(values).variables["log10_Kd"].mean
        assert isinstance(mean, Number)
        return self._copy(fixed=mean.value) if values else self

    def simulate(
        self,
        parameters: Mapping[str, ArrayLike] | None = None,
        *,
        inputs: Mapping[str, Any] | None = None,
        runs: int | None = None,
        seed: int = 0,
    ) -> xr.Dataset:
        """`log10_Kd`, `dG` and `Kd` in each run. Unless it is given or fixed, `log10_Kd` is drawn."""
        draws = self.surrogate().simulate(parameters, inputs=inputs, runs=runs, seed=seed)
        return draws.assign(Kd=(10 ** draws["log10_Kd"]).drop_attrs().assign_attrs(units="M"))

    def write(self, path: str | Path) -> None:
        from metamodel.graph import Metamodel

        Metamodel.model_construct(name=self.name, models={self.name: self}).write(path)

    def __repr__(self) -> str:
        spread = f"sd {self.sd_log10:g} decades" if self.fixed is None else "fixed"
        centre = f"Kd {self.Kd_M:.2g} M ({spread}), dG {self.dG_kcal_mol:.1f} kcal/mol at {self.temperature:g} °C"
        names = dict.fromkeys(change.what for change in self._complex.changes) if self._complex else {}
        return f"<Affinity {self.name}: {centre}{'. See left_out for: ' if names else ''}{', '.join(names)}>"

    __str__ = __repr__


def _amount(given: Formula | None, unit: str, example: str) -> float:
    if not (isinstance(given, Number) and given.unit):
        raise InputError(f"expected a number with its unit, as in '{example}', but got {given}.")
    return given.value * conversion(given.unit, unit)


def read_affinities(table: str | Path, **options: Any) -> dict[str, Affinity]:
    """A model for each row of a table, by the row's name. The `options` are those of `Affinity`."""
    source, models = Source(table=table, **options), {}
    given = {key: getattr(source, key) for key in source.model_fields_set}
    for name, row in source.rows().items():
        label = fit_for_name(name)[:200].strip()
        fields: dict[str, Any] = given | {"name": label, "row": name}
        models[name] = Affinity.model_construct(**fields)
        models[name]._take(row)
    return models
