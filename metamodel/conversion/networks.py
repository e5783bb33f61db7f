"""The networks that stand for a model: its outline before anything is learned, and the one that a kind has fitted."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from metamodel.conversion.kind import Belief
from metamodel.conversion.task import Task
from metamodel.errors import InputError, at
from metamodel.formulas import Call, Formula, Name, Number, Source, tabulated
from metamodel.input_models.parts import PHYSICAL
from metamodel.input_models.signal import Floats, as_signal
from metamodel.networks import Fitted, Inner, Variable


@dataclass(frozen=True, eq=False)
class Part:
    """A model's part in a metamodel."""

    task: Task
    belief: Belief | None = None
    trust: float = 1.0
    read: Collection[str] = ()
    """The names that couplers, references or evidence read."""
    coupled: Collection[str] = ()
    """The parameters and inputs that they give values to."""
    agreed: Collection[str] = ()
    """The inputs that an agreement decides, in place of any values of their own."""
    refinement: int = 1

    def network(self, outputs: Mapping[str, Variable]) -> Fitted:
        """With these outputs and their working variables."""
        task, model, believed = self.task, self.task.model, self.belief.names if self.belief else ()
        variables: dict[str, Variable] = {}
        for name, own in model.parameters.items():
            if own.prior:
                fields = {"prior": own.prior, "role": "parameter", "calibrated": name in believed}
            elif name in task.parameters or name in self.read:
                fields = {"mean": own.nominal, "sd": 0, "static": True, "role": "input"}
            else:
                continue
            variables[name] = Variable(unit=own.unit, doc=own.doc, **fields)
        for name in task.inputs:
            declared, course = model.inputs[name], None if name in self.agreed else own_course(task, name)
            values = {} if course is None else {"mean": tabulated(course) if np.ptp(course) else course[0], "sd": 0}
            variables[name] = Variable(
                role="input", unit=declared.unit, doc=declared.doc, static=not task.clock, **values
            )
        for name, variable in outputs.items():
            if name in variables:
                raise InputError(f"{name} is an output of {model.name}, but also goes into it. Rename the output.")
            described = {} if isinstance(variable, Inner) else dict(model.available[name])
            stated = {key: described[key] for key in PHYSICAL & described.keys()}
            variables[name] = variable.replace(**stated) if stated else variable
        if not variables:
            raise InputError(f"{model.name} has no outputs and no free parameters, so nothing of it can be coupled.")
        terms = {"calibration": self.belief.log_likelihood()} if self.belief else {}
        fields = {"time": task.clock, "variables": variables, "terms": terms, "refinement": self.refinement}
        return Fitted(model.name, doc=model.doc, trust=self.trust, **fields)

    def outline(self) -> Fitted:
        """A network that says only what may depend on what. It can be drawn and checked, but not solved."""
        task, source = self.task, _Unfitted()
        statics: list[Formula] = [Name(name) for name in task.parameters]
        outputs = {}
        for name in task.outputs:
            first = source.term(name, *statics)
            if name in task.static or not task.clock:
                mean = first if task.clock else source.term(name, *statics, *map(Name, task.inputs))
                outputs[name] = Variable(mean=mean, sd=0, static=True)
            else:
                later = source.term(name, *statics, *(Name(one, 1) for one in task.inputs))
                outputs[name] = Variable(first={"mean": first} if task.inputs else (), mean=later, sd=0)
        return self.network(outputs)

    def rough(self, outputs: Mapping[str, Floats] | None) -> Fitted:
        """A network whose outputs are those of some runs, whatever goes into it. With no runs they are 1."""
        variables: dict[str, Variable] = {"~level": Inner(mean=0, sd=1, static=True)}
        for name in self.task.outputs:
            mean: Formula = Number(1.0)
            if outputs:
                low, middle, high = np.quantile(outputs[name], [0.1, 0.5, 0.9], axis=0)
                level = Name("~level")
                mean = (
                    tabulated(middle)
                    + _half(level) * tabulated(high - middle)
                    - _half(-level) * tabulated(middle - low)
                )
            variables[name] = Variable(mean=mean, sd=0, static=name in self.task.static or not self.task.clock)
        return self.network(variables)


def _half(level: Formula) -> Formula:
    return Call("max", (Number(0.0), Call("tanh", (level,))))


def own_course(task: Task, name: str) -> Floats | None:
    """The values that the model declares for an input, in each slice."""
    declared, times = task.model.inputs[name], task.clock.times if task.clock else np.zeros(1)
    if declared.value is None and declared.values is None and declared.file is None:
        return None
    with at(task.model.name, "inputs", name):
        return np.asarray(as_signal(name, declared, None, (times[0], times[-1]), task.model.time_unit).at(times)[0])


class _Unfitted(Source):
    def __call__(self, arguments: Floats) -> Mapping[str, Floats]:
        raise TypeError("an outline cannot be solved: take Metamodel.fitted_graph()")
