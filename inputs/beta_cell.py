"""The six models of insulin secretion, each converted to its surrogate, and the couplers that join them.

The couplers illustrate the method, and claim no new biology. docs/beta-cell.md gives the reason for each.
"""

import math
from typing import Any, Literal

from couplers import Agree, Drive
from inputs import calcium, pancreas, postprandial, signaling, vesicle
from inputs.affinity import Affinity
from metamodel import Clock, InputError, Metamodel, Population, Variable
from surrogates import convert

type Subject = Literal["healthy", "diabetic"]

BASAL, MEAL_PEAK = f"{signaling.BASAL_GLP1}[pM]", "40[pM]"
"""Of GLP-1 in plasma."""
MOST_ACTIVITY = 6
"""Of the receptor, relative to basal."""
DIABETIC_PANCREAS = 101 / 46
"""The diabetic body's fasting secretion, over what a healthy cell and organ would give at its glucose."""
GLP1_BINDING = Affinity("affinity", dG="-12.6 kcal/mol", doc="GLP-1 on its receptor, as predicted from PDB 6X18.")


def surrogates(subject: Subject, grams: float, clock: Clock) -> list[Any]:
    """All but the affinity. The two that learn get ranges that hold in every scenario, so they learn only once."""
    body = getattr(postprandial, subject)().updated({"D": 1000 * grams})
    cell = signaling.model().updated({"settled": 1})
    granules = vesicle.model().updated({"dt": 2, "settled": 1})
    organ = pancreas.model(DIABETIC_PANCREAS if subject == "diabetic" else 1)
    traces = calcium.simulated_uptake(cells_per_cluster=2)[0].window(0, 40).min_max()
    cells = Population(
        calcium.stimulated(), traces, condition=calcium.PULSE, clusters=1, spread=0.1, noise="independent"
    )
    return [
        convert(body, time=clock, outputs=["G", "I", "S"]),
        convert(organ, time=clock, outputs=["Spa"], ranges={"Scell": (4e-9, 1.5e-7)}, timescale=60),
        convert(granules, time=clock, outputs=["S"], ranges={"G": (1.2, 12), "Ca": (5e-5, 8e-4)}, timescale=60),
        convert(cell, time=clock),
        convert(cells, time=clock, outputs=["C"]),
    ]


def _occupancy(load: str) -> str:
    """Relative to that by basal GLP-1 alone. The `load` is the sum of each ligand's concentration over its Kd."""
    return f"({load})/(1 + {load}) * (1 + ref.Kd/{BASAL})"


def _activity(glp1: str, agonist: Affinity | None, dose: float) -> dict[str, Variable]:
    load = "ref.GLP1/ref.Kd" + (f" + {dose}[pM]/(10^agonist.log10_Kd*1[M])" if agonist else "")
    saturated = f"{MOST_ACTIVITY}*ref.occupancy/({MOST_ACTIVITY - 1} + ref.occupancy)"
    return {
        "GLP1": Variable(mean=glp1, sd=0, unit="pM", doc="GLP-1 in plasma"),
        "Kd": Variable(mean="10^affinity.log10_Kd*1[M]", sd=0, static=True, unit="pM", doc="of GLP-1 on its receptor"),
        "occupancy": Variable(mean=_occupancy(load), sd=0, doc="occupied receptors, relative to basal"),
        "activity": Variable(mean=saturated, sd=0, doc="activity of the receptor, relative to basal"),
    }


SECRETION = Variable(mean="postprandial.S/postprandial.VI", sd=0, unit="pM/min", doc="the body's, into its plasma")
_FROM_ATP = "signaling.beta*3.3[mM]"
COUPLERS = [
    Drive("signaling.G", "0.5*postprandial.G", sd=0, name="glucose to signaling"),
    Drive("vesicle.G", "0.5*postprandial.G", sd=0, name="glucose to vesicles"),
    Drive("signaling.GLP1", f"{BASAL}*ref.activity", sd=0, name="receptor to signaling"),
    Drive(
        "postprandial.incretin",
        f"({_FROM_ATP} + signaling.gamma*ref.activity)/({_FROM_ATP} + signaling.gamma)",
        sd=0,
        name="incretin effect",
    ),
    Drive("vesicle.Ca", "signaling.Ca", sd=0, name="calcium to vesicles"),
    Drive("calcium.stimulus", "0.03*max(0, signaling.ATP/at(signaling.ATP, 0) - 1)", sd=0, name="ATP to channels"),
    Drive("pancreas.Scell", "(signaling.S + vesicle.S)/2", sd=0, name="cell to organ"),
    Agree(f"signaling.kGLP1*{MEAL_PEAK}", _occupancy(f"{MEAL_PEAK}/ref.Kd"), sd=0.1, scale="log", name="same receptor"),
    Agree("signaling.Ca", "calcium.C", sd=0.3, scale="log", timescale="60 min", name="same calcium"),
    Agree("signaling.S", "vesicle.S", sd=0.3, scale="log", timescale="30 min", name="same cell"),
    Agree("pancreas.Spa", "ref.secretion", sd=0.5, scale="log", timescale="60 min", name="same organ"),
]


def coupled(
    subject: Subject = "healthy",
    *,
    meal: float = 78,
    glp1: float | None = None,
    agonist: Affinity | None = None,
    dose: float = 100,
    binding: Affinity = GLP1_BINDING,
    minutes: float = 240,
) -> Metamodel:
    """A `meal` of so many grams of glucose at time 0.

    GLP-1 is held at `glp1` pM, or else follows the meal. An `agonist` is held at `dose` pM. The clock
    runs for the whole hours that cover `minutes`.
    """
    if subject not in ("healthy", "diabetic"):
        raise InputError(f"there is no subject {subject!r}. Choose 'healthy' or 'diabetic'.")
    clock = Clock(step=5, count=12 * math.ceil(minutes / 60) + 1, unit="min")
    surge = f"{BASAL} + {meal / 78}*({MEAL_PEAK} - {BASAL})*time/30[min]*exp(1 - time/30[min])"
    ligands = [binding.replace(name="affinity"), *([agonist.replace(name="agonist")] if agonist else [])]
    return Metamodel(
        [*surrogates(subject, meal, clock), *ligands],
        name="beta-cell",
        doc=f"Insulin secretion in a {subject} subject, from the receptor to the whole body.",
        time=clock,
        references=_activity(surge if glp1 is None else f"{glp1}[pM]", agonist, dose) | {"secretion": SECRETION},
        couplers=COUPLERS,
    )
