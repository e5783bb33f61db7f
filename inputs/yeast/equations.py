"""Transcription in the cell cycle of budding yeast, after Thijssen et al., Bioinformatics 34:803 (2018).

The equations are reconstructed from the paper's main text, and the bounds and the cell's volume are chosen here.
Amounts are in micromolar and times in seconds, as in the paper.
"""

from metamodel import InputError, LogUniform, Ode, Parameter, State

MINUTE = 60.0
CYCLE = 80 * MINUTE
TWO_CYCLES = (0.0, 2 * CYCLE)
MOLECULE = 1e6 / (6.02214076e23 * 40e-15)
"""The concentration of one molecule in a cell of 40 fL."""

VARIANTS = {
    1: "a ring of activators",
    2: "HCM1 between SWI4 and NDD1",
    3: "YOX1, which inhibits SWI4 and CLN3",
    4: "a second degradation of NDD1, which CLN2 inhibits",
}
CYCLINS = ("CLN3", "CLN2", "CLB5", "CLB2")

# The bounds are powers of ten in molecules per cell and minutes. The factor converts them to the unit.
_KINDS = {
    "d_m": (-2, 0, 1 / MINUTE, "1/s", "degradation of mRNA"),
    "r": (-1, 2.5, 1 / MINUTE, "1/s", "translation"),
    "basal": (-4, 0, MOLECULE / MINUTE, "uM/s", "basal transcription"),
    "k": (-6, -1, 1 / MINUTE, "1/s", "transcription for each molecule of the activator"),
    "d_p": (-2.5, 0.5, 1 / MINUTE, "1/s", "degradation of the protein"),
    "d_apc": (-2, 1, 1 / MINUTE, "1/s", "degradation of NDD1 by the anaphase-promoting complex"),
    "K": (1, 4, MOLECULE, "uM", "inhibitor that halves the rate"),
    "m0": (-2, 1, MOLECULE, "uM", "initial mRNA"),
    "p0": (0, 4, MOLECULE, "uM", "initial protein"),
}


def activators(variant: int) -> dict[str, str]:
    """The genes of a variant, each with the gene whose protein activates it."""
    if variant not in VARIANTS:
        raise InputError(f"there is no variant {variant!r:.40}. Give 1, 2, 3 or 4.")
    genes = {"CLN3": "SWI5", "CLN2": "SWI4", "CLB5": "SWI4", "CLB2": "NDD1"}
    genes |= {"SWI4": "CLN3", "NDD1": "SWI4", "SWI5": "NDD1"}
    if variant >= 2:
        genes |= {"HCM1": "SWI4", "NDD1": "HCM1"}
    if variant >= 3:
        genes |= {"YOX1": "SWI4"}
    return genes


def model(variant: int = 4) -> Ode:
    """Each gene has an mRNA ``m_<gene>``, a protein ``p_<gene>`` and a rate ``transcription_<gene>``."""
    parameters = {"d_m": _free("d_m"), "r": _free("r")}
    states, definitions = {}, {}
    for gene, activator in activators(variant).items():
        parameters |= {f"{kind}_{gene}": _free(kind) for kind in ("basal", "k", "d_p", "m0", "p0")}
        transcription, decay = f"(basal_{gene} + k_{gene}*p_{activator})", f"d_p_{gene}"
        if variant >= 3 and gene in ("SWI4", "CLN3"):
            parameters[f"K_{gene}"] = _free("K")
            transcription += f"/(1 + (p_YOX1/K_{gene})^4)"
        if variant >= 4 and gene == "NDD1":
            parameters |= {"d_apc": _free("d_apc"), "K_apc": _free("K")}
            decay += " + d_apc/(1 + (p_CLN2/K_apc)^4)"
        definitions[f"transcription_{gene}"] = transcription
        states[f"m_{gene}"] = State(f"m0_{gene}", f"transcription_{gene} - d_m*m_{gene}", unit="uM")
        states[f"p_{gene}"] = State(f"p0_{gene}", f"r*m_{gene} - ({decay})*p_{gene}", unit="uM")
    return Ode("yeast", time_unit="s", parameters=parameters, states=states, definitions=definitions)


def _free(kind: str) -> Parameter:
    low, high, factor, unit, doc = _KINDS[kind]
    return Parameter(prior=LogUniform(lower=factor * 10**low, upper=factor * 10**high), unit=unit, doc=doc)
