"""An SBML file as an input model."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, PrivateAttr

from metamodel.errors import InputError, at, unknown
from metamodel.files.atomic import replacing
from metamodel.formulas import Call, Formula, Name, names, quantities
from metamodel.input_models.batch import Batch, Outcome
from metamodel.input_models.ode_base import OdeModel
from metamodel.input_models.parts import Described, Parameter
from metamodel.ode.equations import Equations
from metamodel.sbml import engines
from metamodel.sbml.rewriting import with_values
from metamodel.sbml.source import SbmlWarning, Source
from metamodel.sbml.translation import Translation, translate
from metamodel.spec import File, Real, fit_for_name
from metamodel.store import content_key


class Sbml(OdeModel):
    """A model in an SBML `file`, of Level 1 to 3.

    Its parameters are the file's constants by id, local ones as ``reaction:id``, and initial values as ``init(id)``.
    `parameters` need name only those that get a prior or another value. Each of the `inputs` takes the place of a
    parameter or species. What the compiled solver does not cover runs on libroadrunner, unless `engine` chooses.
    """

    suffix: ClassVar[str] = ".xml"

    kind: Literal["sbml"] = "sbml"
    file: File
    engine: Literal["auto", "compiled", "roadrunner"] = "auto"
    # Published models are often oscillators, whose error in phase grows with every period.
    rtol: Real = Field(default=1e-10, ge=1e-14, le=0.1)

    _source: Source = PrivateAttr()
    _declared: dict[str, Any] = PrivateAttr()

    def __init__(self, /, *arguments: Any, **fields: Any) -> None:
        super().__init__(*arguments, **fields)
        with at("file"):
            source = Source.read(self.file)
        self._complete(source)
        for remark in self.translation.remarks:
            warnings.warn(remark, SbmlWarning, stacklevel=2)

    def replace(self, **changes: Any) -> Self:
        fields = {name: getattr(self, name) for name in self.model_fields_set} | self.declared | changes
        if "file" in changes:
            return type(self)(**fields)
        # A copy keeps the text that was read, whatever has become of the file.
        copy = object.__new__(type(self))
        OdeModel.__init__(copy, **fields)
        copy._complete(self._source)
        return copy

    @property
    def declared(self) -> dict[str, Any]:
        """The fields that the file fills in, with only what was declared or changed."""
        return self._declared

    @property
    def source(self) -> Source:
        """The file as it was read."""
        return self._source

    @cached_property
    def translation(self) -> Translation:
        """The file as equations."""
        return translate(self.source, tuple(self.inputs))

    def _complete(self, source: Source) -> None:
        """Fill in from the file whatever was not declared."""
        self._source = source
        own = self.translation
        for name in self.parameters:
            with at("parameters", name):
                self._check_parameter(name)
        parameters, changed = {}, {}
        for name, slot in own.slots.items():
            parameters[name] = stated = Parameter.model_construct(value=slot.value, **dict(own.described[name]))
            if name in self.parameters:
                parameters[name] = _filled(self.parameters[name], dict(stated))
                if news := {key: value for key, value in parameters[name] if value != getattr(stated, key)}:
                    changed[name] = Parameter(
                        **news if news.keys() & {"value", "prior"} else {"value": slot.value, **news}
                    )
            elif slot.value is None:
                raise source.error(own.lines[name], f"{name} has no value. Give one there, or under 'parameters'.")
        self._check_outputs()
        self._declared = {"parameters": changed, "inputs": self.inputs, "time_unit": self.time_unit}

        inputs = {}
        for name, given in self.inputs.items():
            default = self._as_in_file(name, parameters) if given.values is None and given.file is None else None
            inputs[name] = _filled(given, {"value": default, **dict(own.described[name])})
        vars(self).update(parameters=parameters, inputs=inputs, time_unit=self.time_unit or own.time_unit)

    def _check_parameter(self, name: str) -> None:
        own = self.translation
        if name in own.slots:
            return
        if f"init({name})" in own.slots:
            raise InputError(
                f"{name} is a species or changes in time. Its initial value is the parameter 'init({name})'."
            )
        if (id := name.removeprefix("init(").removesuffix(")")) in own.quantities and id not in (
            *own.slots,
            *self.inputs,
        ):
            raise InputError(f"a formula in {self.file.name} gives {name}. Set the parameters in that formula.")
        raise unknown("parameter", name, own.slots)

    def _check_outputs(self) -> None:
        known = self.translation.quantities
        for name, output in self.outputs.items():
            with at("outputs", name):
                if output.formula is None:
                    if name not in known:
                        raise unknown("output", name, known)
                    continue
                if (
                    name == "time"
                    or name in self.translation.described
                    or name in self.translation.equations.definitions
                ):
                    raise InputError(f"{name} is taken. Rename this output.")
                if quantities(output.formula) or any(symbol.lag for symbol in names(output.formula)):
                    raise InputError("within a model, numbers are bare and names have no lag. Remove them.")
                for symbol in names(output.formula):
                    if symbol.name not in known and symbol.name != "time":
                        raise unknown("name", symbol.name, known)

    def _as_in_file(self, name: str, parameters: Mapping[str, Parameter]) -> float | None:
        """The value that an input would start at, were it none. One that a rule makes vary has no such default."""
        plain = translate(self.source)
        if (
            name in plain.varying
            and name not in plain.equations.rates
            and f"amount({name})" not in plain.equations.rates
        ):
            return None
        values = {key: np.nan if slot.value is None else slot.value for key, slot in plain.slots.items()}
        start = plain.at_start(values | {key: own.nominal for key, own in parameters.items()}).get(name, np.nan)
        return float(start) if np.isfinite(start) else None

    @cached_property
    def available(self) -> Mapping[str, Described]:
        own = self.translation
        known: dict[str, Described] = {name: own.described[name] for name in own.quantities} | dict(self.inputs)
        return known | {name: _filled(output, dict(known.get(name, ()))) for name, output in self.outputs.items()}

    @property
    def default_outputs(self) -> tuple[str, ...]:
        """Each species' concentration or, in a model that has none, each variable."""
        own = self.translation
        return tuple(
            self.outputs or own.species or [name for name in own.quantities if name in own.varying] or own.quantities
        )

    @property
    def start(self) -> float:
        return 0.0

    @cached_property
    def obstacle(self) -> str | None:
        """Why the model runs on libroadrunner, if it does."""
        return engines.obstacle(self)

    @cached_property
    def equations(self) -> Equations:
        if self.obstacle:
            raise InputError(f"this needs the compiled solver, which cannot run {self.file.name}: {self.obstacle}.")
        plain = self.translation.equations
        formulas = {name: output.formula for name, output in self.outputs.items() if output.formula is not None}
        return dataclasses.replace(plain, definitions=plain.definitions | formulas, rivals=self.translation.rivals)

    def assignment(self, name: str, value: Formula) -> tuple[str, Formula]:
        """Of a species' concentration and its amount, one follows from the other."""
        match self.equations.definitions.get(name):
            case Call("/", (Name(other), size)) if other == f"amount({name})":
                return other, value * size
            case Call("*", (Name(other), size)) if name == f"amount({other})":
                return other, value / size
        return name, value

    @property
    def differentiable(self) -> bool:
        return self.obstacle is None

    @property
    def has_fallback(self) -> bool:
        return self.engine == "auto" and not self.equilibrate and engines.installed()

    def chosen_derivatives(self, derivatives: bool | Iterable[str]) -> tuple[str, ...]:
        if derivatives is not False and not isinstance(derivatives, tuple) and self.obstacle:
            raise InputError(f"derivatives need the compiled solver, but {self.obstacle}. Leave them out.")
        return super().chosen_derivatives(derivatives)

    def fingerprint(self) -> str:
        """The text that was read decides the runs, whatever has become of the file."""
        return content_key(super().fingerprint(), self.source.text, repr(self.translation.equations))

    def run(self, batch: Batch) -> Outcome:
        from metamodel.ode.solver import TooDenseError

        values = batch.parameters | dict.fromkeys(self.inputs, np.nan)
        if not (reason := self.obstacle or self.translation.clash(values)):
            try:
                return super().run(batch)
            except TooDenseError:
                if batch.derivatives:
                    return self.replace(engine="compiled").run(batch)
                reason = "it is quicker for a large stiff network that is so densely connected"
        with at(self.name):
            return engines.run_elsewhere(self, batch, reason)

    def write(self, path: str | Path) -> None:
        """Write the file with this model's values, and every other byte as it was. Priors and inputs are not in it."""
        slots = self.translation.slots
        values = {name: own.nominal for name, own in self.parameters.items() if own.nominal != slots[name].value}
        written = with_values(self.source, {slots[name]: value for name, value in values.items()})
        with replacing(path) as stream:
            stream.write(written.text.encode(written.encoding))


def _filled[Part: Described](given: Part, defaults: Mapping[str, Any]) -> Part:
    return given.model_copy(update={key: value for key, value in defaults.items() if getattr(given, key) in (None, "")})


def read_sbml(
    path: str | Path, *, name: str | None = None, priors: Mapping[str, Any] | None = None, **fields: Any
) -> Sbml:
    """The model in an SBML file, named after the file by default. Each parameter in `priors` is free.

    The other arguments are the fields of `Sbml`, such as ``inputs=["glucose"]``, `outputs`, `engine` and `rtol`.
    """
    parameters = dict(fields.pop("parameters", {}))
    for key, prior in (priors or {}).items():
        given = parameters.get(key, {})
        parameters[key] = (dict(given) if isinstance(given, Mapping | Parameter) else {"value": given}) | {
            "prior": prior
        }
    return Sbml(name or model_name(Path(path)), file=path, parameters=parameters, **fields)


def model_name(path: Path) -> str:
    """A file's stem, as far as it can be a name."""
    return fit_for_name(path.stem).strip()[:200] or "model"
