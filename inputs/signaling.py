"""From glucose and GLP-1, through ATP, cAMP and calcium, to secretion: the signaling network as linear ODEs.

The numbers are those of the network in Raveh et al., PNAS 118:e2104559118 (2021). The priors are our choice.

In that network a species keeps a share k of itself each minute and gains g, so it settles at g/(1 - k), at the rate
-log(k). These ODEs have the same steady state and the same rates. No ODEs give its slices exactly: GLP1R and S keep
nothing of themselves, which is an infinite rate, so here they follow their sources at once and not a minute later.
"""

from inputs.gsis.cell import SIGNALING
from inputs.tabled import parameters_of
from metamodel.input_models.ode import Ode, State
from metamodel.input_models.parts import Input, Output, Parameter

RESTING_GLUCOSE = 2.55
BASAL_GLP1 = 12.5

PARAMETERS = {
    "alpha": (None, "ATP gained in a minute, per glucose"),
    "kATP": (None, "share of ATP that lasts a minute"),
    "kGLP1": ("1/pM", "receptor activity per GLP-1"),
    "beta": (None, "cAMP gained in a minute, per ATP"),
    "gamma": ("mM", "cAMP gained in a minute, per receptor activity"),
    "kcAMP": (None, "share of cAMP that lasts a minute"),
    "delta": (None, "calcium gained in a minute, per cAMP"),
    "kCa": (None, "share of calcium that lasts a minute"),
    "epsilon": ("pM/min/mM", "secretion per calcium"),
}
SD_LOG = dict.fromkeys(["alpha", "beta", "gamma", "delta", "epsilon"], 0.2)
"""The free parameters, each log-normal about its value: the gains, and not the time scales."""

STATES = {
    "ATP": State(
        initial=f"alpha*where(settled, G, {RESTING_GLUCOSE})/(1 - kATP)",
        rate="-log(kATP) * (alpha*G/(1 - kATP) - ATP)",
        unit="mM",
        doc="ATP in the cell",
    ),
    "cAMP": State(
        initial=f"(beta*ATP + gamma*kGLP1*where(settled, GLP1, {BASAL_GLP1}))/(1 - kcAMP)",
        rate="-log(kcAMP) * ((beta*ATP + gamma*GLP1R)/(1 - kcAMP) - cAMP)",
        unit="mM",
        doc="cAMP in the cell",
    ),
    "Ca": State(
        initial="delta*cAMP/(1 - kCa)",
        rate="-log(kCa) * (delta*cAMP/(1 - kCa) - Ca)",
        unit="mM",
        lower=0,
        doc="calcium in the cell",
    ),
}


def model() -> Ode:
    """A cell that is at rest until time 0, and then meets the inputs `G` and `GLP1`."""
    numbers = {name: (SIGNALING.constants[name], unit, doc) for name, (unit, doc) in PARAMETERS.items()}
    parameters = parameters_of(numbers, SD_LOG)
    parameters["settled"] = Parameter(0, doc="1 if the cell has settled to its first inputs, 0 if it starts at rest")
    return Ode(
        "signaling",
        doc=SIGNALING.doc,
        parameters=parameters,
        inputs={
            "G": Input(RESTING_GLUCOSE, unit="mM", doc="glucose in the cell"),
            "GLP1": Input(BASAL_GLP1, unit="pM", doc="plasma GLP-1"),
        },
        states=STATES,
        definitions={
            "GLP1R": Output("kGLP1*GLP1", doc="receptor activity relative to basal"),
            "S": Output("epsilon*Ca", unit="pM/min", doc="secretion of one cell"),
        },
        outputs=["ATP", "GLP1R", "cAMP", "Ca", "S"],
        times=range(61),
        time_unit="min",
    )
