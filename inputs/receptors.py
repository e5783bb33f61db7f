"""Two receptor signaling models, as Huber and Finley use them in PLoS Comput Biol 22:e1014321 (2026).

Priors are uniform in the logarithm: the paper's ranges for the on and off rates of binding, and otherwise two decades
either side of the published value.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from metamodel import Input, LogUniform, Ode, Output, Parameter, Reaction, State


def _parameters(values: Mapping[str, float], on: Collection[str], off: Collection[str]) -> dict[str, Parameter]:
    ranges = {name: (value / 100, value * 100) for name, value in values.items()}
    ranges |= dict.fromkeys(on, (1e-4, 1.0)) | dict.fromkeys(off, (1e-6, 1.0))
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
        parameters=_parameters(values, on=["kon"], off=["koff"]),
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
    binding = (1, 5, 9, 10, 13, 17, 19, 21)  # and 12, which is written as a dissociation
    on, off = [*(f"k{n}f" for n in binding), "k12b"], [*(f"k{n}b" for n in binding), "k12f"]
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
        parameters=_parameters(values, on, off) | {"dose": Parameter(680, unit="nM")},
        states={name: State(initial.get(name, 0), unit="nM") for one in reactions for name in one.changes},
        reactions=reactions,
        definitions={
            "active": "RP + RPLCg + RPLCgP + RG + RGS + RSh + RShP + RShG + RShGS",
            "receptor": "active + R + Ra + R2",  # each complex counts once, as in the authors' code
        },
        outputs={name: Output(f"100*{formula}", unit="%") for name, formula in observables.items()},
    )
