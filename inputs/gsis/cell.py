"""The four surrogates of the β-cell and its receptor. Numbers from Raveh et al., PNAS 118:e2104559118."""

from inputs.gsis.notation import normal
from metamodel import Network

GLUCOSE = normal("glucose in the cell", "mM", 2.55, 0.1, role="input")
FASTING_SECRETION = (9.32e-9, 1e-10)

EXOCYTOSIS = Network(
    "exocytosis",
    doc="Insulin vesicles that travel to the edge of the cell and are released.",
    constants={"kt0": 10, "kt_sd": 1, "alpha": 1.073e9, "beta": 3.219e10}
    | {"kG": 6.59e-9, "kp": 8.45e-11, "kinsulin": 0.004, "kD": 1.28e-7, "kR": -2.6e-9},
    variables={
        "G": GLUCOSE,
        "Npatch": normal("activation patches per vesicle", None, "Npatch[t-1]", 0.01, (6, 0.1), role="parameter"),
        "Ninsulin": normal("insulin per vesicle", "pmol", "Ninsulin[t-1]", 1e-8, (1.8e-6, 1e-7), role="parameter"),
        "Rcell": normal("cell radius", "um", 6, 0.1, role="parameter"),
        "D": normal("vesicle diffusion coefficient", "angstrom^2/fs", 3.2e-3, 1e-4, role="parameter"),
        "S": normal(
            "secretion of one cell",
            "pM/min",
            "kG*G[t-1] + kp*Npatch + kinsulin*Ninsulin + kD*D + kR*Rcell",
            1e-11,
            first=FASTING_SECRETION,
        ),
        "kt": normal(
            "rate of trafficking to the periphery",
            "m/s",
            "(kt0 + alpha*S)/2",
            "kt_sd/10",
            first=("(kt0 + alpha*S)/2", "kt_sd"),
            role="parameter",
        ),
        "Nvesicle": normal("vesicles in the cell", None, "beta*S", 0.1, role="parameter"),
    },
)

SIGNALING = Network(
    "signaling",
    doc="The path from glucose and GLP-1, through ATP, cAMP and calcium, to secretion.",
    constants={"alpha": 0.647, "kATP": 0.5, "kGLP1": 0.08, "beta": 0.00013, "gamma": 0.000438}
    | {"kcAMP": 0.333, "delta": 0.0385, "kCa": 0.5, "epsilon": 0.0000932},
    variables={
        "G": GLUCOSE,
        "GLP1": normal("plasma GLP-1", "pM", "GLP1[t-1]", 0.01, first=(12.5, 0.1), role="input"),
        "ATP": normal("ATP in the cell", "mM", "alpha*G[t-1] + kATP*ATP[t-1]", 0.01, first=(3.3, 0.1)),
        "GLP1R": normal("receptor activity relative to basal", None, "kGLP1*GLP1[t-1]", 0.01, first=(1, 0.1)),
        "cAMP": normal(
            "cAMP in the cell", "mM", "beta*ATP[t-1] + gamma*GLP1R[t-1] + kcAMP*cAMP[t-1]", 1e-5, first=(1.3e-3, 1e-4)
        ),
        "Ca": normal("calcium in the cell", "mM", "delta*cAMP[t-1] + kCa*Ca[t-1]", 1e-6, first=(1e-4, 1e-5)),
        "S": normal("secretion of one cell", "pM/min", "epsilon*Ca[t-1]", 1e-11, first=FASTING_SECRETION),
    },
)

SCREENING = Network(
    "screening",
    doc="Activation of the GLP-1 receptor by agonists from a virtual screen.",
    constants={"k1": 40, "k2": 2},
    variables={
        "A": normal("rank of the agonist by affinity", None, "A[t-1]", 0.001, first=(0, 0.01), role="input"),
        "conc": normal("agonist concentration", "pM", "conc[t-1]", 0.001, first=(0, 0.01), role="input"),
        "GLP1R": normal("added receptor activity", None, "k1*A[t-1] + k2*conc[t-1]", 0.001, first=(0, 0.01)),
    },
)

METABOLISM = Network(
    "metabolism",
    doc="ATP from the activity of the TCA cycle in cultured cells.",
    constants={"k1": 0.0372, "k2": 0.5, "k3": 3.3},
    variables={
        "Gex": normal("glucose in the culture", "mM", 25, 0.01, role="input"),
        "Ex4": normal("exendin-4 in the culture", "nM", 0, 0.01, role="input"),
        "Pathway": normal("enrichment score of the TCA cycle", None, "k1*Gex + k2*Ex4", 0.001),
        "ATP": normal("ATP in the cell", "mM", "k3*Pathway", 0.001),
    },
)
