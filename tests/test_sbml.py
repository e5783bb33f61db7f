"""What SBML means: small models against closed forms, on both engines."""

import math
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import numpy as np
import pytest
from sbml_text import DECAY, GROWING, T, event, function, initially, mathml, parameter, reaction, rule, sbml, species

from metamodel.errors import InputError
from metamodel.input_models.batch import FailedRunsWarning
from metamodel.sbml import SbmlWarning, engines, read_sbml


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "m.xml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_sbml(tmp_path / "m.xml", **options)

    return read


@pytest.fixture(params=["compiled", "roadrunner"])
def engine(request):
    return request.param


@pytest.fixture
def check(read, engine):
    """Compares outputs with their closed forms, on each engine in turn."""

    def check(text, expected, *, options=None, times=T, **run):
        result = read(text, engine=engine, **options or {}).simulate(times=times, outputs=expected, **run)
        assert engine in result.engine
        for name, values in expected.items():
            assert result[name].values == pytest.approx(np.broadcast_to(values, result[name].shape), 1e-6, 1e-7), name

    return check


def test_reactions_with_local_parameters_and_stoichiometry(check):
    split = reaction("R", ["A"], ['B stoichiometry="2.5" constant="true"', "E"], "k*A*F", k=1)
    text = sbml(
        species("A", 3),
        species("B", 0),
        species("E", boundary=True),
        species("F", boundary=True, constant=True),
        parameter("k", 99),
        split,
    )
    A = 3 * np.exp(-T / 2)
    check(text, {"A": A, "B": 2.5 * (3 - A), "E": 1, "F": 1, "R": A, "k": 99, "R:k": 1, "cell": 2})
    check(text, {"A": 5 * np.exp(-3 * T)}, parameters={"R:k": 2, "init(A)": 5, "init(F)": 6, "cell": 4})


@pytest.mark.parametrize("only", [False, True])
@pytest.mark.parametrize("kind", ["Amount", "Concentration"])
def test_amounts_and_concentrations(check, kind, only):
    text = sbml(species("A", 3, kind, only=only), reaction("R", ["A"], [], "A"))
    size, start = np.array([[2], [5]]), np.array([[3], [7]])
    amount = start * (size if kind == "Concentration" else 1) * np.exp(-T / (1 if only else size))
    check(text, {"amount(A)": amount, "A": amount / size}, parameters={"cell": size, "init(A)": start})


@pytest.mark.parametrize("growth", [rule("cell", "1", "rate"), rule("cell", "2 + time")])
def test_a_growing_compartment_dilutes(check, growth):
    parts = species("A", 3), species("B", 3, boundary=True)
    text = sbml(*parts, reaction("R", ["A"], [], "cell*A"), growth, **GROWING)
    check(text, {"A": 6 * np.exp(-T) / (2 + T), "B": 6 / (2 + T), "cell": 2 + T})


def test_a_rate_rule_is_for_the_concentration(check, read):
    parts = species("C", 3), rule("C", "-C", "rate")
    check(sbml(*parts, rule("cell", "1", "rate"), **GROWING), {"C": 3 * np.exp(-T)})
    model = read(sbml(*parts, rule("cell", "2 + time"), **GROWING))
    assert model.simulate(times=T)["C"].values[0] == pytest.approx(3 * np.exp(-T))
    with pytest.raises(InputError, match="libroadrunner miscounts C"):
        model.replace(engine="roadrunner").simulate(times=T)


def test_conversion_factors(check):
    parts = species("A", 3), species("B", 0, more='conversionFactor="own"'), parameter("all", 2), parameter("own", 5)
    text = sbml(*parts, reaction("R", ["A"], ["B"], "A"), model='conversionFactor="all"')
    check(text, {"A": 3 * np.exp(-T), "B": 7.5 * (1 - np.exp(-T))})


def test_stoichiometries_with_ids(check):
    products = ['A id="n" stoichiometry="3" constant="true"', 'B id="m" constant="false"', 'C id="o" constant="true"']
    parts = (
        *(species(id, 0) for id in "ABC"),
        reaction("R", [], products, "2"),
        rule("m", "time"),
        initially("o", "2*n"),
    )
    check(sbml(*parts), {"A": 4 * T, "B": T**2 / 2, "C": 8 * T}, parameters={"n": 4})


def test_rules_functions_and_initial_assignments(check):
    functions = function("hill", "lambda(x, k, x/(k + x))"), function("twice", "lambda(k, x, 2*hill(k, x))")
    variables = parameter("y", constant=False), parameter("z", constant=False), parameter("first"), species("S", None)
    rules = rule("y", "twice(z, 1) + first"), rule("z", "k", "rate"), rule("S", "y*2")
    text = sbml(*functions, *DECAY, *variables, *rules, initially("z", "first - 2"), initially("first", "A + time"))
    y = 2 * (1 + T / 2) / (2 + T / 2) + 3
    check(text, {"y": y, "first": 3, "S": 2 * y, "amount(S)": 4 * y})


def test_rate_of(check):
    variables = (parameter(id, constant=False) for id in "xyz")
    rates = rule("x", "rateOf(A)"), rule("y", "rateOf(cell)"), rule("z", "rateOf(k)")
    check(sbml(*DECAY, *variables, *rates), {"x": -1.5 * np.exp(-T / 2), "y": 0, "z": 0})
    diluted = species("A", 3), parameter("x", constant=False), rule("cell", "1", "rate"), rule("x", "rateOf(A)")
    check(sbml(*diluted, reaction("R", [], ["A"], "1"), **GROWING), {"x": -4 / (2 + T) ** 2})


def test_the_functions_of_mathml(check):
    x, big = 0.3, 1.7
    expected = {f"{name}(x)": getattr(np, name)(x) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp")}
    expected |= {f"{name}(-x)": getattr(np, name)(-x) for name in ("arcsin", "arccos", "arctan", "arcsinh", "arctanh")}
    for name, inverse in {
        "sec": "cos",
        "csc": "sin",
        "cot": "tan",
        "sech": "cosh",
        "csch": "sinh",
        "coth": "tanh",
    }.items():
        argument = x if name == "sech" else big
        expected[f"{name}(x)"] = 1 / getattr(np, inverse)(x)
        expected[f"arc{name}({argument}*one)"] = getattr(np, f"arc{inverse}")(1 / argument)
    expected |= {"arccosh(big)": math.acosh(big), "ln(x)": math.log(x), "log10(x)": math.log10(x), "log(2, 8*one)": 3}
    expected |= {"sqrt(x)": x**0.5, "root(3, 8*one)": 2, "x^big": x**big, "abs(-x)": x, "factorial(5)": 120}
    expected |= {"floor(-big)": -2, "ceil(-big)": -1, "quotient(-7*one, 2)": -3, "rem(-7*one, 2)": -1}
    expected |= {"min(big, x, 1)": x, "max(x, big, 1)": big, "pi*exponentiale": math.pi * math.e, "plus() + times()": 1}
    expected |= {"avogadro/1e23": 6.02214179, "piecewise(1, x > 1, 2, x > 0, 3, x > -1, 4)": 2}
    truths = {"x < 1 < big": 1, "lt(x, 2, big)": 0, "x < 1 && big < 1": 0, "x < 1 || false": 1, "!(x == big)": 1}
    truths |= {"xor(x < 1, true, big >= 1)": 1, "implies(x != x, false)": 1, "implies(true, big <= x)": 0}
    expected |= {f"piecewise(1, {condition}, 0)": value for condition, value in truths.items()}
    parts = [part for n, f in enumerate(expected) for part in (parameter(f"y{n}", constant=False), rule(f"y{n}", f))]
    text = sbml(parameter("x", x), parameter("big", big), parameter("one", 1), *parts)
    check(text, {f"y{n}": value for n, value in enumerate(expected.values())})


def test_ids_that_mean_something_elsewhere(check):
    parts = species("lambda", 0), species("pi", 2, boundary=True), parameter("time", 3), parameter("time_", 5)
    text = sbml(*parts, reaction("exp", [], ["lambda"], "_time*_pi*time + time_ + pi"))
    check(text, {"lambda": (4 * T**2 + (5 + math.pi) * T) / 2, "time__": 4}, parameters={"time__": 4})


def test_long_and_deep_formulas(read):
    apply = "<apply><{}/>".format
    nested = "".join(apply("minus" if n % 2 else "times") + "<ci>one</ci>" for n in range(1500))
    pieces = "".join(f"<piece><cn>{n}</cn>{apply('lt')}<ci>A</ci><cn>{n}.5</cn></apply></piece>" for n in range(1200))
    formulas = {
        "total": apply("plus") + "<ci>A</ci>" * 3000 + "</apply>",
        "product": apply("times") + "<ci>one</ci>" * 3000 + "</apply>",
        "nested": nested + "<ci>A</ci>" + "</apply>" * 1500,
        "steps": f"<piecewise>{pieces}</piecewise>",
    }
    parts = [part for id in formulas for part in (parameter(id, constant=False), rule(id, f"{id}_"))]
    text = sbml(*DECAY, parameter("one", 1), *parts)
    for id, formula in formulas.items():
        text = text.replace(f"<ci> {id}_ </ci>", formula)
    result = read(text).simulate(times=[0, 1], outputs=formulas).isel(run=0, time=0)
    assert [result[id].item() for id in formulas] == pytest.approx([9000, 1, 3, 3])


def test_level_1(check):
    text = """<sbml xmlns="http://www.sbml.org/sbml/level1" level="1" version="2"><model name="m">
    <listOfCompartments><compartment name="cell" volume="2"/></listOfCompartments>
    <listOfSpecies><species name="A" compartment="cell" initialAmount="6"/>
      <species name="B" compartment="cell" initialAmount="0"/></listOfSpecies>
    <listOfParameters><parameter name="x" value="0"/><parameter name="y" value="0"/></listOfParameters>
    <listOfRules><parameterRule name="x" formula="log(A) + log10(100) + pow(2, 2) + sqrt(4)"/>
      <parameterRule name="y" formula="2" type="rate"/></listOfRules>
    <listOfReactions><reaction name="R"><listOfReactants><speciesReference species="A"/></listOfReactants>
      <listOfProducts><speciesReference species="B" stoichiometry="3" denominator="2"/></listOfProducts>
      <kineticLaw formula="k*A"><listOfParameters><parameter name="k" value="1"/></listOfParameters></kineticLaw>
    </reaction></listOfReactions></model></sbml>"""
    A = 3 * np.exp(-T)
    check(text, {"A": A, "B": 1.5 * (3 - A), "x": np.log(A) + 8, "y": 2 * T}, parameters={"R:k": 2})


def test_level_2_with_stoichiometry_math(check):
    text = f"""<sbml xmlns="http://www.sbml.org/sbml/level2/version4" level="2" version="4"><model>
    <listOfCompartments><compartment id="cell" size="2"/><compartment id="dot" spatialDimensions="0"/>
    </listOfCompartments>
    <listOfSpecies><species id="A" compartment="cell" initialAmount="0"/>
      <species id="N" compartment="dot" initialAmount="1"/></listOfSpecies>
    <listOfParameters><parameter id="n" value="3"/></listOfParameters>
    <listOfReactions><reaction id="R"><listOfProducts><speciesReference species="N"/>
      <speciesReference species="A"><stoichiometryMath>{mathml("n*time")}</stoichiometryMath></speciesReference>
      </listOfProducts><kineticLaw>{mathml("2")}</kineticLaw></reaction></listOfReactions>
    <listOfEvents><event><trigger>{mathml("time >= 0")}</trigger><listOfEventAssignments>
      <eventAssignment variable="N">{mathml("9")}</eventAssignment></listOfEventAssignments></event></listOfEvents>
    </model></sbml>"""
    check(text, {"A": 2 * T**2, "N": 1 + 2 * T}, parameters={"n": 4})


def test_a_short_pulse_is_not_stepped_over(check):
    clock = parameter("t", constant=False), rule("t", "time"), parameter("on", 1)
    text = sbml(species("A", 0), *clock, reaction("R", [], ["A"], "piecewise(2e4, t - on >= 0 && on + 1e-4 > t, 0)"))
    check(text, {"A": [[0, 1], [0, 1], [0, 0]]}, parameters={"on": [1.2345, 777.7, 2000]}, times=[0, 1000])


@pytest.mark.parametrize(
    ("trigger", "initial", "fired"),
    [
        ("time >= when", "true", [T < 0, T < 0, T >= 1.25]),
        ("time >= when", "false", [T >= 0, T >= 0, T >= 1.25]),
        ("when < time", "true", [T < 0, T > 0, T > 1.25]),
        ("2*t - when > when", "false", [T >= 0, T > 0, T > 1.25]),
        ("time < when", "false", [T < 0, T < 0, T >= 0]),
        ("time < when", "true", [T < 0, T < 0, T < 0]),
    ],
)
def test_events_at_known_times(check, trigger, initial, fired):
    clock = parameter("t", constant=False), rule("t", "time"), parameter("when", 1)
    text = sbml(species("A", 1), *clock, event(trigger, initial=initial, A="A + 2"))
    check(text, {"A": 1 + 2 * np.array(fired)}, parameters={"when": [-1, 0, 1.25]})


def test_an_output_at_the_time_of_an_event(check):
    text = sbml(species("A", 0), species("B", 0), event("time >= 1", A="1"), event("time > 2", B="1"))
    check(text, {"A": 1.0 * (T >= 1), "B": 1.0 * (T > 2)})


def test_events_assign_parameters_and_sizes(check):
    parts = species("A", 3), species("B", 1), species("C", 1), parameter("k", 0, constant=False)
    text = sbml(
        *parts, reaction("R", ["A"], [], "cell*k*A"), event("time >= 1.2", k="1", cell="4", B="B + k + 4"), **GROWING
    )
    after = T > 1.2
    expected = {
        "A": np.where(after, 1.5 * np.exp(1.2 - T), 3),
        "B": 1 + 1.5 * after,
        "C": 1 - 0.5 * after,
        "k": 1 * after,
    }
    check(text, expected)


def test_events_at_one_time_read_the_values_from_before_it(read):
    parts = species("A", 1), species("B", 2), parameter("when", 1)
    model = read(sbml(*parts, event("time >= 1.2", A="B"), event("time >= when", B="A")))
    apart, together = (model.simulate({"when": when}, times=[3]) for when in (2, 1.2))
    assert (apart["A"].item(), apart["B"].item(), together["A"].item(), together["B"].item()) == (2, 2, 2, 1)
    assert apart.engine.startswith("compiled")
    assert "happen at once" in together.engine
    with pytest.raises(InputError, match=r"happen at once.*Use simulate"):
        model.solver()([own.nominal for own in model.updated({"when": 1.2}).parameters.values()], [3])


@pytest.mark.parametrize(
    ("part", "reason", "expected"),
    [
        (event("A > 1.2", A="0"), "trigger of the event on line", T % 1.2),
        (event("time >= 1", delay="0.7", early="false", A="A - 1"), "has a delay", T - (T > 1.7)),
        (event("time >= 1.2", priority="1", A="0"), "has a priority", T - 1.2 * (T > 1.2)),
        (reaction("P", [], ["A"], "piecewise(20, time - floor(time) < 0.1, 0)"), "switches", T + np.ceil(T)),
        (reaction("P", [], ["A"], "factorial(cell)"), "factorial", 2 * T),
    ],
)
def test_the_rest_runs_on_libroadrunner_and_says_why(read, monkeypatch, part, reason, expected):
    text = sbml(species("A", 0), reaction("R", [], ["A"], "2"), part)
    result = read(text).simulate(times=T)
    assert result.engine.startswith("libroadrunner, since")
    assert reason in result.engine
    assert result["A"].values[0] == pytest.approx(expected, abs=1e-6)
    for attempt in (
        lambda: read(text, engine="compiled").simulate(times=T),
        lambda: read(text, equilibrate=True).simulate(times=T),
        lambda: read(text).simulate(times=T, derivatives=True),
        lambda: read(text).steady_state(),
    ):
        with pytest.raises(InputError, match=reason):
            attempt()
    monkeypatch.setattr(engines, "installed", lambda: False)
    with pytest.raises(InputError, match=r'pip install "libroadrunner>='):
        read(text).simulate(times=T)


def test_a_network_that_is_too_dense_falls_back(read, monkeypatch):
    from metamodel.input_models.ode_base import OdeModel
    from metamodel.ode import solver

    def refuse(*_):
        raise solver.TooDenseError("too dense")

    monkeypatch.setattr(OdeModel, "run", refuse)
    model = read(sbml(*DECAY))
    assert model.has_fallback
    assert not model.replace(engine="compiled").has_fallback
    assert "densely connected" in model.simulate(times=T).engine


def test_an_initial_assignment_follows_its_parameters(check, read, tmp_path):
    text = sbml(species("A", 1, "Amount", only=True), parameter("D", 5), initially("A", "2*D"))
    check(text, {"amount(A)": [[10], [4], [6]]}, parameters={"D": [5, 2, 3]})
    read(text).updated({"D": 2}).write(tmp_path / "new.xml")
    check((tmp_path / "new.xml").read_text(), {"amount(A)": 4})
    with pytest.raises(InputError, match=r"a formula in m\.xml gives init\(A\)"):
        read(text, parameters={"init(A)": 1})


def test_a_run_leaves_nothing_behind(read, engine):
    parts = species("A", 1), parameter("D", 5), parameter("k", 1, constant=False), initially("A", "D/cell")
    events = event("time >= 1", k="3*k"), event("time >= 0", initial="false", A="A + D")
    model = read(sbml(*parts, reaction("R", ["A"], [], "k*A*own", own=1), *events), engine=engine)
    values = {"D": [2, 9e6, 2], "cell": [3, 1, 3], "init(k)": [0.5, 2, 0.5], "R:own": [2, 1, 2]}
    first, second = (
        model.simulate(dict(order), times=T)["A"].values for order in (values.items(), reversed(values.items()))
    )
    assert first[0, 0] == pytest.approx(2 / 3 + 2)
    assert (first[0] == first[2]).all()
    assert (first == second).all()


def test_a_reset_forgets_events_and_follows_initial_values(read):
    parts = species("B", 0), species("C", 1, "Amount", boundary=True), parameter("x", 1, constant=False)
    events = (
        event("A < 1", delay="3", B="B + 1"),
        event("time >= 0", initial="false", x="x + k"),
        event("time > 1", cell="4"),
    )
    model = read(sbml(*DECAY, *parts, *events, **GROWING), outputs=["A", "B", "C", "x"])
    values = {"k": [0.3, 2, 0.3, 1], "init(A)": [3, 4, 3, 9], "init(C)": [2, 5, 2, 1], "init(x)": [7, 8, 7, 0]}
    together = model.simulate(values, times=T)
    for run in range(4):
        alone = model.simulate({name: own[run] for name, own in values.items()}, times=T)
        assert (together.isel(run=run).to_dataarray() == alone.isel(run=0).to_dataarray()).all()


def test_inputs(check):
    text = sbml(species("A", 0), species("U", 3), parameter("k", 1), reaction("R", ["U"], ["A"], "cell*k*U*c", c=1))
    options = {"inputs": ["U", "k", "R:c"]}
    check(text, {"A": 3 * T, "U": 3, "k": 1}, options=options)
    check(text, {"A": [1, 3]}, options=options, inputs={"U": {0: 0, 1: 2, 3: 0}}, times=[1, 3])
    rows = ([-1, 1, 3], [[0, 2, 0], [0, 4, 0]])
    check(text, {"A": [[21], [42]]}, options=options, inputs={"k": rows, "R:c": 2}, times=[3])
    pulse = {"k": {"values": {0: 0, 400: 1e3, 400.001: 0}, "interpolation": "step", "beyond": "hold"}}
    check(text, {"A": 3}, options={"inputs": pulse | {"U": {}}}, times=[1000])


def test_an_input_overrides_what_the_file_says(read, engine):
    variables = parameter("x", constant=False), parameter("y", constant=False), initially("y", "4*k")
    text = sbml(*DECAY, *variables, rule("x", "time"), event("time > 1", y="0"))
    with pytest.warns(SbmlWarning, match="y is an input"):
        model = read(text, inputs=["x", "y"], outputs={"sum": "x + y + time"}, engine=engine)
    assert model.simulate(inputs={"x": 5}, times=T)["sum"].values[0] == pytest.approx(7 + T)
    with pytest.raises(InputError, match="the input x has no values"):
        model.simulate(times=T)


def test_an_input_can_trigger_an_event(read):
    model = read(
        sbml(species("A", 0), parameter("u", 0), event("u > 1", A="time")), inputs={"u": {"interpolation": "step"}}
    )
    assert model.simulate(inputs={"u": {0: 0, 1.5: 2, 1.5001: 0, 9: 0}}, times=[9])["A"].item() == pytest.approx(1.5)


def test_a_failed_solve_is_a_status(read, engine, capfd):
    model = read(sbml(species("y", 1), parameter("k", 1), rule("y", "k*y^2", "rate")), engine=engine)
    with pytest.warns(FailedRunsWarning):
        result = model.simulate({"k": [0.5, 2, 0.5]}, times=[0, 1])
    assert result.ok.values.tolist() == [True, False, True]
    assert float(result.status.values[1].rpartition("at time ")[2]) == pytest.approx(0.5, abs=1e-3)
    assert result["y"].values[:, 1] == pytest.approx([2, np.nan, 2], nan_ok=True)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("scale", [1e-15, 1e12])
def test_units_do_not_change_the_accuracy(read, engine, scale):
    text = sbml(species("A", 0), reaction("R", [], ["A"], f"{scale}*2*cos(40*time)"))
    result = read(text, engine=engine).simulate(times=T)
    assert result["A"].values[0] * 40 / scale == pytest.approx(np.sin(40 * T), abs=1e-5)


def test_executors_give_the_same_numbers(read):
    model, values = read(sbml(*DECAY), engine="roadrunner"), {"k": np.linspace(0, 1, 40)}
    alone = model.simulate(values, times=T)
    for executor in (ThreadPoolExecutor(2), ProcessPoolExecutor(1, get_context("spawn"))):
        with executor:
            assert model.simulate(values, times=T, executor=executor).identical(alone)


def test_derivatives(read):
    result = read(sbml(*DECAY)).simulate(times=T, derivatives=["k", "init(A)"])
    assert result["A.derivative"].values[0] == pytest.approx(np.array([-3 * T, T**0]) * np.exp(-T / 2), abs=1e-6)
