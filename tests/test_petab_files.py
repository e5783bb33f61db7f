"""PEtab problems that are wrong, or saved in other ways."""

import pytest
from petab_files import MEASUREMENTS, OBSERVABLES, PARAMETERS, YAML, write
from sbml_text import DECAY, parameter, reaction, rule, sbml

from metamodel import InputError, read_petab

PRIORS = f"{PARAMETERS}|objectivePriorType|objectivePriorParameters"
RULED = sbml(*DECAY, parameter("r", None, False), rule("r", "2*A"))


def refusal(tmp_path, **parts):
    with pytest.raises(InputError) as caught:
        read_petab(write(tmp_path, **parts))
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("table", "lines", "message"),
    [
        ("parameters", [PARAMETERS, "k|Log10|1|2|1|1"], "Did you mean 'log10'"),
        ("parameters", [PARAMETERS, "k|lin|2|1|1|1"], "is above upperBound"),
        ("parameters", [PARAMETERS, "k|lin||1|1|1"], "needs a lowerBound"),
        ("parameters", [PARAMETERS, "k|log10|-3|3|1|1"], "bounds on the linear scale"),
        ("parameters", [PARAMETERS, "k|log10|0|3|1|1"], "flat in the logarithm from 0 to 3 cannot be normalised"),
        ("parameters", [PARAMETERS, "k|lin|0|inf|1|1"], "cannot be normalised"),
        ("parameters", [PARAMETERS, "k|lin|0|1||0"], "nominalValue is missing"),
        ("parameters", [PARAMETERS, "k|lin|0|1|1,234|0"], "decimal point"),
        ("parameters", [PARAMETERS, "k|lin|0|1|1|2"], "Give 0 or 1"),
        ("parameters", [PARAMETERS, "k|lin|0|1|1|1", "", "k|lin|0|1|1|1"], "also in parameters.tsv, line 2"),
        ("parameters", [PARAMETERS, "K|lin|0|1|1|1"], "Did you mean 'k'"),
        ("parameters", [PARAMETERS, "A|lin|0|1|1|1"], "Set it in the condition table"),
        ("parameters", [PARAMETERS, "r|lin|0|1|1|1"], "given by a rule"),
        ("parameters", [PARAMETERS, "2k|lin|0|1|1|1"], "cannot be a parameterId"),
        ("parameters", [PRIORS, "k|lin|0|1|1|1|lognormal|0;1"], "Did you mean 'logNormal'"),
        ("parameters", [PRIORS, "k|lin|0|1|1|1|normal|"], "two numbers"),
        ("parameters", [PRIORS, "k|lin|0|1|1|1|normal|0;0"], "the width of the prior is 0"),
        ("parameters", [PRIORS, "k|lin|0|1|1|1|uniform|2;3"], "leaves nothing within the bounds"),
        ("parameters", [PRIORS, "k|log10|1|9|1|1|parameterScaleNormal|1000;1"], "Give its logarithm"),
        ("parameters", [f"{PARAMETERS}|ObjectivePriorType"], "Write 'objectivePriorType'"),
        ("parameters", [PARAMETERS.replace("|", ",")], "Separate the cells with tabs"),
        ("conditions", ["conditionId|A|A"], "two columns are named 'A'"),
        ("conditions", ["conditionId|A", "c|dose"], "unknown id 'dose'"),
        ("conditions", ["conditionId|A", "c|2*k"], "is not a number"),
        ("conditions", ["conditionId|A", "c|inf"], "not a finite number"),
        ("conditions", ["conditionId|A", "c|r"], "A → r → A is a cycle"),
        ("observables", [OBSERVABLES, "y|a|1"], "Did you mean 'A'"),
        ("observables", [OBSERVABLES, "y|y|1"], "unknown id 'y'"),
        ("observables", [OBSERVABLES, "y|A|"], "noiseFormula: this is empty"),
        ("observables", [OBSERVABLES, "y|A|1", "A|A|1"], "Rename the observable"),
        ("observables", [OBSERVABLES, "y|A +|1"], "cannot read the formula"),
        ("observables", [OBSERVABLES, "y|Exp(A)|1"], "Did you mean 'exp'"),
        ("observables", [OBSERVABLES, "y|exp(A, 2)|1"], "Give it 1"),
        ("observables", [OBSERVABLES, "y|piecewise(1, A > 1)|1"], "Add one at its end"),
        ("observables", [OBSERVABLES, f"y|{'(' * 2000}A{')' * 2000}|1"], "nested too deep"),
        ("observables", [OBSERVABLES, f"y|{'arcsinh(' * 20}A{')' * 20}|1"], "nested too deep"),
        ("observables", [OBSERVABLES, "y|A*observableParameter2_y|1"], "have a gap"),
        ("observables", [f"{OBSERVABLES}|noiseDistribution", "y|A|1|cauchy"], "Choose from normal, laplace"),
        ("measurements", [MEASUREMENTS, "y|c|1|1", "x|c|1|1"], "unknown observableId 'x'"),
        ("measurements", [MEASUREMENTS, "y|C|1|1"], "Did you mean 'c'"),
        ("measurements", [MEASUREMENTS, "y|c|-1|1"], "Give 0 or more"),
        ("measurements", [MEASUREMENTS, "y|c|1|NaN"], "measurement is missing"),
        ("measurements", [MEASUREMENTS, "y|c|1|1|2"], "which has no name"),
        ("measurements", [f"{MEASUREMENTS}|noiseParameters", "y|c|1|1|0.3"], "y has 0 such placeholders"),
        ("measurements", [f"{MEASUREMENTS}|preEquilibrationConditionId"], "Write 'preequilibrationConditionId'"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_a_fault_is_named_with_its_file_and_line(tmp_path, table, lines, message):
    found = refusal(tmp_path, model=RULED, **{table: lines})
    assert found.startswith(f"{table}.tsv, line {len(lines)}: ")
    assert message in found


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"yaml": YAML.replace(": 1", ": 2.0.0")}, "line 1: format_version: this is PEtab format 2.0.0, and only"),
        ({"yaml": YAML + "  mapping_files: [a.tsv]"}, "belongs to PEtab format 2"),
        ({"yaml": "models: {}"}, "not a PEtab problem"),
        ({"yaml": YAML.replace("sbml_files", "sbml")}, "line 4: problems.0: 'sbml_files' is a required"),
        ({"yaml": YAML.replace("model.xml", "https://example.invalid/m.xml")}, "is not fetched"),
        ({"yaml": YAML.replace("conditions.tsv", "gone.tsv")}, "line 5: problems.0.condition_files: gone.tsv is not"),
        ({"yaml": YAML.replace("model.xml", "model.xml, conditions.tsv")}, "several models"),
        ({"yaml": YAML + YAML.partition("problems:\n")[2]}, "there are 2 problems"),
        ({"yaml": YAML.replace("measurements.tsv", "measurements.tsv, ./measurements.tsv")}, "listed twice"),
        ({"measurements": [MEASUREMENTS]}, "measurements.tsv: there are no measurements"),
        ({"conditions": ["conditionId|k", "c|1"]}, "parameters.tsv, line 2: k is also a column of conditions.tsv"),
        ({"conditions": ["conditionId|a", "c|1"]}, "conditions.tsv: unknown column 'a'. Did you mean 'A'"),
        ({"conditions": ["conditionId|r", "c|1"], "model": RULED}, "a rule of the model gives r"),
        ({"observables": [OBSERVABLES, "y|A|1 - 2"]}, "measurements.tsv, line 2: the noise of y is -1"),
        (
            {
                "conditions": ["conditionId|u", "c|"],
                "model": sbml(*DECAY, parameter("u"), reaction("U", [], ["A"], "u")),
            },
            "conditions.tsv, line 2: u has no value here, and none in the model",
        ),
    ],
)
def test_a_fault_of_the_whole_problem_is_named(tmp_path, parts, message):
    assert message in refusal(tmp_path, **parts)


def test_a_formula_is_never_executed(tmp_path):
    code = f"__import__('pathlib').Path({str(tmp_path / 'ran')!r}).touch()"
    assert "cannot read the formula" in refusal(tmp_path, observables=[OBSERVABLES, f"y|{code}|1"])
    assert "is not a number" in refusal(tmp_path, conditions=["conditionId|A", f"c|{code}"])
    assert not (tmp_path / "ran").exists()


def test_a_problem_with_an_improper_prior_can_still_be_simulated(tmp_path):
    expected = read_petab(write(tmp_path)).log_likelihood()
    problem = read_petab(write(tmp_path, parameters=[PARAMETERS, "k|log10|0|inf|0.5|1"]), estimate=False)
    assert (problem.log_likelihood(), problem.free) == (expected, ())


@pytest.mark.parametrize(
    "save",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\t", " \t ").replace("\n", "\t\t\n\n"),
        lambda text: "".join('"' + line.replace("\t", '"\t"') + '"\n' for line in text.splitlines()),
        lambda text: "".join(f"{index or ''}\t{line}\n" for index, line in enumerate(text.splitlines())),
    ],
)
def test_tables_as_programs_save_them(tmp_path, save):
    expected = read_petab(path := write(tmp_path, yaml=YAML.replace(": 1", ": '1.0.0'"))).log_likelihood()
    for table in tmp_path.glob("*.tsv"):
        table.write_bytes(save(table.read_text()).encode())
    assert read_petab(path).log_likelihood() == expected
