"""Writing vector instructions, and the elementary functions that rate laws are full of.

The C library takes one number at a time, which would undo the gain from the lanes. These are within a few units in the
last place; a power's relative error grows with the size of its logarithm.
"""

import math
import struct

from metamodel.compiled.lanes import LANES

VECTOR, INTEGERS = f"<{LANES} x double>", f"<{LANES} x i64>"
Operand = str | float

_LOG_2 = (0.6931471803691238, 1.9082149292705877e-10)
"""In two parts, of which the first has so few bits that its products with an exponent are exact."""
_ROUNDER = 1.5 * 2.0**52


def _bits(value: float) -> int:
    return int(struct.unpack(">q", struct.pack(">d", value))[0])


def literal(value: Operand) -> str:
    """An operand as LLVM reads it."""
    return value if isinstance(value, str) else _repeated(f"double 0x{_bits(value) % 2**64:016x}")


def _repeated(element: str) -> str:
    return f"<{', '.join([element] * LANES)}>"


class Instructions:
    """The body of a function. Each method appends to it, and returns the name of its result."""

    def __init__(self, declarations: set[str]) -> None:
        self.lines: list[str] = []
        self.declarations = declarations

    def write(self, instruction: str) -> str:
        self.lines.append(f"%v{len(self.lines)} = {instruction}")
        return f"%v{len(self.lines) - 1}"

    def arithmetic(self, instruction: str, *operands: Operand) -> str:
        return self.write(f"{instruction} contract {VECTOR} {', '.join(map(literal, operands))}")

    def select(self, test: str, left: Operand, right: Operand, one: Operand, other: Operand) -> str:
        mask = self.write(f"fcmp {test} {VECTOR} {literal(left)}, {literal(right)}")
        return self.write(f"select <{LANES} x i1> {mask}, {VECTOR} {literal(one)}, {VECTOR} {literal(other)}")

    def intrinsic(self, name: str, x: str) -> str:
        function = f"{VECTOR} @llvm.{name}.v{LANES}f64"
        self.declarations.add(f"declare {function}({VECTOR})")
        return self.write(f"call {function}({VECTOR} {x})")

    def lane_by_lane(self, function: str, *values: str) -> str:
        """A function of the C library."""
        self.declarations.add(f"declare double @{function}({', '.join(['double'] * len(values))}) nounwind readnone")
        result = "undef"
        for lane in range(LANES):
            numbers = [f"double {self.write(f'extractelement {VECTOR} {value}, i32 {lane}')}" for value in values]
            number = self.write(f"call double @{function}({', '.join(numbers)})")
            result = self.write(f"insertelement {VECTOR} {result}, double {number}, i32 {lane}")
        return result

    def _fused(self, a: Operand, b: Operand, c: Operand) -> str:
        return self.arithmetic("fadd", self.arithmetic("fmul", a, b), c)

    def _polynomial(self, x: str, coefficients: list[float]) -> str:
        """Even and odd powers apart, which halves the chain of steps that wait for each other."""
        square, halves = self.arithmetic("fmul", x, x), []
        for part in (coefficients[::2], coefficients[1::2]):
            total: Operand = part[-1]
            for coefficient in part[-2::-1]:
                total = self._fused(total, square, coefficient)
            halves.append(total)
        return self._fused(halves[1], x, halves[0])

    def _integers(self, instruction: str, left: str, right: str | int) -> str:
        return self.write(
            f"{instruction} {INTEGERS} {left}, {right if isinstance(right, str) else _repeated(f'i64 {right}')}"
        )

    def _as_integers(self, x: str) -> str:
        return self.write(f"bitcast {VECTOR} {x} to {INTEGERS}")

    def _as_doubles(self, bits: str) -> str:
        return self.write(f"bitcast {INTEGERS} {bits} to {VECTOR}")

    def _reduced(self, x: str, limit: float) -> tuple[str, str]:
        """k and q, where exp(x) = 2^k (1 + q), for x cut off at ±limit."""
        x = self.select("olt", x, -limit, -limit, self.select("ogt", x, limit, limit, x))
        shifted = self._fused(x, 1 / math.log(2), _ROUNDER)  # leaves the nearest whole number in the last bits
        k = self.arithmetic("fsub", shifted, _ROUNDER)
        rest = self._fused(k, -_LOG_2[1], self._fused(k, -_LOG_2[0], x))
        series = self._polynomial(rest, [1 / math.factorial(n) for n in range(1, 14)])
        return self._integers("sub", self._as_integers(shifted), _bits(_ROUNDER)), self.arithmetic("fmul", rest, series)

    def _two_to(self, k: str) -> str:
        return self._as_doubles(self._integers("shl", self._integers("add", k, 1023), 52))

    def exp(self, x: str) -> str:
        k, q = self._reduced(x, 750.0)
        half = self._integers("ashr", k, 1)  # two factors reach 0 and infinity, which one cannot
        one, other = self._two_to(half), self._two_to(self._integers("sub", k, half))
        return self.arithmetic("fmul", self._fused(q, one, one), other)

    def tanh(self, x: str) -> str:
        k, q = self._reduced(self.arithmetic("fadd", x, x), 50.0)
        scale = self._two_to(k)
        less_one = self._fused(q, scale, self.arithmetic("fsub", scale, 1.0))
        return self.arithmetic("fdiv", less_one, self.arithmetic("fadd", less_one, 2.0))

    def log(self, x: str) -> str:
        """With x = 2^k m and m near 1, log m = 2 atanh((m - 1)/(m + 1))."""
        lifted = self.select("olt", x, 1e-300, self.arithmetic("fmul", x, 2.0**64), x)
        bits = self._as_integers(lifted)
        k = self._integers("ashr", self._integers("sub", bits, _bits(math.sqrt(0.5))), 52)
        m = self._as_doubles(self._integers("sub", bits, self._integers("shl", k, 52)))
        rounder = self.select("olt", x, 1e-300, _ROUNDER + 64, _ROUNDER)
        whole = self.arithmetic("fsub", self._as_doubles(self._integers("add", k, _bits(_ROUNDER))), rounder)
        s = self.arithmetic("fdiv", self.arithmetic("fsub", m, 1.0), self.arithmetic("fadd", m, 1.0))
        series = self._polynomial(self.arithmetic("fmul", s, s), [2 / (2 * n + 1) for n in range(11)])
        result = self._fused(whole, _LOG_2[0], self._fused(s, series, self.arithmetic("fmul", whole, _LOG_2[1])))
        edge = self.select("oeq", x, 0.0, -math.inf, math.nan)
        return self.select("ogt", x, 0.0, self.select("olt", x, math.inf, result, x), edge)

    def pow(self, x: str, n: str) -> str:
        size = self.exp(self.arithmetic("fmul", n, self.log(self.intrinsic("fabs", x))))
        half = self.arithmetic("fmul", n, 0.5)
        sign = self.select("oeq", half, self.intrinsic("floor", half), 1.0, -1.0)
        sign = self.select("oeq", n, self.intrinsic("floor", n), sign, math.nan)
        return self.select("oeq", n, 0.0, 1.0, self.select("olt", x, 0.0, self.arithmetic("fmul", sign, size), size))
