"""The contract of a coupler."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from metamodel.errors import InputError, Place
from metamodel.graph import Coupler, Factor, Metamodel, Scope
from metamodel.inference import Posterior
from metamodel.networks import Clock, Network
from metamodel.testing.contract import checking, require, require_refusal

_PLACE = ("couplers", 7)


def check_coupler(coupler: Coupler, models: Sequence[Network], *, time: Clock | None = None) -> Posterior:
    """Raise a `ContractError` unless the coupler can be inferred, tested, drawn and written, and minds units.

    It must join variables of the `models`, which are best given units. Returns the posterior, to compare with a known
    answer.
    """
    with checking(f"the coupler {type(coupler).__name__}"):
        factors = _factors(coupler, models, time)
        require(factors, "it gives no factor.")
        for origin in (factor.origin for factor in factors):
            require(origin.kind == "coupler", f"a factor's origin has the kind {origin.kind!r}, and not 'coupler'.")
            require(origin.place == _PLACE, "a factor's origin does not have the place that `factors` was given.")
            require(origin.variables, "a factor's origin names no variable.")
        named = _factors(coupler.replace(name="its own name"), models, time)
        require(any("its own name" in one.origin.label for one in named), "its origins' labels ignore its `name`.")

        joined = {name for one in factors if not one.check for name in _joined(one)}
        variables = [(own, name) for own in models for name in own.variables if f"{own.name}.{name}" in joined]
        for model in {own.name: own for own, _ in variables}.values():
            _check_absence(coupler, models, time, model)
        if len(measured := [(own, name) for own, name in variables if own.variables[name].unit]) > 1:
            for model, name in measured:
                _check_unit(coupler, models, time, model, name)

        joint = Metamodel(models, time=time, couplers=[coupler])
        with TemporaryDirectory() as folder:
            joint.write(path := Path(folder, "metamodel.yaml"))
            [copy] = Metamodel.read(path).couplers
        same = _content(_factors(copy, models, time)) == _content(factors)
        require(same, "it gives other factors once it is written and read back. Keep all that it needs in its fields.")

        posterior = joint.infer()
        require(not posterior.failure, posterior.failure)
        posterior.conflicts()
        require(posterior.draw().svg, "it cannot be drawn.")
    return posterior


def _factors(coupler: Coupler, models: Sequence[Network], time: Clock | None) -> list[Factor]:
    found: list[Factor] = []

    class Watched(Coupler):
        def factors(self, scope: Scope, place: Place) -> Iterator[Factor]:
            for factor in coupler.factors(scope, _PLACE):
                require(isinstance(factor, Factor), f"`factors` must give Factors, but gives {factor!r:.60}.")
                found.append(factor)
                yield factor

    Metamodel.model_construct(models={own.name: own for own in models}, time=time, couplers=(Watched(),)).compile({})
    return found


def _joined(factor: Factor) -> list[str]:
    """A conditional may keep its target's own mean, in which that model's names are bare numbers."""
    own = f"{str(factor.target).partition('.')[0]}."
    return [*factor.origin.variables, *(read.name for read in factor.reads if not read.name.startswith(own))]


def _content(factors: Sequence[Factor]) -> list[object]:
    return [(one.structure, [x if x is None else x.tobytes() for x in (one.values, one.sds)]) for one in factors]


def _check_absence(coupler: Coupler, models: Sequence[Network], time: Clock | None, model: Network) -> None:
    others = [own.replace(name=f"not {own.name}") if own is model else own for own in models]
    require_refusal(f"a metamodel without {model.name}", lambda: _factors(coupler, others, time), model.name)


def _check_unit(coupler: Coupler, models: Sequence[Network], time: Clock | None, model: Network, name: str) -> None:
    """The same numbers in a larger unit are other quantities, so the factors must change."""
    variable = model.variables[name]
    larger = model.replace(variables=model.variables | {name: variable.replace(unit=f"{variable.unit}*km/m")})
    try:
        changed = _factors(coupler, [larger if own is model else own for own in models], time)
    except InputError:
        return
    require(
        _content(changed) != _content(_factors(coupler, models, time)),
        f"it ignores the unit of {model.name}.{name}. Use scope.convert and scope.amount, and give its numbers units.",
    )
