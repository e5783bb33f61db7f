"""The commands and their options. Each imports what it needs when it runs, so that ``--help`` is quick."""

import atexit
import errno
import gc
import sys
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from metamodel.cli.terminal import Stages, say
from metamodel.errors import InputError

BAD_INPUT, FAILED_DIAGNOSTIC = 2, 3

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)

TargetArgument = Annotated[str, typer.Argument(metavar="TARGET", help="A metamodel file, or the name of a study.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a dotted path in the file, or an option of the study."),
]


class Level(StrEnum):
    models = "models"
    variables = "variables"


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command line, and exit with its status."""
    if arguments is None:
        # Libraries make a million lasting objects as they load. Searching those for garbage takes a fifth of a run.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    try:
        app(arguments, prog_name="metamodel")
    except InputError as error:
        say(str(error), error=True)
        sys.exit(BAD_INPUT)
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and "No usable temporary" not in str(error):
            raise
        say(f"cannot write ({error.strerror}). Free some space, or name another folder in TMPDIR.", error=True)
        sys.exit(BAD_INPUT)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"metamodel {version('bayesian-metamodel')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Bayesian metamodeling: couple separate models, infer jointly, and get each one back updated."""


@app.command()
def run(
    target: TargetArgument,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    settings: SetOption = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of all random draws.")] = 0,
) -> None:
    """Infer a metamodel or run a study, and write its results and report.

    The exit status is 0 when done, 2 for bad input, and 3 if results were written but a diagnostic failed.
    """
    from metamodel.cli.target import load

    loaded = load(target, settings or [])  # before the engine is imported, so that bad input is answered at once

    from metamodel.cli.running import run_target

    if not run_target(loaded, seed, out):
        raise typer.Exit(FAILED_DIAGNOSTIC)


@app.command()
def graph(
    target: TargetArgument,
    out: Annotated[Path, typer.Option(metavar="FILE", help="A file ending in .svg, .png, .pdf or .dot.")],
    level: Annotated[Level | None, typer.Option(help="Draw a node for each model, or for each variable.")] = None,
    settings: SetOption = None,
) -> None:
    """Draw the coupling graph, with no inference."""
    from metamodel.cli.target import load

    metamodel = load(target, settings or []).metamodel
    if metamodel is None:
        raise InputError(f"the study {target!r} has no metamodel, and so no graph. Use 'metamodel run' for its report.")
    with Stages() as announce:
        announce("Laying out the graph")
        metamodel.draw(out.expanduser(), level=None if level is None else level.value)
    say(f"The graph is in {out}")


@app.command()
def simulate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An SBML file, a PEtab problem, or a metamodel file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    until: Annotated[float | None, typer.Option(metavar="T", help="The last time, in the model's unit.")] = None,
    points: Annotated[int | None, typer.Option(metavar="N", help="The number of times up to T. [default: 101]")] = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Which model, if the file has several.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter, an option, or a path in the file."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of a stochastic model.")] = 0,
) -> None:
    """Run one model alone, and write its trajectories or, for PEtab, its simulated measurements.

    The exit status is 0 when done, 2 for bad input, and 3 if the run failed.
    """
    from metamodel.cli.simulating import simulate_file

    if not simulate_file(file, model, settings or [], until, points, seed, out):
        raise typer.Exit(FAILED_DIAGNOSTIC)


@app.command()
def fit(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The YAML file of a PEtab problem.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")],
    seed: Annotated[int, typer.Option(min=0, metavar="N", help="The seed of all random draws.")] = 0,
    sampler: Annotated[str | None, typer.Option(metavar="NAME", help="One that 'metamodel list' shows.")] = None,
    minutes: Annotated[float | None, typer.Option(metavar="M", help="Start no round that would end later.")] = None,
    rounds: Annotated[int | None, typer.Option(metavar="N", help="The most rounds, each twice as long.")] = None,
    checkpoints: Annotated[bool, typer.Option(help="Keep them, so that the same command resumes.")] = True,
) -> None:
    """Calibrate a PEtab problem, and write its posterior, its report and the updated problem.

    The exit status is 0 when done, 2 for bad input, and 3 if results were written but a diagnostic failed.
    """
    from metamodel.cli.fitting import fit_file

    if not fit_file(file, seed, out, checkpoints=checkpoints, sampler=sampler, minutes=minutes, rounds=rounds):
        raise typer.Exit(FAILED_DIAGNOSTIC)


@app.command("list")
def list_plugins() -> None:
    """List the studies and plugins that are installed."""
    from metamodel.cli.listing import show_plugins

    show_plugins()


@app.command("new-plugin")
def new_plugin(
    name: Annotated[str, typer.Argument(metavar="NAME", help="Of the package, and of the new folder that holds it.")],
) -> None:
    """Write an installable plugin: an input model, a coupler and a kind of surrogate, with tests."""
    from metamodel.cli.scaffold import write_plugin

    write_plugin(name)
    say(f"The plugin is in {name}/. In this environment, run:")
    say(f'  pip install --editable "./{name}[test]"')
    say(f"  pytest {name}")
    say(f"  metamodel run {name}/example.yaml --out results")
