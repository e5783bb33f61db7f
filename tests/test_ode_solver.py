import subprocess
import sys

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.linalg import expm

from inputs.receptors import egfr, gpcr
from metamodel import InputError, Ode, Reaction, State
from metamodel.formulas import evaluate, formula
from metamodel.formulas.algebra import FUNCTIONS
from metamodel.input_models.signal import Signal

METHODS = ["explicit", "stiff"]

CLOSED_FORMS = {
    "logistic": ({"y": State(0.1, "2*y*(1 - y)")}, lambda t: 1 / (1 + 9 * np.exp(-2 * t))),
    "forced": ({"y": State(1, "y*cos(2*time)")}, lambda t: np.exp(np.sin(2 * t) / 2)),
    "rotation": ({"y": State(0, "2*v*(y^2 + v^2)"), "v": State(1, "-2*y*(y^2 + v^2)")}, lambda t: np.sin(2 * t)),
}


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("problem", CLOSED_FORMS)
def test_each_method_converges_at_order_five(method, problem):
    states, exact = CLOSED_FORMS[problem]
    times, errors = np.linspace(0, 2, 201), []  # most lie within a step, so this tests the dense output too
    for count in (16, 32, 64):
        model = Ode("m", states=states, method=method, rtol=0.1, atol=1e6, max_step=2 / count)
        solution = model.solver(["y"])([[]], times)
        assert solution.steps == pytest.approx(count, abs=2)
        errors.append(abs(solution.values[0, 0] - exact(times)).max())
    assert 4.6 < np.log2(errors[0] / errors[2]) / 2 < 6.5


# Three problems of Hairer and Wanner, Solving Ordinary Differential Equations II, section IV.10.
ROBERTSON = {
    "a": State(1, "-0.04*a + 1e4*b*c"),
    "b": State(0, "0.04*a - 1e4*b*c - 3e7*b^2"),
    "c": State(0, "3e7*b^2"),
}
VAN_DER_POL = {"x": State(2, "v"), "v": State(0, "((1 - x^2)*v - x)/1e-6")}
HIRES = {
    "a": State(1, "-1.71*a + 0.43*b + 8.32*c + 0.0007"),
    "b": State(0, "1.71*a - 8.75*b"),
    "c": State(0, "-10.03*c + 0.43*d + 0.035*e"),
    "d": State(0, "8.32*b + 1.71*c - 1.12*d"),
    "e": State(0, "-1.745*e + 0.43*f + 0.43*g"),
    "f": State(0, "-280*f*h + 0.69*d + 1.71*e - 0.43*f + 0.69*g"),
    "g": State(0, "280*f*h - 1.81*g"),
    "h": State(0.0057, "-280*f*h + 1.81*g"),
}


def by_scipy(states, times):
    def rates(_, y):
        values = dict(zip(states, y, strict=True))
        return [evaluate(state.rate, values) for state in states.values()]

    start = [state.initial.value for state in states.values()]
    return solve_ivp(rates, (0, times[-1]), start, "LSODA", times, rtol=1e-12, atol=1e-18).y


@pytest.mark.parametrize(
    ("states", "times"),
    [(ROBERTSON, np.logspace(-3, 9, 13)), (VAN_DER_POL, [0.5, 1, 1.5, 2]), (HIRES, [1, 10, 100, 321.8122])],
    ids=["Robertson", "van der Pol", "HIRES"],
)
def test_stiff_problems_meet_their_tolerance(states, times):
    expected = by_scipy(states, times)
    for rtol in (1e-4, 1e-6, 1e-8):
        for method in ("auto", "stiff"):
            solution = Ode("m", states=states, rtol=rtol, method=method).solver()([[]], times)
            assert solution.stiff == 1
            size = abs(expected) + 1e-6 * abs(expected).max(axis=1, keepdims=True)
            assert (abs(solution.values[0] - expected) / size).max() < 5 * rtol


def test_the_method_is_chosen_for_each_run():
    model = Ode("m", parameters={"k": 1}, states={"y": State(0, "k*(x - y)"), "x": State(1, "-x")})
    solver = model.solver()
    assert [solver([[k]], [10]).stiff for k in (0.5, 2, 1e4, 1e9)] == [0, 0, 1, 1]
    result = model.simulate({"k": [2, 1e9]}, times=[10])
    assert "1 stiff" in result.engine
    assert result["y"].values[:, 0] == pytest.approx([2 * (np.exp(-10) - np.exp(-20)), np.exp(-10)], rel=1e-6)


def test_starting_explicitly_loses_no_run_that_the_stiff_method_solves():
    values = np.array([own.nominal for own in gpcr().parameters.values()])
    values = values * 10 ** np.random.default_rng(0).uniform(-2, 2, (1000, 8))
    dose = {"L": Signal(np.zeros(1), np.ones((1, 1)))}
    auto, stiff = (
        gpcr().replace(rtol=1e-5, atol=1e-4, method=m).solver()(values, [60], dose) for m in ("auto", "stiff")
    )
    assert auto.ok[stiff.ok].all()


@pytest.mark.parametrize("times", [[], [1, 3, 2, 4], [1, np.nan, 2], [-1], [1, np.inf]])
def test_the_solver_refuses_bad_times(times):
    with pytest.raises(InputError, match="must be finite and increase"):
        Ode("m", states={"y": State(1, "-y")}).solver()([[]], times)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("scale", [1e-12, 1e9])
def test_the_default_tolerance_does_not_depend_on_units(method, scale):
    states = {"large": State(1e4, "-0.01*large"), "x": State(scale, "-5*x"), "y": State(0, "5*x - y")}
    times = np.linspace(0, 5, 11)
    found = Ode("m", states=states, method=method).simulate(times=times)["y"].values[0] / scale
    assert found == pytest.approx(1.25 * (np.exp(-times) - np.exp(-5 * times)), rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_match_closed_forms(method):
    states = {"y": State("2*y0", "r*y*(1 - y/K)")}
    model = Ode("m", parameters={"r": 1, "K": 3, "y0": 0.1}, states=states, outputs={"z": "K*y"}, method=method)
    t, (r, K, y0) = np.linspace(0, 8, 17), (np.array([1.3, 3, 0.1]) + 1e-30j * np.eye(3)).T[..., None]
    expected = (K * K / (1 + (K / (2 * y0) - 1) * np.exp(-r * t))).imag / 1e-30  # complex steps are exact
    found = model.simulate({"r": 1.3}, times=t, derivatives=True)["z.derivative"]
    assert found.parameter.values.tolist() == ["r", "K", "y0"]
    np.testing.assert_allclose(found[0], expected, atol=1e-6)


def test_derivatives_are_right_where_the_states_stand_still():
    model = Ode("m", parameters={"a": 2, "k": 2}, states={"y": State(1, "a - k*y")})
    for method in METHODS:
        found = model.replace(method=method).solver(derivatives=["a"])([[2, 2]], [0.3, 1, 50]).derivatives
        assert found.ravel() == pytest.approx((1 - np.exp(-2 * np.array([0.3, 1, 50]))) / 2, rel=1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_derivatives_of_a_network_match_finite_differences(method):
    model, times = egfr().replace(rtol=1e-10), [15, 60, 120]
    values = np.array([own.nominal for own in model.parameters.values()])
    steps = 1e-4 * np.diag(values)[:50]
    differences = model.solver()(values + steps, times).values - model.solver()(values - steps, times).values
    solution = egfr().replace(method=method).solver(derivatives=True)(values, times)
    np.testing.assert_allclose(solution.derivatives[0] * values[:50, None, None], differences / 2e-4, atol=2e-5)


EXPRESSIONS = [f"{name}(x)" for name in FUNCTIONS if name not in ("max", "min", "where")]
EXPRESSIONS += ["x^n", "n^x", "x^2.5", "x^-3", "x^7", "n/x", "max(x, n/4, 0.1)", "min(x, n/4)", "where(x > 0.5, -x, n)"]


def test_generated_functions_and_their_slopes_match_numpy():
    outputs = {f"f{index}": text for index, text in enumerate(EXPRESSIONS)}
    model = Ode("m", parameters={"x0": 0, "n": 0}, states={"x": State("x0", 0)}, outputs=outputs)
    x, n = np.random.default_rng(0).uniform([0.05, 0.5], [0.95, 3], (200, 2)).T
    solution = model.solver(derivatives=True)(np.c_[x, n], [0])

    def expected(x, n):
        return np.transpose([evaluate(formula(text), {"x": x, "n": n}) for text in EXPRESSIONS])

    np.testing.assert_allclose(solution.values[..., 0], expected(x, n), rtol=4e-15)
    for index, (dx, dn) in enumerate(1e-7 * np.eye(2)):
        slopes = (expected(x + dx, n + dn) - expected(x - dx, n - dn)) / 2e-7
        np.testing.assert_allclose(solution.derivatives[:, index, :, 0], slopes, rtol=1e-6, atol=1e-7)


FOR_ARM = """
import sys
import llvmlite.binding as llvm
from metamodel import Ode, State
from metamodel.compiled import machine
from metamodel.ode.generate import Generator
from metamodel.ode.switches import Switches

llvm.initialize_all_targets(), llvm.initialize_all_asmprinters()
machine.processor = lambda: ("aarch64-unknown-linux-gnu", "generic", "")
outputs = {f"f{index}": text for index, text in enumerate(sys.argv[1:])}
model = Ode("m", parameters={"x0": 0, "n": 0}, states={"x": State("x0", "-n*x")}, outputs=outputs)
for stiff in (False, True):
    print(Generator(Switches(model.equations), ["x0", "n"]).module(list(outputs), stiff)["code"][18])
"""


def test_code_is_generated_for_arm():
    machines = subprocess.run([sys.executable, "-c", FOR_ARM, *EXPRESSIONS], stdout=subprocess.PIPE, check=True).stdout
    assert machines.split() == [b"183"] * 2  # AArch64, in the header of an ELF file


@pytest.mark.parametrize("text", ["exp(x)", "log(x)", "tanh(x)", "x^n"])
def test_vector_functions_hold_over_their_whole_range(text):
    rng = np.random.default_rng(1)
    x = np.r_[0, 1, -1, 709.7, 710, -745, -760, rng.choice([-1, 1], 3000) * 10 ** rng.uniform(-200, 200, 3000)]
    x = np.r_[x, rng.uniform(-700, 700, 3000)]
    n = rng.choice([0, 1, 2, 3, -1, 0.5, -1.3], len(x))
    model = Ode("m", parameters={"x0": 0, "n": 0}, states={"x": State("x0", 0)}, outputs={"f": text})
    with np.errstate(all="ignore"):
        expected = evaluate(formula(text), {"x": x, "n": n})
    solution = model.solver()(np.c_[x, n], [0])
    np.testing.assert_allclose(solution.values[:, 0, 0], expected, rtol=3e-13 if "^" in text else 1e-15, atol=1e-320)
    assert (solution.ok == np.isfinite(expected)).all()


def test_a_large_network_matches_its_matrix_exponential():
    rng, size = np.random.default_rng(0), 120
    matrix, reactions = np.zeros((size, size)), []
    for source, target in ((i, j) for i in range(size) for j in rng.choice(size, 3) if i != j):
        reactions.append(Reaction(f"x{source} -> x{target}", f"k*{(rate := float(10 ** rng.uniform(-1, 4)))}"))
        matrix[[source, target], source] += -rate, rate
    start = rng.random(size)
    model = Ode("m", parameters={"k": 1}, states={f"x{i}": x for i, x in enumerate(start)}, reactions=reactions)
    solver = model.solver(derivatives=True)
    solution, expected = solver([[1]], [0.5]), expm(0.5 * matrix) @ start
    assert len(solver.module(True).rows), "its factorisation should be done by loops"
    np.testing.assert_allclose(solution.values.ravel(), expected, rtol=1e-6, atol=1e-10)
    np.testing.assert_allclose(solution.derivatives.ravel(), 0.5 * matrix @ expected, rtol=1e-5, atol=1e-7)


def test_a_run_gives_the_same_bits_anywhere_in_a_batch():
    model, rng = egfr().replace(rtol=1e-5, events=[{"time": 20, "add": {"EGF": "dose"}}]), np.random.default_rng(0)
    draws, order = model.draw_parameters(300), rng.permutation(300)
    whole = model.simulate(draws, times=[5, 60])
    assert model.simulate({k: v[order] for k, v in draws.items()}, times=[5, 60]).equals(whole.isel(run=order))
    assert model.simulate({k: v[7] for k, v in draws.items()}, times=[5, 60]).equals(whole.isel(run=[7]))
