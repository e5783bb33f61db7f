"""The code generator: from a tape to machine code that works on eight lanes at once.

It writes for llvmlite, the compiler inside numba, directly. That takes a fraction of a second where numba's own passes
take many, and only numbers and indices reach the text: no name from a user does.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
from numba.core import config
from numba.core.codegen import get_host_cpu_features

from metamodel.compiled.elementary import VECTOR, Instructions, literal
from metamodel.compiled.tape import Tape

ARRAYS = ("fixed", "y", "x")
"""Every function takes these three arrays of vectors, which must not overlap."""
LONGEST = 2000
"""Compiling takes more than linear time in a function's length, so longer ones are cut into parts where they can be."""

_SIGNATURE = ", ".join(f"{VECTOR}* noalias %{array}" for array in ARRAYS)
_ARITHMETIC = {"+": "fadd", "*": "fmul", "/": "fdiv", "negative": "fneg"}
_TESTS = {"<": "olt", "<=": "ole", ">": "ogt", ">=": "oge", "==": "oeq", "!=": "une", "max": "ogt", "min": "olt"}
_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "ceil": "ceil"}


class Routine(NamedTuple):
    """Stores, each an array, an index and a node. It is `divisible` if none of them overwrites what another reads."""

    stores: Sequence[tuple[str, int, int]]
    divisible: bool = True


@cache
def processor() -> tuple[str, str, str]:
    """What code is compiled for. It follows numba, whose kernels call it."""
    features = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
    return llvm.get_process_triple(), config.CPU_NAME or llvm.get_host_cpu_name(), features


def _machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = processor()
    if triple.startswith(("aarch64", "arm64")):  # there LLVM 20's copy propagation aborts on calls to the C library
        llvm.set_option("metamodel", "-disable-copyprop")
    target = llvm.Target.from_triple(triple)
    return target.create_target_machine(name, features, opt=2, codemodel="jitdefault", jit=True)


def assemble(tape: Tape, routines: Mapping[str, Routine], free: int) -> tuple[bytes, int]:
    """An object file with the routines and one more, ``prepare``, and how many vectors of ``fixed`` they use.

    ``prepare`` computes all that does not vary, and keeps it in ``fixed`` from the index `free` on.
    """
    roots = [node for routine in routines.values() for *_, node in routine.stores]
    used = [
        *roots,
        *(argument for node in tape.reachable(roots) if tape.varies[node] for argument in tape.arguments(node)),
    ]
    ahead = dict.fromkeys(node for node in used if not tape.varies[node] and tape.arguments(node))
    slots = {node: free + index for index, node in enumerate(ahead)}
    declarations: set[str] = set()
    prepare = Routine([("fixed", slot, node) for node, slot in slots.items()])
    text = [*_function(tape, "prepare", prepare, {}, declarations)]
    for name, routine in routines.items():
        text += _function(tape, name, routine, slots, declarations)
    module = llvm.parse_assembly("\n".join([*text, *sorted(declarations)]))
    module.triple = processor()[0]
    return _machine().emit_object(module), free + len(slots)


class Loaded:
    """An object file in memory. Its addresses are valid for as long as this lives."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _machine())
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(code))
        self._engine.finalize_object()

    def address(self, name: str) -> int:
        """Of one of its routines."""
        return int(self._engine.get_function_address(name))


def _function(
    tape: Tape, name: str, routine: Routine, slots: Mapping[int, int], declarations: set[str]
) -> Iterator[str]:
    parts = [_Body(tape, slots, declarations)]
    for array, index, node in routine.stores:
        if routine.divisible and len(parts[-1].lines) > LONGEST:
            parts.append(_Body(tape, slots, declarations))
        parts[-1].store(array, index, node)
    for number, part in enumerate(parts):
        following = [f"tail call void @{name}.{number + 1}({_SIGNATURE})"] if number + 1 < len(parts) else []
        yield f"define void @{name}{f'.{number}' if number else ''}({_SIGNATURE}) nounwind {{"
        yield from (*part.lines, *following, "ret void", "}")


class _Body(Instructions):
    def __init__(self, tape: Tape, slots: Mapping[int, int], declarations: set[str]) -> None:
        super().__init__(declarations)
        self.tape, self.slots = tape, slots
        self.values: dict[int, str] = {}

    def pointer(self, array: str, index: int) -> str:
        return f"{VECTOR}* " + self.write(f"getelementptr {VECTOR}, {VECTOR}* %{array}, i64 {index}")

    def store(self, array: str, index: int, root: int) -> None:
        """Each value is computed just before its first use, which keeps few of them alive at a time."""
        stack = [root]
        while stack:
            node = stack[-1]
            arguments = () if node in self.slots or node in self.values else self.tape.arguments(node)
            if missing := [argument for argument in arguments if argument not in self.values]:
                stack += missing
            elif stack.pop() not in self.values:
                key = ("load", "fixed", self.slots[node]) if node in self.slots else self.tape.nodes[node]
                self.values[node] = self.compute(self.tape.varies[node], *key)
        pointer = self.pointer(array, index)
        self.lines.append(f"store {VECTOR} {self.values[root]}, {pointer}, align 8")

    def compute(self, varies: bool, operation: str, *arguments: Any) -> str:
        if operation == "number":
            return literal(*arguments)
        if operation == "load":
            return self.write(f"load {VECTOR}, {self.pointer(*arguments)}, align 8")
        values = [self.values[argument] for argument in arguments]
        if operation in _ARITHMETIC:
            return self.arithmetic(_ARITHMETIC[operation], *values)
        if operation == "where":
            return self.select("une", values[0], 0.0, values[1], values[2])
        if operation in _TESTS:
            one, other = values if operation in ("max", "min") else (1.0, 0.0)
            return self.select(_TESTS[operation], values[0], values[1], one, other)
        if operation in _INTRINSICS:
            return self.intrinsic(_INTRINSICS[operation], values[0])
        function = "pow" if operation == "^" else operation
        if varies and function in ("exp", "log", "pow", "tanh"):
            return str(getattr(self, function)(*values))
        return self.lane_by_lane(function, *values)
