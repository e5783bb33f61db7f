"""One metamodel of six running models of insulin secretion, from the receptor to the whole body."""

import re
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, model_validator

from inputs.affinity import Affinity
from inputs.beta_cell import Subject, coupled
from inputs.plasma import read_glucose, read_insulin
from metamodel import InputError, Metamodel, Posterior, Study
from metamodel.extending import File, Real, at
from metamodel.report import Section

ASSAYS = {"postprandial.G": "5 %", "postprandial.I": "15 %", "signaling.Ca": "20 %", "vesicle.S": "30 %"}
"""What could be measured, and how well."""

type Positive = Annotated[Real, Field(gt=0)]
type Share = Annotated[Real, Field(gt=0, lt=1)]
# On a command line, a space between the number and its unit would need quotes.
type Amount = Annotated[str, BeforeValidator(lambda kd: re.sub(r"(?<=\d)(?=[^\W\d_]+$)", " ", str(kd).strip()))]


class BetaCell(Study):
    """Insulin secretion after a meal: six running models, from the GLP-1 receptor to the whole body."""

    subject: Subject = "healthy"
    meal: Annotated[Real, Field(ge=0, le=150)] = 78
    """Grams of glucose. With 0 the subject fasts."""
    glp1: Annotated[Real, Field(ge=12.5, le=1e5)] | None = None
    """A steady level in pM. By default it follows the meal."""
    kd: Amount | None = None
    """An agonist's measured Kd, as in ``0.1 nM``."""
    structure: File | None = None
    """Or else its complex with the receptor."""
    chains: str | None = None
    dose: Positive = 100
    """The agonist's level in pM."""
    glucose: File | None = None
    insulin: File | None = None
    """Tables of measurements in plasma, by time after the meal."""
    glucose_sd: Share = 0.05
    insulin_sd: Share = 0.15
    """Their relative errors."""

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.kd and self.structure:
            raise InputError("an agonist is given by its kd or by its structure, not both. Leave one out.")
        if self.chains and not self.structure:
            raise InputError("these are the chains of an agonist's complex. Give its structure too.", ("chains",))
        if "dose" in self.model_fields_set and not (self.kd or self.structure):
            raise InputError("this is the level of an agonist. Give its kd or its structure too.", ("dose",))
        for name in ("glucose", "insulin"):
            if f"{name}_sd" in self.model_fields_set and not getattr(self, name):
                raise InputError(
                    f"this is the error of measurements. Give their table too, as {name}.", (f"{name}_sd",)
                )
        return self

    def _agonist(self) -> Affinity | None:
        if self.structure:
            return Affinity("agonist", structure=self.structure, chains=self.chains)
        try:
            return Affinity("agonist", Kd=self.kd, sd_log10=0.3) if self.kd else None
        except InputError as error:
            raise InputError(error.message, ("kd",)) from None

    def metamodel(self) -> Metamodel:
        measured = []
        if self.glucose:
            with at("glucose"):
                measured.append(("postprandial.G", "glucose", read_glucose(self.glucose), self.glucose_sd))
        if self.insulin:
            with at("insulin"):
                measured.append(("postprandial.I", "insulin", read_insulin(self.insulin), self.insulin_sd))
        last = max([240, *(data.times.max() for _, _, data, _ in measured if data.times is not None)])
        joint = coupled(
            self.subject, meal=self.meal, glp1=self.glp1, agonist=self._agonist(), dose=self.dose, minutes=last
        )
        for variable, name, data, sd in measured:
            noise = {"sd": sd, "noise": "log-normal"} if data.sd is None else {}
            joint = joint.observe(variable, data, name=f"measured {name}", **noise)
        return joint

    def sections(self, posterior: Posterior) -> list[Section]:
        return [posterior.measure_next(ASSAYS).section()]
