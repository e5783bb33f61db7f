import math

import numpy as np
import pytest

from metamodel import InputError
from metamodel.formulas import Call, Name, NonlinearError, Number, evaluate, formula, linear_form
from metamodel.formulas.units import conversion

VALUES = {"a": 1.5, "b": 0.7, "c": 2.25, "m.x y": 3.0}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - c", 1.5 - 0.7 - 2.25),
        ("a/b/c", 1.5 / 0.7 / 2.25),
        ("a/b*c", 1.5 / 0.7 * 2.25),
        ("-a^2", -2.25),
        ("2^-a*b", 2**-1.5 * 0.7),
        ("a**b**c", 1.5**0.7**2.25),
        ("a*-b + +c", 1.5 * -0.7 + 2.25),
        ("a − 2×b", 0.1),
        ("1e-3*a + .5 + 2.", 2.5015),
        ("max(a, b, c) - min(a, b) + exp(log(a))", 2.25 - 0.7 + 1.5),
        ("(a > b) + (a <= b)*10 + (b + 1 >= a)", 2),
        ("m.`x y` * 2", 6),
        ("where(a == b, 1, floor(c)) + where(a != b, atan(1)*4, 0)", 2 + math.pi),
        ("a +\n b\n", 2.2),
    ],
)
def test_text_means_what_it_does_in_mathematics(text, expected):
    assert evaluate(formula(text), VALUES) == pytest.approx(expected)


def random_formula(rng, depth):
    if depth == 0:
        return Name(str(rng.choice(list(VALUES)))) if rng.random() < 0.6 else Number(round(rng.normal(), 2))
    function = str(rng.choice(["+", "*", "/", "^", "negative", "<", "max", "tanh"]))
    count = {"negative": 1, "tanh": 1, "+": 3}.get(function, 2)
    return Call(function, tuple(random_formula(rng, rng.integers(depth)) for _ in range(count)))


def test_a_printed_formula_parses_back_to_the_same_value():
    rng = np.random.default_rng(0)
    for _ in range(1000):
        tree = random_formula(rng, 4)
        with np.errstate(all="ignore"):
            np.testing.assert_equal(evaluate(formula(str(tree)), VALUES), evaluate(tree, VALUES), str(tree))


def test_any_text_parses_or_gives_an_input_error():
    rng = np.random.default_rng(1)
    pieces = [*"+-*/^(),[]`.<= ", "a", "1", "2e", "t", "exp", "max(", "[t-1]", "mM", "é", "\0"]
    parsed = 0
    for _ in range(5000):
        try:
            parsed += isinstance(formula("".join(rng.choice(pieces, rng.integers(1, 7)))), Number | Name | Call)
        except InputError as error:
            assert str(error).endswith((".", "?"))
    assert parsed > 100


def test_python_operators_build_the_same_tree():
    x, y = Name("m.x"), Name("m.y")
    assert np.float64(0.5) * x.earlier() - y / 2 + 1 == formula("0.5*m.x[t-1] - m.y/2 + 1")


def test_linear_form_collects_each_lag():
    form = linear_form(formula("a*(x - x[t-1])/b - (2 - x)*c + exp(a)"), {"x"})
    values = {name: evaluate(coefficient, VALUES) for name, coefficient in form.items()}
    assert values == pytest.approx({Name("x"): 1.5 / 0.7 + 2.25, Name("x", 1): -1.5 / 0.7, None: math.exp(1.5) - 4.5})


@pytest.mark.parametrize("text", ["x*x[t-1]", "a/x", "exp(x)", "x^2", "max(x, 0)"])
def test_nonlinear_terms_are_named(text):
    with pytest.raises(NonlinearError, match="not linear"):
        linear_form(formula(f"1 + {text}"), {"x"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x[t+1]", r"an earlier slice such as \[t-1\]"),
        ("x(t-1)", r"A lag is written x\[t-1\]"),
        ("0,5*x", "decimal point"),
        ("2x", "an operator"),
        ("(a + b", r"expected \)"),
        ("a < b < c", "one comparison at a time"),
        ("expp(a)", "Did you mean 'exp'"),
        ("__import__('os')", "unknown function"),
        ("1e999", "finite"),
        ("", "it ends"),
    ],
)
def test_faults_are_explained(text, message):
    with pytest.raises(InputError, match=message):
        formula(text)


@pytest.mark.parametrize("text", ["(" * 5000 + "a" + ")" * 5000, "-" * 5000 + "a", "a*" * 5000 + "a", "a+" * 10**6])
def test_formulas_past_the_limits_are_refused(text):
    with pytest.raises(InputError, match="Split it"):
        formula(text)


def test_a_long_sum_is_no_deep_formula():
    assert evaluate(formula(" + ".join(["2*a"] * 3000)), VALUES) == 9000


@pytest.mark.parametrize(
    ("source", "target", "mass", "expected"),
    [
        ("mM", "uM", None, 1000),
        ("µM", "nmol/mL", None, 1),
        ("1/h", "1/min", None, 1 / 60),
        ("angstrom^2/fs", "um**2/s", None, 1e7),
        ("mg/dL", "mM", 180.16, 10 / 180.16),
        ("mM", "mg/dL", 180.16, 18.016),
        ("%", None, None, 0.01),
        ("uU/mL", "mIU/L", None, 1),
        ("rpm", "1/min", None, 1),
        ("fold", "%", None, 100),
        ("mOD/min", "OD/h", None, 0.06),
        ("mEq/L", "Eq/L", None, 1e-3),
        ("a.u.", "AU", None, 1),
        ("cells/mL", "1/uL", None, 1e-3),
    ],
)
def test_conversions(source, target, mass, expected):
    assert conversion(source, target, mass) == pytest.approx(expected, rel=1e-13)


@pytest.mark.parametrize(
    ("source", "target", "message"),
    [
        ("mg/dL", "mM", "molar_mass"),
        ("degC", "K", "zeros differ"),
        ("uU/mL", "pM/min", "cannot convert"),
        ("mEq/L", "mM", "cannot convert"),
        ("a.u.", "m", "cannot convert"),
        ("mMM", "mM", "unknown unit 'mMM'"),
        ("9**9**9**9", "mM", "unknown unit"),
    ],
)
def test_units_that_do_not_convert(source, target, message):
    with pytest.raises(InputError, match=message):
        conversion(source, target)
