"""Calcium kinetics in single cells, of Fang et al. (2025), with the numbers of the authors' release."""

from __future__ import annotations

from metamodel import LogNormal, Ode, Parameter, State


def uptake() -> Ode:
    """Model 1 of uptake after a pulse of ATP, with the priors for the measured cells. Amounts have no stated unit."""
    medians = {"KdATP": 0.5, "kdecay": 0.04, "kclose": 0.5, "kflux": 0.05, "kleak": 0.3}
    return Ode(
        "uptake",
        time_unit="s",
        parameters={name: LogNormal(median, 0.1) for name, median in medians.items()}
        | {"Cex": Parameter(1.5, doc="calcium outside"), "C0": Parameter(0.1, doc="calcium at the start")},
        states={
            "A": State(0.01, "-kdecay*A", doc="ATP outside"),
            "P": State(0.1, "A/(A + KdATP) - kclose*P", doc="open channels"),
            "C": State("C0", "Cex*kflux*P + kleak*(0.1 - C)", doc="calcium in the cytoplasm"),
        },
        outputs=["C"],
    )
