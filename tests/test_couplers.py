import numpy as np
import pandas as pd
import pytest
from scipy import stats

from couplers import OWN, Agree, Drive, Set
from metamodel import Clock, Dataset, Evidence, InputError, Metamodel, Network, Variable

CLOCK = Clock(count=3, unit="min")


def model(name, mean=0, sd=1, time=None, **fields):
    return Network(name, time=time, variables={"x": Variable(mean=mean, sd=sd, **fields)})


def test_a_drive_converts_units_and_keeps_its_own_sd():
    models = [model("a", 2, 0.5, unit="mM"), model("b", 900, 30, first={"mean": 300, "sd": 60}, unit="uM")]
    posterior = Metamodel(models, time=CLOCK, couplers=[Drive("b.x", OWN / 3 + 2 * models[0]["x"] / 3)]).infer()
    assert posterior.mean("b.x") == pytest.approx(4000 / 3 + np.array([100, 300, 300]))
    assert posterior.sd("b.x") == pytest.approx(np.hypot(1000 / 3, [60, 30, 30]))
    assert posterior.sd("a.x") == pytest.approx(0.5)


def test_a_drives_sd_holds_in_every_slice_unless_its_first_says_otherwise():
    models = [model("a", 2, 0, unit="mM"), model("b", first={"sd": 9}, unit="uM")]
    plain = Drive("b.x", "a.x + 1[M]", sd="0.1 mM")
    posterior = Metamodel(models, time=CLOCK, couplers=[plain]).infer()
    assert (posterior.mean("b.x"), posterior.sd("b.x")) == (pytest.approx(1_002_000), pytest.approx(100))
    posterior = Metamodel(models, time=CLOCK, couplers=[plain.replace(first={"mean": "own", "sd": 5})]).infer()
    assert (posterior.mean("b.x", 0), posterior.sd("b.x").tolist()) == (0, [5, 100, 100])


def test_mass_and_moles_convert_with_a_molar_mass():
    models = [model("a", 90.08, 0, unit="mg/dL", molar_mass="180.16 g/mol"), model("b", unit="mM")]
    assert Metamodel(models, couplers=[Drive("b.x", "a.x")]).infer().mean("b.x") == pytest.approx(5)


def test_parameters_that_a_drive_cuts_off_are_listed():
    parameter = Variable(mean=1, sd=1, role="parameter")
    cell = Network("b", variables={"k": parameter, "j": parameter, "x": Variable(mean="k", sd=1)})
    for mean, cut in (("a.x", [True, False]), ("(own + a.x)/2", [False, False])):
        assert Metamodel([model("a"), cell], couplers=[Drive("b.x", mean)]).infer().parameters().cut_off.tolist() == cut


def test_an_agreement_pools_by_precision_in_any_order():
    means, sds = np.array([1.0, 2.0, 6.0]), np.array([1.0, 2.0, 0.5])
    models = [model(name, mean, sd) for name, mean, sd in zip("abc", means, sds, strict=True)]
    precision = 1 / (sds**2 + 0.09)
    pooled = precision @ means / precision.sum()
    for order in ("abc", "cab"):
        posterior = Metamodel(models, couplers=[Agree(*(f"{name}.x" for name in order), sd=0.3)]).infer()
        assert [posterior.mean(f"{name}.x") for name in "abc"] == pytest.approx(
            means + sds**2 * precision * (pooled - means)
        )
        assert posterior.log_evidence == 0
        assert posterior.marginals().variable.tolist() == ["a.x", "b.x", "c.x"]


def test_a_finer_clock_does_not_tighten_an_agreement():
    def level(name, mean):
        variables = {"k": Variable(static=True, mean=mean, sd=1), "x": Variable(mean="k", sd=0)}
        return Network(name, variables=variables)

    agreement = Agree("a.x", "b.x", sd=2, timescale="0.5 h")
    for step in (10, 1, 0.1):
        clock = Clock(step=step, count=round(60 / step), unit="min")
        posterior = Metamodel([level("a", 0), level("b", 6)], time=clock, couplers=[agreement]).infer()
        assert posterior.mean("a.k") == pytest.approx(6 / (2 + 2 * 4 / 2))  # it counts twice in the hour


def test_log_evidence_is_given_the_agreements():
    joint = Metamodel([model("a", 0), model("b", 4)], couplers=[Agree("a.x", "b.x", sd=0)])
    assert joint.observe("a.x", 3, sd=1).infer().log_evidence == pytest.approx(stats.norm(2, 1.5**0.5).logpdf(3))


def test_a_loop_of_exact_agreements_says_nothing_twice():
    couplers = [Agree(f"{one}.x", f"{other}.x", sd=0) for one, other in ("ab", "bc", "ca")]
    posterior = Metamodel([model("a", 0), model("b", 1), model("c", 5)], couplers=couplers).infer()
    assert (posterior.mean("c.x"), posterior.sd("c.x")) == pytest.approx((2, 3**-0.5))


def test_an_input_without_a_prior_takes_its_value_from_an_agreement():
    sink = Network("b", variables={"u": Variable(role="input"), "y": Variable(mean="2*u", sd=0)})
    posterior = Metamodel([model("a", 3, 1), sink], couplers=[Agree("b.u", "a.x", sd=2)]).infer()
    assert (posterior.mean("b.y"), posterior.sd("b.y"), posterior.sd("a.x")) == pytest.approx((6, 6, 1))
    assert np.isnan(posterior.overlap("b.y"))
    assert posterior.overlap("b.y", same_inputs=True) == pytest.approx(1)


def test_clocks_meet_by_interpolation():
    slow = model("slow", "60*time", 0, time=Clock(step=0.5, count=3, unit="h"))
    fast = model("fast", time=Clock(step=10, count=7, unit="min"))
    driven = Metamodel([slow, fast], couplers=[Drive("fast.x", "slow.x", sd=0)]).infer()
    assert driven.mean("fast.x") == pytest.approx(np.arange(0, 61, 10))
    agreed = Metamodel([fast, slow], couplers=[Agree("fast.x", "slow.x", sd=0, timescale=1)]).infer()
    assert agreed.mean("fast.x") == pytest.approx([0, 0, 0, 30, 0, 0, 60])
    with pytest.raises(InputError, match="Make its clock longer"):
        Metamodel([slow, model("fast", time=Clock(step=10, count=8, unit="min"))], couplers=[Drive("fast.x", "slow.x")])


def test_set_is_an_intervention_and_evidence_is_not():
    chain = Network("m", variables={"x": Variable(mean=0, sd=1), "y": Variable(mean="x", sd=1)})
    assert Metamodel([chain], couplers=[Set("m.y", value=4)]).infer().mean("m.x") == 0
    assert Metamodel([chain], evidence=[Evidence("m.y", value=4, sd=0)]).infer().mean("m.x") == pytest.approx(2)


def test_set_interpolates_and_holds_only_when_told():
    coupler, clock = Set("a.x", values={3: 0, 0: 0, 1: 2}, sd=0.5), Clock(count=5)
    with pytest.raises(InputError, match=r"couplers\.0\.values: the values run from time 0 to 3.*beyond: hold"):
        Metamodel([model("a")], time=clock, couplers=[coupler])
    posterior = Metamodel([model("a")], time=clock, couplers=[coupler.replace(beyond="hold")]).infer()
    assert (posterior.mean("a.x").tolist(), posterior.sd("a.x", 2)) == ([0, 2, 1, 0, 0], 0.5)


def test_every_form_of_evidence_gives_the_same_posterior(tmp_path):
    (tmp_path / "2024 run.csv").write_text("Time (s);x [uM];SD\n0;1000;500\n0;2000;\n90;3000,0;500\n")
    forms = [
        {0: [1, 2], 1.5: 3},
        Dataset([1, 2, 3], [0, 0, 1.5]),
        pd.DataFrame({"time": [1.5, 0, 0], "value": [3, 2, 1]}),
        str(tmp_path / "2024 run.csv"),
    ]
    joint = Metamodel([model("a", unit="mM")], time=CLOCK)
    for form in forms:
        assert joint.observe("a.x", form, sd=0.5).infer().mean("a.x") == pytest.approx([12 / 9, 2, 2])
    assert joint.observe("a.x", "2000 uM", sd="1000 uM").infer().mean("a.x") == pytest.approx(1)
    assert joint.observe("a.x", [2, 4, 6], sd=1).infer().mean("a.x") == pytest.approx([1, 2, 3])


@pytest.mark.parametrize("values", [{0: True}, [1, True, 2], {0: 10**400}, {"1 min": 2}, [[1, 2], [3]]])
def test_values_that_are_not_numbers_are_refused(values):
    with pytest.raises(InputError, match="must be plain numbers"):
        Evidence("a.x", values=values, sd=1)


@pytest.mark.parametrize(
    ("text", "message"),
    [("time,value (MM)\n0,1\n", "may be mM in capitals"), ("Zeit,x\n0,1\n5,1\n9,1\n", "no column 'time'")],
)
def test_tables_that_would_be_misread_are_refused(tmp_path, text, message):
    (tmp_path / "data.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        Metamodel([model("a", unit="mM")], time=CLOCK).observe("a.x", tmp_path / "data.csv", sd=1)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"couplers": [Drive("b.xx", "a.x")]}, r"couplers\.0\.target: unknown variable 'b\.xx'\. Did you mean 'b\.x'"),
        ({"couplers": [Drive("b.x", "x")]}, r"couplers\.0\.mean: unknown name 'x'\. Did you mean 'a\.x' or 'b\.x'"),
        ({"couplers": [Drive("c.x", "a.x")]}, r"joins a\.x \(mM\) with c\.x \(pmol\)"),
        ({"couplers": [Drive("b.x", "a.x + 1")]}, r"joins 1 \(no unit\) with a\.x \(mM\).*5\[mM\]"),
        ({"couplers": [Drive("b.x", "a.x", sd="1 s")]}, r"couplers\.0\.sd: joins"),
        ({"couplers": [Agree("a.x", "c.x", sd=1, timescale=1)]}, r"joins c\.x \(pmol\) with a\.x \(mM\)"),
        ({"couplers": [Agree("a.x", "b.x", sd=1)]}, r"couplers\.0: 'timescale' is missing"),
        ({"couplers": [Agree("a.x", "a.x", sd=1, timescale=1)]}, "listed twice"),
        ({"couplers": [Drive("b.x", "a.x"), Set("b.x", value=1)]}, r"couplers\.1: b\.x is already .* by couplers\.0"),
        ({"couplers": [Set("c.x", value=1)]}, "calibrated.*agree"),
        ({"couplers": [Set("a.x", values={0: [1, 2], 2: 1})]}, "replicates belong in evidence"),
        ({"couplers": [{"kind": "driv"}]}, r"couplers\.0\.kind: .*Did you mean 'drive'"),
        ({"references": {"r": {"mean": "a.x", "sd": 1}}}, r"references\.r\.mean: joins a\.x \(mM\) with ref\.r"),
        (
            {"evidence": [Evidence("a.x", values={2.5: 1}, sd=1)]},
            r"evidence\.0\.values: time 2\.5 .* outside the clock",
        ),
        ({"evidence": [Evidence("a.x", values=[1, 2], sd=1)]}, "2 values and no times, but a.x has 3 slices"),
        ({"evidence": [Evidence("a.x", value=1)]}, r"evidence\.0: 'sd' is missing"),
        ({"evidence": [{"variable": "a.x", "sd": 1}]}, "exactly one of"),
        (
            {"evidence": [Evidence("a.x", value=1, sd=0), Evidence("a.x", values={1: 1.5}, sd=0)]},
            r"evidence\.1: .*contradictory.*a\.x at time 1.*0\.5\. Give one of them an sd",
        ),
    ],
)
def test_bad_couplers_and_evidence_name_the_place_and_the_fix(parts, message):
    models = [model("a", unit="mM"), model("b", unit="uM"), model("c", unit="pmol", calibrated="calibrated" in message)]
    with pytest.raises(InputError, match=message):
        Metamodel(models, time=CLOCK, **parts).infer()


def driven(mean, unit, mass=None):
    """Each of the substances is at 1 mM."""
    masses = {"G": ("mM", 1, 180), "Gm": ("mg/L", 180, 180), "L": ("mg/L", 90, 90), "unknown": ("mg/L", 50, None)}
    variables = {name: Variable(mean=x, sd=0, unit=u, molar_mass=m) for name, (u, x, m) in masses.items()}
    models = [Network("a", constants={"k": 2}, variables=variables), model("b", unit=unit, molar_mass=mass)]
    return Metamodel(models, couplers=[Drive("b.x", mean)]).infer().mean("b.x")


@pytest.mark.parametrize(
    ("mean", "unit", "mass", "expected"),
    [
        ("20[pM/mM]*a.G", "ng/L", 5808, 20 * 5.808),
        ("a.Gm*20[pM/mM]", "ng/L", 5808, 20 * 5.808),
        ("20[pM/mM]*a.Gm", "pM", 5808, 20),
        ("2[mM/mM]*a.G", "mg/L", 10, 20),
        ("own + 20[pM/mM]*a.G", "ng/L", 5808, 20 * 5.808),
        ("3[pM]*(a.Gm/2[mM])", "pM", None, 1.5),
        ("-a.k*a.G/4*50[%] + 1[mg/L]", "mg/L", None, -44),
        ("0[mM] + a.Gm + a.L", "mM", None, 2),
        ("a.Gm + a.L", "mM", 180, 2),
        ("a.k*(a.G + a.L) - a.Gm", "mg/L", None, 360),
        ("a.L + a.unknown", "mM", 25, 3),
    ],
)
def test_a_molar_mass_converts_only_its_own_substance(mean, unit, mass, expected):
    assert driven(mean, unit, mass) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("mean", "unit", "mass", "message"),
    [
        ("20[pM/mM]*a.G", "ng/mL", None, r"Give b\.x a molar_mass"),
        ("20[pM/mM]*a.unknown", "pM", 5808, r"a\.unknown is in mg/l.*molar_mass"),
        ("a.Gm + a.unknown", "mM", None, "molar_mass"),
        ("2[L]*(a.Gm + a.L)", "mmol", 180, "do not share a molar mass"),
        ("a.L", "mM", 180, "different molar masses"),
    ],
)
def test_a_molar_mass_that_is_not_known_is_asked_for(mean, unit, mass, message):
    with pytest.raises(InputError, match=message):
        driven(mean, unit, mass)


def test_a_bare_timescale_is_in_the_unit_of_the_metamodels_clock():
    models = [model("a"), model("b", time=Clock(step=0.5, count=3, unit="h"))]
    bare, stated = (
        Metamodel(models, time=Clock(count=61, unit="min"), couplers=[Agree("a.x", "b.x", sd=1, timescale=timescale)])
        for timescale in (60, "1 h")
    )
    assert bare.infer().sd("b.x") == pytest.approx(stated.infer().sd("b.x"))


@pytest.mark.parametrize("order", [("a.x", "b.x"), ("b.x", "a.x")])
def test_an_agreement_holds_in_the_slices_that_all_members_cover(order):
    def joint(**clock):
        models = [model("a", 0, time=Clock(count=4, unit="min")), model("b", 2, time=Clock(**clock, unit="s"))]
        return Metamodel(models, couplers=[Agree(*order, sd=0, timescale=1)])

    assert joint(step=60, count=2).infer().mean("a.x") == pytest.approx([1, 1, 0, 0])
    assert joint(start=120, step=60, count=4).infer().mean("b.x") == pytest.approx([1, 1, 2, 2])
    assert joint(start=-120, step=120, count=5).infer().mean("a.x") == pytest.approx([1, 0, 1, 0])
    with pytest.raises(InputError, match="Make the clocks overlap"):
        joint(start=600, step=60, count=4)


def test_a_blank_sd_in_a_set_table_is_the_couplers(tmp_path):
    table = pd.DataFrame({"time": [0, 2, 4], "value": [1, 2, 3], "sd": [1, np.nan, 1]})

    def joint(**sd):
        return Metamodel([model("a", unit="mM")], time=Clock(count=5), couplers=[Set("a.x", values=table, **sd)])

    assert joint(sd="3000 uM").infer().sd("a.x") == pytest.approx([1, 2, 3, 2, 1])
    joint(sd=0).write(tmp_path / "m.yaml")
    assert Metamodel.read(tmp_path / "m.yaml").infer().sd("a.x") == pytest.approx([1, 0.5, 0, 0.5, 1])
    with pytest.raises(InputError, match="'sd' is missing for row 2"):
        joint()


def test_evidence_reads_the_unit_in_a_heading(tmp_path):
    (tmp_path / "g.csv").write_text("t/s,glucose_mg_dl\n60,90\n")
    joint = Metamodel([model("a", unit="mM", molar_mass=180)], time=CLOCK)
    assert joint.observe("a.x", tmp_path / "g.csv", sd=0).infer().mean("a.x", 1) == pytest.approx(5)
