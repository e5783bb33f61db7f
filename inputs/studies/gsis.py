"""The study of Raveh et al., PNAS 118:e2104559118 (2021), with its Figs. 3 and 4."""

from __future__ import annotations

from functools import cache
from typing import Literal, Self

from pydantic import Field, model_validator

from inputs.gsis import coupled, meal
from metamodel import InputError, Metamodel, Study
from metamodel.spec import Real, Whole

MINUTES, BASAL_GLP1 = 420, 12.5


@cache
def _fed() -> Metamodel:
    return coupled(MINUTES).observe("ref.DGd", meal(range(MINUTES)), sd=1e-4, name="the meal")


class Gsis(Study):
    """Glucose-stimulated insulin secretion after a meal: the six models of Raveh et al. (2021).

    `glp1` is the plasma level of GLP-1 in pM. `agonist` is a rank in the virtual screen, and takes its place.
    """

    subject: Literal["healthy", "diabetic"] = "healthy"
    glp1: Real = Field(default=BASAL_GLP1, ge=0)
    agonist: Whole | None = Field(default=None, ge=0, le=4)

    @model_validator(mode="after")
    def _one_stimulus(self) -> Self:
        if self.agonist is not None and self.glp1 != BASAL_GLP1:
            raise InputError("a scenario has a level of GLP-1 or an agonist, not both. Set only glp1 or agonist.")
        return self

    def metamodel(self) -> Metamodel:
        subject = _fed().given({"postprandial.T2D": self.subject == "diabetic"})
        if self.agonist is None:
            return subject.observe("ref.GLP1", self.glp1, sd=0.01, name="the level of GLP-1")
        return subject.observe("ref.A", self.agonist, sd=0.001, name="the agonist")
