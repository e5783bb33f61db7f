"""Two receptor signaling models, as Huber and Finley use them in PLoS Comput Biol 22:e1014321 (2026).

Priors are uniform in the logarithm: the paper's ranges for the on and off rates of binding, and otherwise two decades
either side of the published value. The measurements are those of the models' own papers, as Huber and Finley read them.
"""

from collections.abc import Collection, Mapping
from math import log10
from typing import NamedTuple

from metamodel import Input, LogUniform, Measurements, Ode, Output, Parameter, Reaction, State


class Binding(NamedTuple):
    """A reaction's rate constants, and its Kd in nM as PPI-Affinity predicts it, with an `sd` in decades."""

    on: str
    off: str
    predicted: float
    sd: float
    ranking_score: float | None = None
    """Of the AlphaFold 3 model that the prediction was made from. None stands for a measured structure."""

    def measurements(self, name: str, power: float = 1) -> Measurements:
        """The prediction as a data set, whose density is that of log10 Kd."""
        fields = {"value": log10(self.predicted), "transform": "log10", "transformed": True, "unit": "nM"}
        return Measurements(name, f"{self.off}/{self.on}", sd=self.sd, power=power, **fields)


GPCR_BINDINGS = {"Kd": Binding("kon", "koff", 101, 0.8)}
EGFR_BINDINGS = {
    "Kd1": Binding("k1f", "k1b", 37, 1.3, 0.57),  # rescaled between compartments, as its constants are
    "Kd5": Binding("k5f", "k5b", 6060, 1.3, 0.46),
    "Kd9": Binding("k9f", "k9b", 5.63, 1.3, 0.53),
    "Kd10": Binding("k10f", "k10b", 30700, 1.3, 0.47),
    "Kd12": Binding("k12b", "k12f", 864, 1.3, 0.53),  # written as a dissociation
    "Kd13": Binding("k13f", "k13b", 0.135, 1.3, 0.54),
    "Kd17": Binding("k17f", "k17b", 7.8, 1.3, 0.51),
    "Kd19": Binding("k19f", "k19b", 22200, 1.3, 0.43),
    "Kd21": Binding("k21f", "k21b", 7.8, 1.3, 0.67),
}


def _parameters(values: Mapping[str, float], bindings: Collection[Binding]) -> dict[str, Parameter]:
    ranges = {name: (value / 100, value * 100) for name, value in values.items()}
    ranges |= {one.on: (1e-4, 1.0) for one in bindings} | {one.off: (1e-6, 1.0) for one in bindings}
    return {
        name: Parameter(values[name], prior=LogUniform(lower=low, upper=high)) for name, (low, high) in ranges.items()
    }


def gpcr() -> Ode:
    """The yeast G protein cycle of Yi, Kitano and Simon, PNAS 100:10764 (2003), in molecules per cell."""
    values = {"kon": 0.002, "koff": 0.01, "k_assoc": 1, "k_act": 1e-5}
    values |= {"k_syn": 4, "k_deg_R": 4e-4, "k_deg_RL": 0.004, "k_hyd": 0.11}
    return Ode(
        "gpcr",
        time_unit="s",
        parameters=_parameters(values, GPCR_BINDINGS.values()),
        inputs={"L": Input(1000, unit="nM", doc="ligand")},
        states={
            "R": State(10000, doc="free receptor"),
            "RL": State(0, doc="bound receptor"),
            "G": State(10000, doc="inactive G protein"),
            "Ga": State(0, doc="active alpha subunit"),
        },
        reactions=[
            Reaction("-> R", "k_syn"),
            Reaction("R ->", "k_deg_R"),
            Reaction("L + R <-> RL", "kon", "koff"),
            Reaction("RL ->", "k_deg_RL"),
            Reaction("RL + G -> RL + Ga", "k_act"),
            Reaction("Ga ->", "k_hyd"),
            Reaction("-> G", rate="k_assoc*(10000 - G - Ga)*(10000 - G)"),
        ],
    )


def gpcr_data() -> list[Measurements]:
    """Active G protein over time and by dose, and bound receptor by dose. Huber and Finley hold out the last."""
    course = {0: 0, 10: 0.35, 30: 0.40, 60: 0.36, 120: 0.39, 210: 0.33, 300: 0.24, 450: 0.17, 600: 0.20}
    by_dose = {"time": 60, "condition": {"L": [0.1, 1, 2, 5, 10, 20, 50, 100]}, "relative_to": {"L": 1000}, "sd": 0.03}
    return [
        Measurements("Ga course", "Ga/10000", values=course, condition={"L": 1000}, sd=0.015),
        Measurements("Ga doses", "Ga", values=[0.025, 0.146, 0.266, 0.497, 0.760, 1.001, 1.020, 1.029], **by_dose),
        Measurements("RL doses", "RL", values=[0.01, 0.16, 0.21, 0.46, 0.61, 0.68, 0.91, 0.96], **by_dose),
    ]


# By the paper's numbers: a scheme with its forward and backward constants or, if it runs one way, its V and K.
_EGFR = {
    1: ("R + EGF <-> Ra", 0.003, 0.06),
    2: ("2 Ra <-> R2", 0.01, 0.1),
    3: ("R2 <-> RP", 1, 0.01),
    4: ("RP -> R2", 450, 50),
    5: ("RP + PLCg <-> RPLCg", 0.06, 0.2),
    6: ("RPLCg <-> RPLCgP", 1, 0.05),
    7: ("RPLCgP <-> RP + PLCgP", 0.3, 0.006),
    8: ("PLCgP -> PLCg", 1, 100),
    9: ("RP + Grb <-> RG", 0.003, 0.05),
    10: ("RG + SOS <-> RGS", 0.01, 0.06),
    11: ("RGS <-> RP + GS", 0.03, 0.0045),
    12: ("GS <-> Grb + SOS", 0.0015, 0.0001),
    13: ("RP + Shc <-> RSh", 0.09, 0.6),
    14: ("RSh <-> RShP", 6, 0.06),
    15: ("RShP <-> ShP + RP", 0.3, 0.0009),
    16: ("ShP -> Shc", 1.7, 340),
    17: ("RShP + Grb <-> RShG", 0.003, 0.1),
    18: ("RShG <-> RP + ShG", 0.3, 0.0009),
    19: ("RShG + SOS <-> RShGS", 0.01, 0.0214),
    20: ("RShGS <-> ShGS + RP", 0.12, 0.00024),
    21: ("ShP + Grb <-> ShG", 0.003, 0.1),
    22: ("ShG + SOS <-> ShGS", 0.03, 0.064),
    23: ("ShGS <-> ShP + GS", 0.1, 0.021),
    24: ("RShP + GS <-> RShGS", 0.009, 0.0429),
    25: ("PLCgP <-> PLCgI", 1, 0.03),
}


def egfr() -> Ode:
    """Early EGF receptor signaling, of Kholodenko et al., JBC 274:30169 (1999). The `dose` is the initial EGF."""
    values: dict[str, float] = {}
    reactions = []
    for n, (scheme, *constants) in _EGFR.items():
        if "<->" in scheme:
            values |= dict(zip((f"k{n}f", f"k{n}b"), constants, strict=True))
            reactions.append(Reaction(scheme, f"k{n}f", f"k{n}b"))
        else:
            values |= dict(zip((f"V{n}", f"K{n}"), constants, strict=True))
            substrate = scheme.split()[0]
            reactions.append(Reaction(scheme, rate=f"V{n}*{substrate}/(K{n} + {substrate})"))
    initial = {"R": 100, "EGF": "dose", "PLCg": 105, "Grb": 85, "Shc": 150, "SOS": 34}
    observables = {
        "pEGFR": "active/receptor",
        "pPLCg": "(RPLCgP + PLCgP)/105",
        "pShc": "(RShP + RShG + RShGS + ShP + ShG + ShGS)/150",
        "GrbEGFR": "(RG + RGS + RShG + RShGS)/receptor",
        "GrbShc": "(RShG + RShGS + ShG + ShGS)/150",
    }
    return Ode(
        "egfr",
        time_unit="s",
        parameters=_parameters(values, EGFR_BINDINGS.values()) | {"dose": Parameter(680, unit="nM")},
        states={name: State(initial.get(name, 0), unit="nM") for one in reactions for name in one.changes},
        reactions=reactions,
        definitions={
            "active": "RP + RPLCg + RPLCgP + RG + RGS + RSh + RShP + RShG + RShGS",
            "receptor": "active + R + Ra + R2",  # each complex counts once, as in the authors' code
        },
        outputs={name: Output(f"100*{formula}", unit="%") for name, formula in observables.items()},
    )


# By observable: the dose, the sd, and the percentages at 0, 15, 30, 45, 60 and 120 s. The doses of 680, 68 and 6.8 nM
# are those that Kholodenko et al. call 20, 2 and 0.2 nM, rescaled between compartments.
_EGFR_DATA: dict[str, list[tuple[float, float, list[float]]]] = {
    "pEGFR": [
        (680, 5, [0.26, 69.54, 47.85, 23.84, 20.15, 12.09]),
        (68, 1, [0.26, 30.78, 23.32, 15.69, 12.09, 8.66]),
        (6.8, 1, [0.09, 6.69, 3.60, 3.60, 1.80, 0.94]),
    ],
    "pPLCg": [(680, 1, [0.39, 9.45, 5.30, 3.93, 3.15, 2.35]), (68, 1, [0.07, 4.38, 4.75, 2.15, 1.21, 2.03])],
    "GrbEGFR": [(680, 2.5, [0, 18.06, 15.79, 8.66, 6.44, 4.70])],
    "GrbShc": [(680, 5, [4.01, 35.48, 33.44, 30.09, 29.58, 28.49])],
    "pShc": [(680, 1, [0.81, 28.36, 24.53, 25.64, 28.29, 27.92])],
}


def egfr_data() -> list[Measurements]:
    """A data set for each observable. Huber and Finley hold out the last."""
    datasets, times = [], (0, 15, 30, 45, 60, 120)
    for name, courses in _EGFR_DATA.items():
        rows = [(dose, sd, *point) for dose, sd, values in courses for point in zip(times, values, strict=True)]
        dose, sd, time, values = map(list, zip(*rows, strict=True))
        datasets.append(Measurements(name, name, values=values, time=time, condition={"dose": dose}, sd=sd))
    return datasets
