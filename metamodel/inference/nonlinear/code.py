"""Machine code for the factors of a graph: for each, one function of a row's reads, and one that adds the slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from metamodel.calibration.noise import log_peak
from metamodel.compiled.machine import Loaded, Routine, assemble
from metamodel.compiled.tape import Tape
from metamodel.formulas import Formula, Name, formula, substitute
from metamodel.graph import Factor
from metamodel.inference.nonlinear.kernel import layout
from metamodel.ode.generate import kept

WORTH_KEEPING = 2000
"""Operations. Less code than this compiles about as fast as it is read from the cache."""

# Of z, the residual in sds, and n, the degrees of freedom: minus the log density, its slope, and a curvature that is
# positive and on average the Fisher information.
_NOISE = {
    "normal": ("z*z/2", "z", "1"),
    "student-t": ("(n + 1)/2*log(1 + z*z/n)", "(n + 1)*z/(n + z*z)", "(n + 1)^2/(n + 3)/(n + z*z)"),
    "laplace": ("abs(z)", "z/sqrt(0.25 + z*z)", "0.8/sqrt(0.25 + z*z)"),
}


@dataclass(frozen=True)
class Recipe:
    """A factor whose formulas read only `reads`, `data` and fixed values.

    A read is a name with the datum that weighs it in an interpolation, if any. The first `slopes` of them are random.
    The data ``#value``, ``#sd`` and ``#floor`` are the factor's values and sds, and the sd of an exact observation.
    """

    factor: Factor
    kind: int
    mean: Formula
    sd: Formula
    reads: Sequence[tuple[Name, str | None]]
    slopes: int
    data: Sequence[str]


class Code:
    """The `addresses` of each recipe's two functions, and the `length` of the memory's fixed part."""

    def __init__(self, recipes: Sequence[Recipe], fixed: Sequence[str]) -> None:
        tape = Tape()
        known = {name: tape.load("fixed", index, varies=False) for index, name in enumerate(fixed)}
        distinct: dict[tuple[tuple[str, int, int], ...], str] = {}
        labels = [
            [distinct.setdefault(stores, f"row{len(distinct)}") for stores in _stores(tape, recipe, known)]
            for recipe in recipes
        ]

        def make() -> dict[str, Any]:
            code, length = assemble(tape, {name: Routine(stores) for stores, name in distinct.items()}, len(fixed))
            return {"code": np.frombuffer(code, np.uint8), "length": length}

        entry = kept((tape.nodes, distinct, len(fixed)), make) if len(tape.nodes) > WORTH_KEEPING else make()
        self._loaded, self.length = Loaded(entry["code"].tobytes()), int(entry["length"])
        self.prepare = self._loaded.address("prepare")
        self.addresses = [[self._loaded.address(name) for name in pair] for pair in labels]


def _stores(tape: Tape, recipe: Recipe, known: Mapping[str, int]) -> list[tuple[tuple[str, int, int], ...]]:
    loads = [tape.load("y", index) for index in range(len(recipe.reads) + len(recipe.data))]
    values = {**known, **dict(zip(recipe.data, loads[len(recipe.reads) :], strict=True))}
    for (symbol, weight), load in zip(recipe.reads, loads, strict=False):
        part = tape.multiply(values[weight], load) if weight else load
        values[_key(symbol)] = tape.add(values.get(_key(symbol), tape.zero), part)
    read = {symbol for symbol, _ in recipe.reads}
    mean, sd = (
        tape.lower(substitute(own, lambda symbol: Name(_key(symbol)) if symbol in read else symbol), values)
        for own in (recipe.mean, recipe.sd)
    )
    if "#sd" in values:
        sd = tape.where(tape.apply("==", values["#sd"], values["#sd"]), values["#sd"], sd)
    [tangent] = tape.tangents([mean], {loads[index]: {index: tape.one} for index in range(recipe.slopes)})
    slopes = [tangent.get(index, tape.zero) for index in range(recipe.slopes)]
    if recipe.kind == layout.OBSERVED:
        head, scale = _observed(tape, recipe.factor, mean, sd, values)
        plain, slopes = head[:2], [tape.multiply(scale, slope) for slope in slopes]
    else:
        head = plain = [tape.add(mean, values.get("#value", tape.zero)), *[sd] * (recipe.kind != layout.DETERMINED)]
    sloping = [*enumerate(head), *enumerate(slopes, layout.HEADS[recipe.kind])]
    return [tuple(("x", index, node) for index, node in own) for own in (enumerate(plain), sloping)]


def _key(symbol: Name) -> str:
    return f"#{symbol.lag} {symbol.name}"


def _observed(tape: Tape, factor: Factor, mean: int, sd: int, values: Mapping[str, int]) -> tuple[list[int], int]:
    """The head of an observation's record, and what turns the slopes of its mean into those of its residual."""
    if "#floor" in values:
        sd = tape.where(sd, sd, values["#floor"])
    z, power = tape.divide(tape.subtract(values.get("#value", tape.zero), mean), sd), tape.number(factor.power)
    own = {"z": z, "n": tape.number(factor.freedom)}
    fall, pull, curvature = (tape.multiply(power, tape.lower(formula(text), own)) for text in _NOISE[factor.noise])
    level = tape.multiply(power, tape.add(tape.apply("log", sd), tape.number(-log_peak(factor.noise, factor.freedom))))
    root, cost = tape.apply("sqrt", curvature), tape.add(fall, level)
    residual = tape.divide(pull, root)
    if factor.noise != "normal":
        level = tape.subtract(cost, tape.multiply(tape.number(0.5), tape.multiply(residual, residual)))
    return [mean, cost, residual, level], tape.divide(root, sd)
