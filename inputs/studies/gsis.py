"""The study of Raveh et al., PNAS 118:e2104559118 (2021), with its Figs. 3 and 4."""

from typing import Literal, Self

from pydantic import Field, model_validator

from inputs.gsis.figures import figures
from inputs.gsis.scenarios import BASAL_GLP1, scenario
from metamodel import InputError, Metamodel, Posterior, Study
from metamodel.report import Section
from metamodel.spec import Real, Whole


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
        return scenario(self.subject, self.glp1, self.agonist)

    def sections(self, posterior: Posterior) -> list[Section]:
        """The paper's figures, which cover every scenario and so do not depend on the settings."""
        return figures()
