"""Glucose and insulin in the body after a meal: Dalla Man, Rizza and Cobelli, IEEE TBME 54:1740 (2007).

The numbers are those of the paper's Table I, as public ports of the model give them; the diabetic kp1 rests on one
port. The priors are our choice. Masses are per kg of body weight.
"""

from inputs.tabled import parameters_of
from metamodel.input_models.ode import Ode, State
from metamodel.input_models.parts import Input, Output

# fmt: off
NUMBERS = {
    #         healthy  diabetic
    "D":     (78000,   78000,  "mg",                "glucose in the meal"),
    "BW":    (78,      78,     "kg",                "body weight"),
    "kgri":  (0.0558,  0.0465, "1/min",             "grinding in the stomach"),
    "kmax":  (0.0558,  0.0465, "1/min",             "fastest emptying of the stomach"),
    "kmin":  (0.0080,  0.0076, "1/min",             "slowest emptying of the stomach"),
    "b":     (0.82,    0.68,   None,                "share of the meal left when emptying slows"),
    "d":     (0.01,    0.09,   None,                "share of the meal left when emptying recovers"),
    "kabs":  (0.057,   0.023,  "1/min",             "absorption from the gut"),
    "f":     (0.9,     0.9,    None,                "share of absorbed glucose that reaches plasma"),
    "VG":    (1.88,    1.49,   "dl/kg",             "volume of distribution of glucose"),
    "k1":    (0.065,   0.042,  "1/min",             "glucose from plasma to tissue"),
    "k2":    (0.079,   0.071,  "1/min",             "glucose from tissue to plasma"),
    "kp1":   (2.70,    3.09,   "mg/kg/min",         "production at zero glucose and insulin"),
    "kp2":   (0.0021,  0.0007, "1/min",             "suppression of production by glucose"),
    "kp3":   (0.009,   0.005,  "mg/kg/min/pM",      "suppression of production by delayed insulin"),
    "kp4":   (0.0618,  0.0786, "mg/pmol/min",       "suppression of production by portal insulin"),
    "ki":    (0.0079,  0.0066, "1/min",             "onset of insulin's action on the liver"),
    "Fcns":  (1,       1,      "mg/kg/min",         "uptake that needs no insulin"),
    "Vm0":   (2.50,    4.65,   "mg/kg/min",         "greatest uptake by tissue at basal insulin"),
    "Vmx":   (0.047,   0.034,  "mg/kg/min/pM",      "insulin sensitivity of tissue"),
    "Km0":   (225.59,  466.21, "mg/kg",             "tissue glucose at half the greatest uptake"),
    "p2U":   (0.0331,  0.0840, "1/min",             "onset of insulin's action on tissue"),
    "ke1":   (0.0005,  0.0007, "1/min",             "excretion by the kidneys"),
    "ke2":   (339,     269,    "mg/kg",             "threshold of excretion"),
    "VI":    (0.05,    0.04,   "l/kg",              "volume of distribution of insulin"),
    "m1":    (0.190,   0.379,  "1/min",             "insulin from liver to plasma"),
    "m2":    (0.484,   0.673,  "1/min",             "insulin from plasma to liver"),
    "m4":    (0.194,   0.269,  "1/min",             "clearance of insulin outside the liver"),
    "m5":    (0.0304,  0.0526, "min*kg/pmol",       "fall in hepatic extraction with secretion"),
    "m6":    (0.6471,  0.8118, None,                "hepatic extraction at zero secretion"),
    "HEb":   (0.6,     0.6,    None,                "basal hepatic extraction"),
    "K":     (2.30,    0.99,   "pmol*dl/kg/mg",     "secretion in response to a rise in glucose"),
    "alpha": (0.050,   0.013,  "1/min",             "onset of the provision of new insulin"),
    "beta":  (0.11,    0.05,   "pmol*dl/kg/mg/min", "provision in response to glucose above basal"),
    "gamma": (0.5,     0.5,    "1/min",             "insulin from the portal vein to the liver"),
}
# fmt: on

SD_LOG = {"kmax": 0.2, "kabs": 0.3, "kp1": 0.05, "Vm0": 0.1, "Vmx": 0.3, "K": 0.3, "alpha": 0.3, "beta": 0.3}
"""The free parameters, each log-normal about its value. kp1 and Vm0 set fasting glucose, which varies little."""

STATES = {
    "Q1": State("D", "-kgri*Q1", unit="mg", doc="solid glucose in the stomach"),
    "Q2": State(0, "kgri*Q1 - kempt*Q2", unit="mg", doc="ground glucose in the stomach"),
    "Qg": State(0, "kempt*Q2 - kabs*Qg", unit="mg", doc="glucose in the gut"),
    "Gp": State("Gpb", "EGP + Ra - Fcns - E - k1*Gp + k2*Gt", unit="mg/kg", doc="glucose in plasma"),
    "Gt": State("Gtb", "k1*Gp - k2*Gt - (Vm0 + Vmx*X)*Gt/(Km0 + Gt)", unit="mg/kg", doc="glucose in tissue"),
    "I1": State("Ib", "ki*(I - I1)", unit="pM", doc="insulin, delayed once"),
    "Id": State("Ib", "ki*(I1 - Id)", unit="pM", doc="insulin, delayed twice"),
    "X": State(0, "p2U*(I - Ib - X)", unit="pM", doc="insulin above basal, as tissue feels it"),
    "Il": State("(m2 + m4)*Ib*VI/m1", "S + m2*Ip - (m1 + m3)*Il", unit="pmol/kg", doc="insulin in the liver"),
    "Ip": State("Ib*VI", "m1*Il - (m2 + m4)*Ip", unit="pmol/kg", doc="insulin in plasma"),
    "Ipo": State(
        "Sb/gamma", "Sb + min(0, R) + incretin*max(0, R) - S", unit="pmol/kg", doc="insulin in the portal vein"
    ),
    "Y": State(0, "alpha*(max(beta*(G - Gb), -Sb) - Y)", unit="pmol/kg/min", doc="provision of new insulin"),
}

DEFINITIONS = {
    "G": Output("Gp/VG", unit="mg/dl", lower=0, molar_mass=180.16, doc="plasma glucose"),
    "I": Output("Ip/VI", unit="pM", lower=0, doc="plasma insulin"),
    "S": Output("gamma*Ipo", unit="pmol/kg/min", lower=0, doc="insulin secretion"),
    "Ra": Output("f*kabs*Qg/BW", unit="mg/kg/min", doc="appearance of the meal in plasma"),
    "EGP": Output("max(0, kp1 - kp2*Gp - kp3*Id - kp4*Ipo)", unit="mg/kg/min", doc="glucose production"),
    "E": Output("ke1*max(0, Gp - ke2)", unit="mg/kg/min", doc="excretion"),
    "rise": Output("(EGP + Ra - Fcns - E - k1*Gp + k2*Gt)/VG", unit="mg/dl/min", doc="rate of change of G"),
    "R": Output("Y + K*max(0, rise)", unit="pmol/kg/min", doc="secretion in response to glucose, above basal"),
    "Q": Output("(Q1 + Q2)/max(D, 1e-9)", doc="share of the meal in the stomach, also for a fast with D = 0"),
    "kempt": Output("kmin + (kmax - kmin)/2*(tanh(2.5*(Q - b)/(1 - b)) - tanh(2.5*(Q - d)/d) + 2)", unit="1/min"),
    "HE": Output("max(0, m6 - m5*S)", doc="hepatic extraction"),
    "m3": Output("m1*HE/(1 - HE)", unit="1/min", doc="clearance of insulin in the liver"),
}


def _balance(supply: str, loss: str) -> str:
    """The Gp at which plasma and tissue balance, if plasma gains ``supply - loss*Gp`` from elsewhere.

    Tissue takes that up: ``Vm0*Gt/(Km0 + Gt) = A - B*Gt``, with ``Gp = (supply + k2*Gt)/(k1 + loss)``.
    """
    a, b = f"(k1*({supply})/(k1 + {loss}))", f"(k2*({loss})/(k1 + {loss}))"
    c = f"(Vm0 + {b}*Km0 - {a})"
    return f"({supply} + k2*2*{a}*Km0/({c} + sqrt({c}^2 + 4*{a}*{b}*Km0)))/(k1 + {loss})"


# The start is a steady state for any parameters that have one. The net supply to plasma is the lesser of two lines in
# Gp, without and with excretion, so the balance is the lesser of their two.
FASTING = {
    "Sb": Output("(m6 - HEb)/m5", unit="pmol/kg/min", doc="basal secretion"),
    "Ib": Output("Sb*(1 - HEb)/(m4 + m2*HEb)/VI", unit="pM", doc="basal insulin"),
    "Pb": Output("kp1 - kp3*Ib - kp4*Sb/gamma - Fcns", unit="mg/kg/min", doc="net basal supply at zero glucose"),
    "Gpb": Output(f"min({_balance('Pb', 'kp2')}, {_balance('Pb + ke1*ke2', 'kp2 + ke1')})", unit="mg/kg"),
    "Gtb": Output("((k1 + kp2)*Gpb + ke1*max(0, Gpb - ke2) - Pb)/k2", unit="mg/kg"),
    "Gb": Output("Gpb/VG", unit="mg/dl", doc="basal glucose"),
}


def healthy() -> Ode:
    """A healthy subject who eats 78 g of glucose at time 0."""
    return _subject(0, "a healthy subject")


def diabetic() -> Ode:
    """A subject with type 2 diabetes, after the same meal."""
    return _subject(1, "a subject with type 2 diabetes")


def _subject(column: int, who: str) -> Ode:
    numbers = {name: (values[column], unit, doc) for name, (*values, unit, doc) in NUMBERS.items()}
    return Ode(
        "postprandial",
        doc=f"Glucose and insulin after a meal, in {who}.",
        parameters=parameters_of(numbers, SD_LOG),
        inputs={"incretin": Input(1, doc="factor on secretion above basal; 1 is the published model")},
        states=STATES,
        definitions=DEFINITIONS | FASTING,
        outputs=["G", "I", "S", "Ra", "EGP"],
        times=range(421),
        time_unit="min",
    )
