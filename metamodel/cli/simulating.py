"""``metamodel simulate``."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from metamodel.cli.target import parse_overrides
from metamodel.cli.terminal import Stages, counted, plain_warnings, say
from metamodel.errors import InputError, at, unknown
from metamodel.files.document import Document
from metamodel.files.folder import RECORD, ResultsFolder
from metamodel.files.reading import read_models_located, yaml_text
from metamodel.files.record import Provenance, write_outcome
from metamodel.files.syntax import parse
from metamodel.graph import Metamodel
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator

TABLE, SIMULATIONS = "trajectories.csv", "simulations.tsv"
SOLVER_OPTIONS = ("engine", "rtol", "atol", "method", "max_steps", "max_step")
POINTS, MAX_POINTS = 101, 10_000_000


def simulate_file(
    file: Path, name: str | None, settings: Sequence[str], until: float | None, points: int | None, seed: int, out: Path
) -> bool:
    """Run one model, and save its outputs. Returns whether the run succeeded; if not, nothing is written."""
    overrides, file = parse_overrides(settings), file.expanduser()
    if not _is_sbml(file) and _is_petab(file):
        for option, value in (("--until", until), ("--points", points), ("--model", name)):
            if value is not None:
                raise InputError(f"{file} is a PEtab problem, whose tables say what to run. Leave {option} out.")
        return _simulate_petab(file, overrides, seed, out)
    with plain_warnings(), Stages() as announce:
        model, document = (_sbml(file, name, overrides), None) if _is_sbml(file) else _chosen(file, name, overrides)
        times = _times(model, until, points)
        typed = {"target": str(file), "set": overrides, "model": name, "until": until, "points": points}
        alone = Metamodel.model_construct(name=model.name, models={model.name: model})
        provenance = Provenance.of(alone, file if document else None, **typed)
        folder = ResultsFolder(out, provenance.files)
        folder.check([TABLE, RECORD])

        announce("Simulating")
        with ExitStack() as places:
            if document:
                places.enter_context(document.located())
                places.enter_context(at("models"))
            with at(model.name):
                batch = model.batch(times=times, seed=seed)
            outcome = model.run(batch)
        if outcome.status[0] != OK:
            say(f"{model.name} failed: {outcome.status[0]}. Nothing was written. Engine: {outcome.engine}", error=True)
            return False

        with folder.replacing() as draft:
            rows = _write_table(model, batch, outcome, draft / TABLE)
            summary = {"name": model.name, "engine": outcome.engine, "passed": True}
            libraries = ["python-libsbml", "libroadrunner"] if getattr(model, "kind", None) == "sbml" else []
            units = {key: own.unit for key, own in model.available.items() if own.unit and key in outcome.values}
            write_outcome(draft, summary, seed, provenance, libraries, time_unit=model.time_unit, units=units)
    say(f"{model.name}: {counted(len(outcome.values), 'output')} in {counted(rows, 'row')}. Engine: {outcome.engine}")
    say(f"Results are in {out / TABLE}")
    return True


def _simulate_petab(file: Path, overrides: Mapping[str, str], seed: int, out: Path) -> bool:
    """A key of the `overrides` is an option of the solver, or an id in the parameter table."""
    from metamodel.petab import read_petab
    from metamodel.petab.calibration import LIBRARIES
    from metamodel.petab.writing import write_simulations

    with plain_warnings(), Stages() as announce:
        announce("Reading the problem")
        document = Document(str(file))
        document.override(overrides)
        options = {key: document.data.pop(key) for key in SOLVER_OPTIONS if key in document.data}
        problem = read_petab(file, values=document.data, estimate=False, **options)
        provenance = Provenance.of(problem, target=str(file), set=overrides)
        folder = ResultsFolder(out, provenance.files)
        folder.check([SIMULATIONS, RECORD])

        announce("Simulating")
        model, scores = problem.model, {"log_likelihood": problem.log_likelihood(), "chi2": problem.chi2()}
        engine = f"libroadrunner, since {why}" if (why := getattr(model, "obstacle", None)) else "compiled"
        if not math.isfinite(scores["log_likelihood"]):
            say(f"{model.name} failed: {problem.why_failed()}. Nothing was written. Engine: {engine}", error=True)
            return False
        table = problem.simulations()
        with folder.replacing() as draft:
            write_simulations(list(table.columns), table.to_numpy(object).tolist(), draft / SIMULATIONS)
            summary = {"name": model.name, "engine": engine, "passed": True, **scores}
            write_outcome(draft, summary, seed, provenance, LIBRARIES)
    found = f"log likelihood {scores['log_likelihood']:.8g}, chi2 {scores['chi2']:.8g}"
    say(f"{model.name}: {counted(len(table), 'measurement')}, {found}. Engine: {engine}")
    say(f"Results are in {out / SIMULATIONS}")
    return True


def _is_petab(file: Path) -> bool:
    """By its keys, none of which a metamodel file has. The reader of those explains a file that is no YAML."""
    with suppress(InputError):
        data = parse(yaml_text(file))[0]
        return isinstance(data, dict) and bool(data.keys() & {"format_version", "parameter_file", "problems"})
    return False


def _is_sbml(file: Path) -> bool:
    """By its name or, since downloads often have none of the usual endings, by how it starts."""
    if file.suffix.lower() in (".xml", ".sbml", ".omex", ".zip", ".gz"):
        return True
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(200).lstrip(b"\xef\xbb\xbf\xfe\xff\0 \t\r\n").startswith(b"<")
    return False


def _sbml(file: Path, name: str | None, overrides: Mapping[str, str]) -> Simulator:
    """A key is a path into the model's entry in a metamodel file, or the name of a parameter."""
    from metamodel.sbml.model import Sbml, model_name

    if name is not None:
        raise InputError(f"{file} is SBML, and holds one model. Leave --model out.")
    fields = Sbml.model_fields.keys() - {"kind", "file"}
    paths = {key: key if key.partition(".")[0] in fields else f"parameters.{key}" for key in overrides}
    document = Document(str(file), {"name": model_name(file)})
    document.override({paths[key]: value for key, value in overrides.items()})
    try:
        return Sbml(file=file, **document.data)
    except InputError as error:
        if error.place in ((), ("file",)):  # the message names the file and its line
            raise InputError(error.message) from None
        with document.located():
            raise


def _chosen(file: Path, name: str | None, overrides: Mapping[str, str]) -> tuple[Simulator, Document]:
    models, document = read_models_located(file, overrides)
    simulators = {key: model for key, model in models.items() if isinstance(model, Simulator)}
    if name is not None and name not in models:
        raise InputError(f"{file}: {unknown('model', name, models)}")
    if not simulators or (name is not None and name not in simulators):
        raise InputError(f"{file}: {name or next(iter(models))} is not a simulator. Infer it with 'metamodel run'.")
    if name is None and len(simulators) > 1:
        raise InputError(f"{file} holds several models. Choose with --model from {', '.join(simulators)}.")
    if unused := [key for key in ("couplers", "evidence") if document.data.get(key)]:
        say(f"Warning: the model runs alone, without the {' and '.join(unused)} in {file}.", error=True)
    return simulators[name or next(iter(simulators))], document


def _times(model: Simulator, until: float | None, points: int | None) -> Floats | None:
    """None leaves them to the model."""
    if until is None:
        if points is not None or (model.times is None and model.start is not None):
            raise InputError(f"say how long to run {model.name}, as in --until 100.")
        return None
    start = model.start or 0.0
    if not start < until < math.inf:
        raise InputError(f"--until is {until:g}. Give a finite time after the start, {start:g}.")
    if points is not None and not 2 <= points <= MAX_POINTS:
        raise InputError(f"--points is {points}. Give 2 to {MAX_POINTS:,}.")
    count = points or POINTS
    times = start + np.arange(count) * (until - start) / (count - 1)  # gives 0.3, where 3 steps of 0.1 do not
    times[-1] = until
    return times


def _write_table(model: Simulator, batch: Batch, outcome: Outcome, path: Path) -> int:
    """An output that does not vary in time is the same in every row. Returns the number of rows."""
    import pandas as pd

    from metamodel.files.tables import write_table

    columns = {f"{model.name}.time" if name == "time" else name: values[0] for name, values in outcome.values.items()}
    timed = any(values.ndim > 1 for values in outcome.values.values())
    frame = pd.DataFrame({"time": batch.times} | columns) if timed else pd.DataFrame([columns])
    write_table(frame, path)
    return len(frame)
