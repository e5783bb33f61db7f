"""Some variables of a PyMC model, drawn given the values of others."""

import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np

_BUSY = threading.Lock()  # a compiled function holds its arguments and its generators


class Conditional:
    """`outputs` as a function of arrays, one for each variable that `symbols` maps to a stand-in.

    It is compiled on first use, once in each process.
    """

    def __init__(self, outputs: Sequence[Any], symbols: Mapping[Any, Any]) -> None:
        from pymc.pytensorf import find_rng_nodes
        from pytensor import shared
        from pytensor.graph import clone_replace

        cut = clone_replace(list(outputs), dict(symbols))
        # With generators of its own, seeding leaves the user's model as it was.
        fresh = {old: shared(np.random.default_rng(0), "rng") for old in find_rng_nodes(cut)}
        self.outputs = clone_replace(cut, fresh)
        self.inputs, self.generators = list(symbols.values()), list(fresh.values())

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_function"}

    @cached_property
    def _function(self) -> Any:
        from pymc.pytensorf import compile

        return compile(self.inputs, self.outputs, on_unused_input="ignore")

    def __call__(self, arguments: Mapping[str, Any], rng: np.random.Generator) -> list[Any]:
        with _BUSY, np.errstate(all="ignore"):
            function = self._function
            for generator, stream in zip(self.generators, rng.spawn(len(self.generators)), strict=True):
                generator.set_value(stream, borrow=True)
            return list(function(*arguments.values()))

    def shapes(self, arguments: Mapping[str, Any]) -> list[tuple[int, ...]]:
        """The shape of each output."""
        import pytensor

        shapes = pytensor.function(
            self.inputs, [x.shape for x in self.outputs], "FAST_COMPILE", on_unused_input="ignore"
        )
        return [tuple(shape) for shape in shapes(*arguments.values())]

    def is_random(self, output: int) -> bool:
        """Whether an output varies with the generator."""
        from pymc.pytensorf import find_rng_nodes

        return bool(find_rng_nodes([self.outputs[output]]))

    def jacobian(self, outputs: Sequence[int], inputs: Sequence[int]) -> Conditional:
        """For each of some inputs, the derivatives of some outputs, which are flattened and joined."""
        from pytensor.gradient import jacobian
        from pytensor.tensor import concatenate

        joined = concatenate([self.outputs[output].ravel().astype(float) for output in outputs])
        blocks = jacobian(joined, [self.inputs[index] for index in inputs], disconnected_inputs="ignore")
        return Conditional(blocks, {symbol: symbol.type() for symbol in self.inputs})

    def contents(self) -> list[object]:
        """All that decides the results. The printed graph alone leaves out long constants and the code in an op."""
        import pytensor
        from pytensor.graph import Constant, ancestors

        variables = list(ancestors(self.outputs))
        ops = [x.owner.op for x in variables if x.owner]
        code = [(type(op), [own for own in vars(op).values() if isinstance(own, FunctionType)]) for op in ops]
        return [pytensor.dprint(self.outputs, file="str"), [x.data for x in variables if isinstance(x, Constant)], code]
