"""When a model runs on libroadrunner, and how a batch is handed to it."""

from __future__ import annotations

from importlib.util import find_spec
from typing import TYPE_CHECKING

import numpy as np

from metamodel.batches.workers import as_executor
from metamodel.errors import InputError, how_to_install
from metamodel.formulas import Name, evaluate, names
from metamodel.input_models.batch import OK, Batch, Outcome
from metamodel.sbml.fallback import Job
from metamodel.sbml.preparation import Preparation
from metamodel.sbml.source import Source

if TYPE_CHECKING:
    from metamodel.ode.switches import Switches
    from metamodel.sbml.model import Sbml

STEPS = 1000
"""A trigger or pulse that comes and goes within one step is missed, so a run that may have one takes this many."""


def installed() -> bool:
    """Whether libroadrunner is."""
    return find_spec("roadrunner") is not None


def obstacle(model: Sbml) -> str | None:
    """Why the compiled solver cannot run the model, whatever its parameters."""
    from metamodel.ode.switches import Switches

    own = model.translation
    if own.obstacles:
        return own.obstacles[0] + (f" (and {len(own.obstacles) - 1} more)" if len(own.obstacles) > 1 else "")
    if model.engine == "roadrunner":
        return "'engine' is roadrunner"
    if not model.max_step and (unlocated := Switches(own.equations).unlocated):
        return f"{unlocated[0]!s:.80} switches at times that are not known in advance"
    return None


def run_elsewhere(model: Sbml, batch: Batch, reason: str) -> Outcome:
    """Do a batch on libroadrunner, which the outcome names with the `reason`."""
    from metamodel.ode.switches import Switches

    if model.engine == "compiled":
        raise InputError(f"the compiled solver cannot run this model, since {reason}. Use 'engine: auto'.", ("engine",))
    if not installed():
        raise InputError(f"this model needs libroadrunner, since {reason}. {how_to_install('sbml')}")
    for feature, wanted in (("equilibrate", model.equilibrate), ("derivatives", batch.derivatives)):
        if wanted:
            raise InputError(f"'{feature}' needs the compiled solver, but {reason}. Leave it out.")
    if batch.times is None:
        raise InputError("say when to report: give 'times', to simulate or in the model.")

    formulas = {name: (name in model.outputs and model.outputs[name].formula) or Name(name) for name in batch.outputs}
    reported = sorted({symbol.name for formula in formulas.values() for symbol in names(formula)} - {"time"})
    switches = Switches(model.translation.equations)
    prepared = _prepare(model, batch, switches)
    ids = [prepared.report(model.translation.quantities[name]) for name in reported]
    watchful = model.translation.obstacles or switches.follows_time or switches.unlocated
    options = {
        "stiff": model.method != "explicit",
        "maximum_num_steps": min(model.max_steps, 2**31 - 1),
        "maximum_time_step": model.max_step or (float(batch.times[-1]) / STEPS if watchful else 0.0),
    }
    source = Source(model.file, prepared.text())
    job = Job(
        source, list(prepared.constants), ids, _resettable(model, batch), batch.times, model.rtol, model.atol, options
    )
    executor = batch.executor and as_executor(batch.executor)
    table, status = job.run(np.array([*prepared.constants.values()]).reshape(-1, batch.runs).T, executor)

    known = {"time": batch.times} | {name: table[:, index] for index, name in enumerate(reported)}
    with np.errstate(all="ignore"):
        values = {
            name: evaluate(own, known) + np.zeros((batch.runs, len(batch.times))) for name, own in formulas.items()
        }
    finite = np.logical_and.reduce(np.isfinite([*values.values()]))
    for run in np.flatnonzero(~finite.all(axis=1)):
        if status[run] == OK:
            status[run] = f"an output is not a finite number, at time {batch.times[finite[run].argmin()]:.6g}"
    return Outcome(values, status, f"libroadrunner, since {reason}")


def _prepare(model: Sbml, batch: Batch, switches: Switches) -> Preparation:
    own, prepared = model.translation, Preparation(model.source, batch.runs)
    if own.diluted:
        raise model.source.error(
            own.lines[own.diluted[0]],
            f"libroadrunner miscounts {own.diluted[0]}, whose concentration has a rate rule while a rule or an input "
            "gives the size of its compartment. Write the rate rule for its amount.",
        )
    for name, values in batch.parameters.items():
        if (values != own.slots[name].value).any():
            prepared.set(own.slots[name].quantity, values)
    for name, signal in batch.inputs.items():
        prepared.drive(own.quantities[name], signal)
    with np.errstate(all="ignore"):
        for moment in switches.moments(batch.parameters)[: len(switches.times)]:
            prepared.stop_at(moment)
    return prepared


def _resettable(model: Sbml, batch: Batch) -> bool:
    """A reset does not bring sizes, stoichiometries or chains of initial assignments up to date."""
    own = model.translation
    differing = {name for name, values in batch.parameters.items() if (values != values[0]).any()}
    differing |= {name for name, signal in batch.inputs.items() if len(signal.values) > 1}
    return own.foundations is not None and differing.isdisjoint(own.foundations)
