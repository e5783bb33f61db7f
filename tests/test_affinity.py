"""The affinity as an input model, its other sources, and its study."""

import doctest
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from affinity_files import helix, mmcif, pair, pdb
from test_cli import command, refusal  # noqa: F401
from test_docs import examples

import inputs.affinity.model
from couplers import Agree
from inputs.affinity import Affinity, read_affinities, write_alphafold_job
from metamodel import InputError, Metamodel, Network, Variable, read_models

RT = 0.001987 * 298.15


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pair.pdb").write_text(pdb(pair()))
    Path("rows.csv").write_text("name,Kd (nM),sd_log10,ranking_score,temperature\nEGF,37,1.3,0.57,37\nGrb,5.63,,,\n")


@pytest.fixture(
    params=[{"structure": "pair.pdb", "chains": "A,B"}, {"table": "rows.csv", "row": "EGF"}, {"Kd": "1 nM"}]
)
def model(request):
    return Affinity("m", **request.param)


def test_runs_are_draws_of_the_prediction(model):
    runs = model.simulate(runs=1000, seed=1)
    assert (runs.log10_Kd.mean(), runs.log10_Kd.std()) == pytest.approx((model.log10_Kd, model.sd_log10), abs=0.12)
    np.testing.assert_allclose(runs.Kd, np.exp(runs.dG / (0.001987 * (model.temperature + 273.15))))
    np.testing.assert_allclose(model.simulate({"log10_Kd": [-6, -9]}).Kd, [1e-6, 1e-9])
    for call in (model.updated, model.simulate):
        with pytest.raises(InputError, match="Did you mean 'log10_Kd'"):
            call({"log_Kd": 1})


def test_it_is_written_and_read_back(model):
    for one in (model, model.updated({"log10_Kd": -5})):
        one.write("elsewhere/m.yaml")
        assert read_models("elsewhere/m.yaml")["m"].surrogate() == one.surrogate()
    assert one.simulate(runs=2).log10_Kd.values.tolist() == [-5, -5]


def test_coupling_weighs_it_by_its_precision(model):
    cell = Network("cell", variables={"x": Variable(mean=-8, sd=0.5, static=True)})
    posterior = Metamodel([model, cell], couplers=[Agree(model["log10_Kd"], cell["x"], sd=1e-6)]).infer()
    expected = np.average([model.log10_Kd, -8], weights=[model.sd_log10**-2, 4])
    assert posterior.mean("m.log10_Kd") == pytest.approx(expected)
    assert posterior.backpropagate()["m"].model.log10_Kd == pytest.approx(expected, abs=0.05)


def test_the_temperature_links_dG_and_Kd():
    for temperature in (37, "37 °C", "310.15 K"):
        found = Affinity("m", dG="-41.84 kJ/mol", temperature=temperature)
        assert np.log(found.Kd_M) == pytest.approx(-10 / (0.001987 * 310.15))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "nothing to predict from"),
        ({"Kd": "1 nM", "dG": "-9 kcal/mol"}, "both given"),
        ({"Kd": 5}, "with its unit"),
        ({"dG": "9 kcal/mol"}, "the sign"),
        ({"Kd": "1 nM", "temperature": 298}, "'310 K'"),
        ({"Kd": "1 nM", "sd_log10": 0}, "greater than 0"),
        ({"Kd": "1 nM", "chains": "A,B"}, "goes with structure"),
        ({"structure": "absent.pdb"}, "cannot be read"),
        ({"table": "rows.csv"}, "Choose one"),
        ({"table": "rows.csv", "row": "egf"}, "Did you mean 'EGF'"),
        ({"table": "rows.csv", "row": "EGF", "temperature": 25}, "line 2: the row is at 37"),
    ],
)
def test_bad_fields_are_refused(fields, message):
    with pytest.raises(InputError, match=message):
        Affinity("m", **fields)


def test_a_table_gives_a_model_for_each_row():
    found = [(m.name, m.Kd_M * 1e9, m.sd_log10, m.temperature) for m in read_affinities("rows.csv").values()]
    assert found == [("EGF", pytest.approx(37), 1.3, 37), ("Grb", pytest.approx(5.63), 1.4, 25)]
    assert [m.sd_log10 for m in read_affinities("rows.csv", sd_log10=0.8).values()] == [1.3, 0.8]


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("Kd (µM);sd (decades)", "0,1;0,5"),
        ("KD_nM;sd_log10", "100;0.5"),
        ("Kd [mol/L];sd_log10", "1E-07;0.5"),
        ("pKd;sd_log10", "7;0.5"),
        ("ΔG (kcal mol-1);sd (kcal/mol)", f"{RT * np.log(1e-7)};{RT * np.log(10) / 2}"),
        ("dG_kJ_mol;Kd_M;sd_log10", f"{4.184 * RT * np.log(1e-7)};1.1e-7;0.5"),
    ],
)
def test_headings_give_the_units(heading, cells):
    Path("one.csv").write_text(f"protein;{heading};remark\nx;{cells};new\n", "utf-8")
    found = read_affinities("one.csv")["x"]
    assert (found.log10_Kd, found.sd_log10, found.unread) == (pytest.approx(-7), pytest.approx(0.5), ("remark",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,Kd\nx,5", "has no unit"),
        ("name,Kd (nM),sd\nx,5,1", "'sd' has no unit"),
        ("name,Kd (nM),sd (nM)\nx,5,1", "cannot be in nM"),
        ("name,Kd (nM),dG (kcal/mol)\nx,5,-5", "differ by"),
        ("name,Kd (nM)\nx,5\nx,6", "line 3: 'x' names two rows"),
        ("name,Kd (nM)\nx,5\ny,", "line 3: this row has no dG or Kd"),
        ("name,Kd (nM)\nx,0", "above 0"),
        ("name,Kd (nM)\nx,5\nTotal,5", "'Total' is no prediction"),
        ("name,score\nx,5", "no predictions"),
    ],
)
def test_a_doubtful_table_is_refused(text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_affinities("bad.csv")


def test_a_prediction_becomes_a_data_set():
    models = read_affinities("rows.csv")
    data = models["EGF"].measurements("koff/kon", unit="uM", power="ranking_score")
    assert (data.name, data.unit, data.base, data.power, data.sd.value) == ("EGF", "uM", 10, 0.57, 1.3)
    assert data.data.values == pytest.approx([0.037])
    assert Affinity("m", Kd="1 nM", ranking_score=1.2).measurements("K", power="ranking_score").power == 1
    with pytest.raises(InputError, match="no ranking score"):
        models["Grb"].measurements("K", power="ranking_score")


LAYOUTS = {
    "server": "fold_my_job_{what}_{n}",
    "local": "my_job/seed-7_sample-{n}/{what}",
    "newer local": "my_job/seed-7_sample-{n}/my_job_seed-7_sample-{n}_{what}",
}


def fold(layout, scores=(0.4, 0.8, 0.6)):
    for n, score in enumerate(scores):
        summary = json.dumps({"ranking_score": score, "iptm": 0.5})
        for what, suffix, text in (("model", ".cif", mmcif(pair(n))), ("summary_confidences", ".json", summary)):
            path = Path("result", layout.format(what=what, n=n) + suffix)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
            path.with_name(f"._{path.name}").write_bytes(b"\0\5\26\7")  # as macOS leaves them
    return shutil.make_archive("result", "zip", "result")


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_best_ranked_model_is_taken(layout):
    Path("best.pdb").write_text(pdb(pair(1)))
    for result in (fold(LAYOUTS[layout]), "result"):
        found = Affinity("m", alphafold=result)
        assert (found.ranking_score, found.fold.candidates) == (0.8, 3)
        assert found.dG_kcal_mol == Affinity("m", structure="best.pdb").dG_kcal_mol


def test_jobs_are_not_mixed():
    fold(LAYOUTS["server"])
    fold("fold_other_{what}_{n}", [0.9])
    fold("fold_clash_{what}_{n}", [-99.2])
    assert Affinity("m", alphafold="result", job="my_job").ranking_score == 0.8
    Path("result/fold_other_model_0.cif").unlink()
    for job, message in ((None, "3 jobs"), ("clash", "clashing"), ("other", "is missing")):
        with pytest.raises(InputError, match=message):
            Affinity("m", alphafold="result", job=job)


@pytest.mark.parametrize("given", ["two.fasta", ["MKVL", "haeg"], {"a": "MKVL", "b": "HAEG"}, ">x\nMKVL:HAEG"])
def test_the_job_has_the_servers_form(given):
    Path("two.fasta").write_bytes(b"\xef\xbb\xbf>sp|P1|a, b: c\r\n1 MK\r\nvl*\r\n\r\n>b\r\nHAEG")
    write_alphafold_job(given, "job.json", name="pair")
    chains = [{"proteinChain": {"sequence": sequence, "count": 1}} for sequence in ("MKVL", "HAEG")]
    job = {"name": "pair", "modelSeeds": [], "sequences": chains, "dialect": "alphafoldserver", "version": 1}
    assert json.loads(Path("job.json").read_text()) == [job]


@pytest.mark.parametrize(
    ("given", "message"),
    [(["MKV"], "two sequences"), ("MKV,HAXG", "'X' at position 3"), (["ACGT" * 9, "MK"], "DNA"), ("pair.pdb", "FASTA")],
)
def test_bad_sequences_are_refused(given, message):
    with pytest.raises(InputError, match=message):
        write_alphafold_job(given, "job.json")


@pytest.mark.parametrize("chains", ["N,Y", "1,2"])
def test_the_study_writes_a_table_that_reads_back(command, chains):  # noqa: F811
    water = helix("W", 30)[0]._replace(residue="HOH")
    Path("x.pdb").write_text(pdb([a._replace(chain=chains[0 if a.chain == "A" else 2]) for a in pair()] + [water]))
    result = command("run", "affinity", "--set", "structure=x.pdb", "--set", f"chains={chains}", "--out", "out")
    assert result.status == 0
    assert "left out: water (1)" in result.out
    [row], expected = pd.read_csv("out/affinity.csv").itertuples(), Affinity("m", structure="pair.pdb")
    assert (row.dG_kcal_mol, RT * np.log(row.Kd_M)) == pytest.approx([expected.dG_kcal_mol] * 2)
    assert row.sd_log10 == 1.4
    assert pd.read_csv("out/left_out.csv").name.tolist() == ["HOH"]
    assert Affinity("m", table="out/affinity.csv").log10_Kd == pytest.approx(expected.log10_Kd)


def test_the_study_takes_the_other_sources(command):  # noqa: F811
    def run(setting):
        return command("run", "affinity", "--set", setting, "--out", "out")

    assert "EGF: Kd is about 37 nM at 37 °C" in run("table=rows.csv").out
    assert "ipTM is 0.5" in run(f"alphafold={fold(LAYOUTS['server'])}").out
    assert run("sequences=MKVL,HAEG").status == 0
    assert len(json.loads(Path("out/alphafold_job.json").read_text())[0]["sequences"]) == 2
    assert refusal(run("structure=rows.csv")).startswith("affinity, --set structure: ")


def test_the_examples_run():
    Path("complex.pdb").write_text(pdb(pair()))
    assert examples("docs/affinity.md")["posterior"].sd("binding.log10_Kd") < 1.4
    failed, attempted = doctest.testmod(inputs.affinity.model)
    assert attempted > failed == 0
