"""One system of equations for all the experiments, which then differ only in the numbers that it is given.

A name that some experiment sets becomes a choice between its own value, a number, and the formulas that are given for
it. So experiments share a batch, and derivatives are with respect to the free parameters themselves.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import add

from metamodel.calibration.plan import names_behind
from metamodel.errors import InputError
from metamodel.formulas import Call, Formula, Name, Number, substitute
from metamodel.graph.points import Experiment, Reading, Settings
from metamodel.input_models.ode_base import OdeModel
from metamodel.ode.equations import Jump

AVERAGING = "experiment.averaging"
LOST = 1e300
"""Stands for an output that is not finite, which must not fail a run at a time at which it is not measured."""


class Variants:
    """The parameters of the `equations` are the given ones, then the `switches` that `row` sets."""

    def __init__(self, model: OdeModel, parameters: Sequence[str], readings: Sequence[Reading]) -> None:
        plain = model.equations
        experiments = list(dict.fromkeys(reading.experiment for reading in readings if reading.experiment))
        given = [pair for one in experiments for pair in (*one.settings, *(one.before or ()))]
        self.choices: dict[str, list[Formula]] = {name: [] for name, value in given if isinstance(value, Formula)}
        for name, value in dict.fromkeys(given):
            if isinstance(value, Formula) and not isinstance(value, Number):
                self.choices[name].append(value)
        self.parameters = [f"{name}.own" if name in self.choices else name for name in parameters]
        renamed = dict(zip(parameters, map(Name, self.parameters), strict=True))

        self.inputs: dict[str, str] = {}
        """The name in the equations of each input that varies in time."""
        definitions, initial, rates = dict(plain.definitions), dict(plain.initial), dict(plain.rates)
        for name, declared in model.inputs.items():
            always = all(isinstance(dict(own).get(name), Formula) for own in _phases(experiments))
            if always or (declared.value is not None and all(isinstance(v, Formula) for n, v in given if n == name)):
                definitions[name] = Number(declared.value or 0.0)
            else:
                self.inputs[name] = f"{name}.own"
                definitions[name] = Name(f"{name}.own")

        resets: dict[str, Formula] = {}
        for name, formulas in self.choices.items():
            choice: Formula = Name(f"{name}.number")
            for index, formula in enumerate(formulas, 2):
                own = substitute(formula, lambda symbol: renamed[symbol.name])
                choice = _where(Call("==", (Name(f"{name}.choice"), Number(index))), own, choice)
            (target, choice), chosen = model.assignment(name, choice), Name(f"{name}.choice")
            if target in rates:
                initial[target] = _where(chosen, choice, initial[target])
                resets[target] = _where(chosen, choice, resets.get(target, Name(target)))
            else:
                definitions[target] = _where(chosen, choice, definitions.get(target) or renamed[target])
        self.states = {name for name in self.choices if model.assignment(name, Number(0.0))[0] in rates}
        restarted = bool(resets) and (model.equilibrate or any(one.before is not None for one in experiments))

        # A formula need not be finite in the experiments that do not average it, so those must not integrate it.
        averages: dict[Settings, set[Formula]] = {}
        for reading in readings:
            if reading.experiment and len(reading.times) == 2:
                averages.setdefault(reading.experiment.settings, set()).add(reading.formula)
        kinds = list(dict.fromkeys(map(frozenset, averages.values())))
        self._averaging = {settings: 1 + kinds.index(frozenset(own)) for settings, own in averages.items()}

        self.outputs: dict[tuple[Formula, bool], str] = {}
        """For each formula, its value and, if that is averaged, its integral."""
        for formula, averaged in dict.fromkeys((reading.formula, len(reading.times) == 2) for reading in readings):
            self.outputs[formula, averaged] = name = f"output.{len(self.outputs)}"
            if averaged:
                asked = [Call("==", (Name(AVERAGING), Number(i))) for i, own in enumerate(kinds, 1) if formula in own]
                rates[name], initial[name] = _where(reduce(add, asked), formula, Number(0.0)), Number(0.0)
            else:
                definitions[name] = _where(Call("<", (Call("abs", (formula,)), Number(LOST))), formula, Number(LOST))
        self.switches = [AVERAGING, *(f"{name}.{part}" for name in self.choices for part in ("choice", "number"))]
        self.equations = replace(
            plain,
            parameters=(*self.parameters, *self.switches),
            inputs=tuple(self.inputs.values()),
            rates=rates,
            initial=initial,
            definitions=definitions,
            jumps=(Jump(Number(plain.start), resets),) * restarted + plain.jumps,
            rivals={(one + restarted, other + restarted): why for (one, other), why in plain.rivals.items()},
        )
        self._check_effect(experiments, [formula for formula, _ in self.outputs])

    def _check_effect(self, experiments: Iterable[Experiment], observed: Collection[Formula]) -> None:
        """After an equilibration, a parameter that only gives an initial value would change nothing."""
        own = self.equations
        formulas = [
            *own.rates.values(),
            *observed,
            *(f for jump in own.jumps for f in (jump.time, *jump.values.values())),
        ]
        running, starting = names_behind(own, formulas), names_behind(own, own.initial.values())
        for experiment in (one for one in experiments if one.before is not None):
            for name, _ in (pair for pair in experiment.settings if pair not in (experiment.before or ())):
                if f"{name}.choice" in starting - running:
                    raise InputError(
                        f"{name} gives only an initial value, so after 'equilibrate' it would change nothing. "
                        "Set the state itself in the condition."
                    )

    def row(self, settings: Settings, *, averaging: bool) -> list[float]:
        """The values of the `switches` in an experiment."""
        given, row = dict(settings), [float(averaging and self._averaging.get(settings, 0))]
        for name, formulas in self.choices.items():
            value = given.get(name)
            if isinstance(value, Number):
                row += [1.0, value.value]
            else:
                row += [2.0 + formulas.index(value) if isinstance(value, Formula) else 0.0, 0.0]
        return row


def _phases(experiments: Sequence[Experiment]) -> list[Settings]:
    return [own for one in experiments for own in (one.settings, one.before) if own is not None]


def _where(*arguments: Formula) -> Formula:
    return Call("where", arguments)
