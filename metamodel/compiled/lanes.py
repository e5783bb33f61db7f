"""Eight doubles as one value in compiled code, with `+`, `-`, `*` and `/`.

An automatically vectorised loop first checks for overlap and ends in a scalar remainder, which is most of the time in a
short one. These are LLVM's own vectors, which it maps to whatever the processor has: AVX-512, AVX2 or NEON.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _shuffle(builder: Any, one: Any, other: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(one, other, ir.Constant(ir.VectorType(ir.IntType(32), LANES), picks))


def _vector(context: Any, builder: Any, value: Any, kind: Any) -> Any:
    """The value as it is or, if it is a number, in every lane."""
    if kind == _lanes:
        return value
    number = context.cast(builder, value, kind, types.float64)
    first = builder.insert_element(_VECTOR(None), number, ir.IntType(32)(0))
    return _shuffle(builder, first, first, [0] * LANES)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(
        builder.gep(context.make_array(kind)(context, builder, array).data, [index]), _VECTOR.as_pointer()
    )


def _magnitude(builder: Any, value: Any) -> Any:
    bits = ir.VectorType(ir.IntType(64), LANES)
    return builder.bitcast(builder.and_(builder.bitcast(value, bits), bits([2**63 - 1] * LANES)), _VECTOR)


@intrinsic  # type: ignore[untyped-decorator]
def splat(_: Any, number: Any) -> Any:
    """A number in every lane."""
    return _lanes(number), lambda context, builder, _, values: _vector(context, builder, values[0], number)


@intrinsic  # type: ignore[untyped-decorator]
def load(_: Any, array: Any, index: Any) -> Any:
    """``array[index : index + 8]`` of a contiguous array of doubles, with no check of bounds."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *values), align=8)

    return _lanes(array, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    """``array[index : index + 8] = value``, with no check of bounds."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        vector = _vector(context, builder, values[2], value)
        builder.store(vector, _pointer(context, builder, array, *values[:2]), align=8)

    return types.none(array, types.intp, value), emit


@intrinsic  # type: ignore[untyped-decorator]
def zero_below(_: Any, value: Any, limit: Any) -> Any:
    """The value, with 0 in the lanes where it is smaller in size than the limit."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        sizes = _magnitude(builder, values[0]), _magnitude(builder, _vector(context, builder, values[1], limit))
        return builder.select(builder.fcmp_ordered("<", *sizes), _VECTOR(None), values[0])

    return _lanes(value, limit), emit


@intrinsic  # type: ignore[untyped-decorator]
def finite(_: Any, value: Any) -> Any:
    """The value, with 0 in the lanes where it is no number, or too large to be squared."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        within = builder.fcmp_ordered("<", _magnitude(builder, values[0]), _VECTOR([1e100] * LANES))
        return builder.select(within, values[0], _VECTOR(None))

    return _lanes(value), emit


@intrinsic  # type: ignore[untyped-decorator]
def root(_: Any, value: Any) -> Any:
    """The square root."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        signature = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.sqrt.v{LANES}f64"), values)

    return _lanes(value), emit


@intrinsic  # type: ignore[untyped-decorator]
def larger(_: Any, value: Any, size: Any) -> Any:
    """In each lane, the larger of the value's magnitude and the size. A NaN in the value is lost."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        one, other = _magnitude(builder, values[0]), _vector(context, builder, values[1], size)
        return builder.select(builder.fcmp_ordered(">", one, other), one, other)

    return _lanes(value, size), emit


@intrinsic  # type: ignore[untyped-decorator]
def where(_: Any, condition: Any, one: Any, other: Any) -> Any:
    """`one` in the lanes where the condition is not 0, and `other` in the rest."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered("!=", values[0], _VECTOR(None)), values[1], values[2])

    return _lanes(condition, one, other), emit


@intrinsic  # type: ignore[untyped-decorator]
def below(_: Any, value: Any, limit: Any) -> Any:
    """A whole number with a bit set for each lane in which the value is less than the limit."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        less = builder.fcmp_ordered("<", values[0], _vector(context, builder, values[1], limit))
        return builder.zext(builder.bitcast(less, ir.IntType(LANES)), ir.IntType(64))

    return types.int64(value, limit), emit


@intrinsic  # type: ignore[untyped-decorator]
def first_lane(_: Any, bits: Any) -> Any:
    """The lowest bit that is set."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], ir.IntType(1)(1))


@intrinsic  # type: ignore[untyped-decorator]
def call(_: Any, address: Any, memory: Any, first: Any, second: Any) -> Any:
    """Call a generated function on an array, and on the parts of it that begin at two indices."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointers = [_pointer(context, builder, memory, values[1], at) for at in (values[2].type(0), *values[2:])]
        signature = ir.FunctionType(ir.VoidType(), [pointer.type for pointer in pointers])
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), pointers)

    return types.none(types.int64, memory, types.intp, types.intp), emit


@intrinsic  # type: ignore[untyped-decorator]
def call_back(_: Any, address: Any, number: Any) -> Any:
    """Call a C function from one 64-bit whole number to another, such as ctypes makes of a Python function."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        signature = ir.FunctionType(ir.IntType(64), [ir.IntType(64)])
        return builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])

    return types.int64(types.int64, types.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def transpose(_: Any, source: Any, start: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Copy a square of 8 by 8 from one flat matrix to another, turning its rows into columns."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        def pointers(kind: Any, array: Any, first: Any, step: Any) -> list[Any]:
            offsets = (builder.add(first, builder.mul(step, step.type(row))) for row in range(LANES))
            return [_pointer(context, builder, kind, array, offset) for offset in offsets]

        rows = [builder.load(pointer, align=8) for pointer in pointers(source, *values[:3])]
        for _ in range(3):  # three perfect shuffles
            halves = [[half + lane // 2 + lane % 2 * LANES for lane in range(LANES)] for half in (0, 4)]
            rows = [_shuffle(builder, rows[row], rows[row + 4], picks) for row in range(4) for picks in halves]
        for row, pointer in zip(rows, pointers(target, *values[3:]), strict=True):
            builder.store(row, pointer, align=8)

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), emit


def _define(operation: Any, instruction: str) -> None:
    @intrinsic  # type: ignore[untyped-decorator]
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            vectors = (
                _vector(context, builder, value, kind) for value, kind in zip(values, (left, right), strict=True)
            )
            return getattr(builder, instruction)(*vectors, flags=["contract"])

        return _lanes(left, right), emit

    overload(operation)(
        lambda left, right: (lambda left, right: apply(left, right)) if _lanes in (left, right) else None
    )


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
