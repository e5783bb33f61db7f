"""An external program as an input model."""

import os
import shlex
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from metamodel.batches import Run, RunError, Task, run_batch
from metamodel.batches.fingerprint import file_digests, file_stamps, fingerprint
from metamodel.batches.processes import STDERR, STDOUT, execute, last_words
from metamodel.batches.run import attempt
from metamodel.data import read_table
from metamodel.errors import InputError, at
from metamodel.files.atomic import unwritable
from metamodel.files.names import file_stems
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.program_text import filled, input_table, outputs_in, placeholders
from metamodel.input_models.signal import Floats
from metamodel.input_models.simulator import Simulator
from metamodel.spec import FOLDER, File, Real

SUPPLIED = ("seed", "times", "until")
"""Placeholders beside the parameters and inputs."""
TIMES = "metamodel-times.txt"


def _command(given: object) -> tuple[str | Path, ...]:
    """The arguments as text. A program beside the metamodel file is a path, so that it is written relative to it."""
    if isinstance(given, str):
        words = given.split()
        with suppress(ValueError):
            words = shlex.split(given)
        raise InputError(f"no shell runs the command, so give a list of arguments: {words}.")
    if not isinstance(given, list | tuple) or not given:
        raise InputError(f"expected a list of the program and its arguments, but got {given!r:.60}.")
    for place, word in enumerate(given):
        if not isinstance(word, str | Path):
            raise InputError(f"an argument is text, but this is {word!r:.60}. Put it in quotes.", (place,))
    program = Path(given[0]).expanduser()
    beside = (FOLDER.get() / program).absolute()
    local = isinstance(given[0], Path) or (
        not program.is_absolute() and (program.name != given[0] or (beside.is_file() and os.access(beside, os.X_OK)))
    )
    rest = (word if isinstance(word, str) else str((FOLDER.get() / word).absolute()) for word in given[1:])
    return (beside if local else str(program), *rest)


def _inside(name: str) -> str:
    if (path := PurePath(name)).anchor or ".." in path.parts or not path.parts:
        raise InputError(f"{name!r} is not inside the run's folder. Give a name such as 'data.csv'.")
    return name


def _named(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    named = {PurePath(str(file)).name: file for file in given}
    if len(named) < len(given):
        raise InputError("two have the same name. Give a mapping from each one's name in the run's folder to its path.")
    return named


Inside = Annotated[str, AfterValidator(_inside)]
Placed = Annotated[dict[Inside, File], BeforeValidator(_named)]


class Program(Simulator):
    """A `command`, which runs in a fresh folder and writes a table to the file `results` or to standard output.

    ``{{name}}`` in an argument or in one of the `templates` stands for a parameter, an input's table, or one of
    ``seed``, ``times`` and ``until``. `files` are copied as they are. Both are lists of paths, or mappings from names
    in the run's folder to paths. `timeout` is in seconds, and `scratch` holds the runs' folders.
    """

    positional: ClassVar[tuple[str, ...]] = ("name", "command")

    kind: Literal["program"] = "program"
    command: Annotated[tuple[str | Path, ...], PlainValidator(_command)]
    templates: Placed = Field(default_factory=dict)
    files: Placed = Field(default_factory=dict)
    results: Inside | None = None
    decimal: Literal[".", ","] | None = None
    timeout: Real | None = Field(default=None, gt=0)
    environment: dict[str, str] = Field(default_factory=dict)
    scratch: File | None = None

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if not self.outputs:
            raise InputError("'outputs' is missing. Name the columns to read, as in outputs=['y'].")
        for name, output in self.outputs.items():
            if output.formula is not None:
                raise InputError("a program's output has no formula. Give a unit as {unit: mM}.", ("outputs", name))
        for name in self.templates.keys() & self.files.keys():
            raise InputError(f"{name} is also a template. List it once.", ("files", name))
        for name in {STDOUT, STDERR, self.results or STDOUT} & {*self.templates, *self.files}:
            raise InputError(f"{name} is both given to the program and written by it. Rename one of them.")
        self._placeholders({})
        return self

    @property
    def stochastic(self) -> bool:
        """Whether the program is given a seed."""
        return "seed" in self._placeholders(self._texts()) - {*self.parameters, *self.inputs}

    def fingerprint(self) -> str:
        return self._job().fingerprint()

    def run(self, batch: Batch) -> Outcome:
        with at(self.name):
            job = self._job()
            used = self._placeholders(job.texts)
            for section, names in (("parameters", self.parameters), ("inputs", self.inputs)):
                for name in sorted(names.keys() - used):
                    fix = f"Put {{{{{name}}}}} in the command or in a template."
                    raise InputError(f"the program is never given this. {fix}", (section, name))
            if batch.times is None and (used & {"times", "until"}) - {*self.parameters, *self.inputs}:
                raise InputError("the program needs times. Give 'times', to simulate or in the model.")
            return run_batch(batch, Task(self.name, job, job.fingerprint, self.stochastic, threads=True))

    def _placeholders(self, texts: Mapping[str, str]) -> set[str]:
        places: dict[tuple[str, str | int], str] = {("templates", name): text for name, text in texts.items()}
        places |= {("command", place): str(word) for place, word in enumerate(self.command) if place}
        used = set()
        for place, text in places.items():
            with at(*place):
                used |= placeholders(text, (*self.parameters, *self.inputs, *SUPPLIED))
        return used

    def _texts(self) -> dict[str, str]:
        """The templates. Bytes that are not UTF-8, and line ends, reach the program as they are."""
        texts = {}
        for name, file in self.templates.items():
            try:
                texts[name] = file.read_bytes().decode(errors="surrogateescape")
            except OSError as error:
                raise InputError(
                    f"cannot read {file} ({error.strerror}). Check the path.", ("templates", name)
                ) from None
        return texts

    def _job(self) -> _Job:
        if not (program := shutil.which(self.command[0], path=self.environment.get("PATH"))):
            fault = "is not executable. Allow that" if Path(self.command[0]).is_file() else "was not found. Install it"
            raise InputError(f"the program {self.command[0]} {fault}, or correct the command.", ("command",))
        for name, file in self.files.items():
            if not file.exists():
                raise InputError(f"{file}: no such file. Check the path.", ("files", name))
        if self.scratch:
            try:
                self.scratch.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise unwritable(self.scratch, error) from None
        command = (str(Path(program).absolute()), *map(str, self.command[1:]))
        words = (Path(part) for word in command[1:] for part in (word, word.partition("=")[2]))
        # Unlike Path.is_file, this takes an argument that is too long to be a path.
        named = [path for path in words if path.is_absolute() and os.path.isfile(path)]  # noqa: PTH113
        sources = (Path(command[0]), *self.files.values())
        return _Job(self, command, self._texts(), tuple(named), sources, file_stamps(sources))


@dataclass(frozen=True)
class _Job:
    """A program as it was when its batch began."""

    model: Program
    command: tuple[str, ...]
    texts: dict[str, str]
    named: tuple[Path, ...]
    """Files that arguments name by their full path. One may be a log, so they are allowed to change."""
    sources: tuple[Path, ...]
    """The executable, and the files that are copied."""
    stamps: list[tuple[int, int]]

    def fingerprint(self) -> str:
        model = self.model
        units = {name: output.unit for name, output in model.outputs.items()}, model.time_unit
        given = self.command[1:], self.texts, list(model.files), model.environment
        return fingerprint(given, file_digests(self.named + self.sources), model.results, model.decimal, units)

    def __call__(self, run: Run) -> Mapping[str, Floats]:
        prefix = f"{file_stems([self.model.name])[0]}-run{run.index}-"
        folder = Path(tempfile.mkdtemp(prefix=prefix, dir=self.model.scratch))
        result = None
        try:
            result = attempt(lambda run: self._run_in(folder, run), run)
        finally:
            if not isinstance(result, str) or run.cancelled:
                shutil.rmtree(folder, ignore_errors=True)
        if isinstance(result, str):
            said = last_words(folder)
            raise RunError(f"{result.rstrip('.')}{f'; stderr ends: {said}' if said else ''} (see {folder})")
        return result

    def _run_in(self, folder: Path, run: Run) -> Mapping[str, Floats]:
        model = self.model
        values = self._prepare(folder, run)
        command = [self.command[0], *(filled(word, values) for word in self.command[1:])]
        execute(command, folder, model.environment, model.timeout, lambda: run.cancelled)
        if file_stamps(self.sources) != self.stamps:
            raise RunError("the program or one of its files changed during the batch")
        if not (results := folder / (model.results or STDOUT)).is_file():
            raise RunError(f"the program wrote no {model.results}")
        units = {name: model.outputs[name].unit for name in run.outputs}
        return outputs_in(read_table(results, decimal=model.decimal), units, run.times, model.time_unit)

    def _prepare(self, folder: Path, run: Run) -> dict[str, float | str]:
        """Fill the run's folder. Returns what each placeholder stands for."""
        values: dict[str, float | str] = {"seed": run.seed}
        texts = {}
        if run.times is not None:
            values |= {"times": TIMES, "until": run.times.item(-1)}
            texts[TIMES] = "".join(f"{time}\n" for time in run.times.tolist())
        for stem, (name, course) in zip(file_stems(list(run.inputs)), run.inputs.items(), strict=True):
            values[name] = table = f"metamodel-{stem}.csv"
            texts[table] = input_table(course, run.times)
        values |= run.parameters
        texts |= {name: filled(text, values) for name, text in self.texts.items()}
        for name in (*self.model.files, *texts):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for name, source in self.model.files.items():
            if source.is_dir():
                shutil.copytree(source, folder / name, dirs_exist_ok=True)
            else:
                shutil.copy(source, folder / name)
        for name, text in texts.items():
            (folder / name).write_bytes(text.encode(errors="surrogateescape"))
        return values
