"""The surrogates of the body and of the pancreas, and the meal. Numbers from Raveh et al., PNAS 118:e2104559118."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inputs.gsis.notation import normal
from metamodel import Network, Switch

# fmt: off
T2D = Switch(
    doc="whether the subject has type 2 diabetes",
    states={
        "false": {"Gb0": 5.1, "G0": 5.1, "I0": 25, "Sb0": 34, "Sb_sd": 0.1, "alpha": 0.05, "beta": 120, "K": 1000,
                  "k1": 0.00025, "k2": -0.00123, "k4": 0.7353},
        "true": {"Gb0": 9.2, "G0": 9.2, "I0": 52, "Sb0": 102.5, "Sb_sd": 1, "alpha": 0.013, "beta": 115, "K": 400,
                 "k1": 0.00013, "k2": -0.000735, "k4": 0.5073},
    },
)
# fmt: on

POSTPRANDIAL = Network(
    "postprandial",
    doc="Glucose and insulin in the plasma after a meal.",
    constants={"Gb_sd": 1, "gamma": 1, "k3": -1e-6},
    switches={"T2D": T2D},
    variables={
        "DGd": normal("glucose intake", "mM/min", 0, 0.01, role="input"),
        "Gb": normal("basal glucose", "mM", "Gb[t-1]", 0.01, first=("Gb0", "Gb_sd"), role="parameter"),
        "Sb": normal("basal secretion", "pM/min", "Sb0", "Sb_sd", role="parameter"),
        "G": normal(
            "plasma glucose", "mM", "DGd[t-1] - k1*I[t-1] + (1 - k2)*G[t-1] + k3*DG[t-1]", 0.001, ("G0", 0.1), lower=0
        ),
        "DG": normal("glucose above basal", "mM", "G - Gb", 0.001),
        "Y": normal("provision of new insulin", "pM/min", "(1 - alpha)*Y[t-1] + alpha*beta*DG[t-1]", 0.001, (0, 0.1)),
        "S": normal("insulin secretion", "pM/min", "Sb + Y + K*DGd", "Sb_sd/100", first=("Sb", "Sb_sd/100")),
        "I": normal("plasma insulin", "pM", "(1 - gamma)*I[t-1] + k4*S[t-1]", 0.001, first=("I0", 0.1), lower=0),
    },
)

PANCREAS = Network(
    "pancreas",
    doc="Secretion summed over the cells of an islet and the islets of the pancreas.",
    constants={"cells_per_islet": 1140, "islets": 3.2e6},
    variables={
        "Scell": normal("secretion of one cell", "pM/min", 9.32e-9, 1e-10, role="input"),
        "Sis": normal("secretion of one islet", "pM/min", "cells_per_islet*Scell", 1e-7),
        "Spa": normal("secretion of the pancreas", "pM/min", "islets*Sis", 0.01),
    },
)


def meal(minutes: ArrayLike) -> NDArray[np.float64]:
    """The glucose intake in each minute, in mM/min: the steps of a logistic curve that rises by 10 mM in an hour."""
    t = np.asarray(minutes, dtype=float)
    start, end = (10 / (1 + np.exp(-0.2 * (edge - 19))) for edge in (t, t + 1))
    return np.where(t < 59, end - start, 0.0)
