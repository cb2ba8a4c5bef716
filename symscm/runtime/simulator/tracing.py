"""Records the arithmetic of plain Python functions, and emits it as vector code for Numba.

A law or a step is run once on Traced values. Loops over reactions unroll on the way, and each
operation becomes one SIMD instruction on many trajectories.
"""

import math
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from ..arrays import absolute, floor, maximum, minimum, sqrt, where

_FLOAT_OPERATIONS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}
_BIT_OPERATIONS = {
    "+": "add",
    "-": "sub",
    "&": "and_",
    "|": "or_",
    "^": "xor",
    "<<": "shl",
    ">>": "lshr",
}
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_INTRINSICS = {
    "absolute": "fabs",
    "sqrt": "sqrt",
    "floor": "floor",
    "ceil": "ceil",
    "fma": "fmuladd",
}
_SIGN_KEEPING = ("+", "*", "/", "power", "sqrt", "minimum", "maximum")


def _operator(operation: str, reflected: bool = False) -> Callable[[Any, Any], "Traced"]:
    if reflected:
        return lambda self, other: Traced.traced(operation, other, self)
    return lambda self, other: Traced.traced(operation, self, other)


class Traced:
    """An operation on other Traced values and constants. Its kind is float, bits or bool."""

    __slots__ = ("arguments", "kind", "never_negative", "operation")
    __array_ufunc__ = None

    def __init__(self, operation: str, arguments: tuple, kind: str, never_negative: bool = False):
        self.operation, self.arguments = operation, arguments
        self.kind, self.never_negative = kind, never_negative

    @staticmethod
    def traced(operation: str, *arguments: Any) -> "Traced":
        operands = arguments[1:] if operation == "where" else arguments
        kind = next((x.kind for x in operands if isinstance(x, Traced)), "float")
        kind = "bool" if operation in _COMPARISONS else kind
        operands = operands[:1] if operation == "power" else operands
        signs = (x.never_negative if isinstance(x, Traced) else x >= 0 for x in operands)
        keeps_sign = operation in (*_SIGN_KEEPING, "where") and all(signs)
        return Traced(operation, arguments, kind, keeps_sign or operation in ("exp", "absolute"))

    def reinterpret(self, kind: str) -> "Traced":
        """The same 64 bits as a float or as bits."""
        return Traced("reinterpret", (self,), kind)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __lshift__, __rshift__ = _operator("^"), _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = map(_operator, _COMPARISONS[:4])
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]
    __rpow__ = _operator("power", True)

    def __neg__(self) -> "Traced":
        return Traced("negate", (self,), "float")

    def __invert__(self) -> "Traced":
        return self ^ True

    def __pow__(self, exponent: Any) -> "Traced":
        if isinstance(exponent, Traced) or 2 * exponent % 1 or not 0 < abs(exponent) <= 32:
            return Traced.traced("power", self, exponent)
        if exponent < 0:
            return 1 / self**-exponent
        if exponent % 1:
            return sqrt(self) ** (2 * exponent)
        if exponent == 1:
            return self
        even = (self * self) ** (exponent // 2)
        return even * self if exponent % 2 else even


def as_traced(value: Any) -> Traced:
    return value if isinstance(value, Traced) else Traced("constant", (value,), "float", value >= 0)


def fma(factor: Any, other: Any, addend: Any) -> Traced:
    return Traced.traced("fma", factor, other, addend)


def polynomial(variable: Traced, coefficients: list[float]) -> Any:
    """Estrin's scheme, whose chain of dependent steps is short."""
    terms: list[Any] = coefficients
    while len(terms) > 1:
        lows, highs = terms[::2], terms[1::2]
        pairs = [fma(variable, high, low) for low, high in zip(lows, highs, strict=False)]
        terms, variable = pairs + terms[2 * len(pairs) :], variable * variable
    return terms[0]


def positive_log(value: Traced) -> Traced:
    """The logarithm of a normal positive float, to 1e-15. The C library's does not vectorise."""
    bits = value.reinterpret("bits") + (0x3FF0000000000000 - 0x3FE6A09E667F3BCD)
    exponent = ((bits >> 52) | 0x4330000000000000).reinterpret("float") - (2.0**52 + 1023)
    near_one = ((bits & (2**52 - 1)) + 0x3FE6A09E667F3BCD).reinterpret("float")
    ratio = (near_one - 1) / (near_one + 1)
    series = polynomial(ratio * ratio, [2 / odd for odd in range(1, 19, 2)])
    return fma(exponent, math.log(2), ratio * series)


def _vector_log(value: Traced) -> Traced:
    special = where(value == 0, -math.inf, where(value > 0, value, math.nan))
    return where((value > 0) & (value < math.inf), positive_log(value), special)


def _vector_exp(value: Traced) -> Traced:
    twos = floor(fma(minimum(maximum(value, -708.0), 709.0), 1 / math.log(2), 0.5))
    rest = fma(twos, -1.9082149292705877e-10, fma(twos, -0.6931471803691238, value))
    scale = ((twos + (2.0**52 + 1023)).reinterpret("bits") << 52).reinterpret("float")
    result = polynomial(rest, [1 / math.factorial(order) for order in range(13)]) * scale
    return where(value < -708, 0.0, where(value > 709.7, math.inf, result))


def _vector_power(base: Traced, exponent: Traced) -> Traced:
    power = where(exponent == 0, 1.0, _vector_exp(exponent * _vector_log(absolute(base))))
    if base.never_negative:
        return power
    signed = where(floor(exponent / 2) == exponent / 2, power, -power)
    return where(base < 0, where(floor(exponent) == exponent, signed, math.nan), power)


def _expansion(operation: str, *arguments: Any) -> Any:
    """A function in terms of simpler operations, or None to call the C library lane by lane."""
    first, last = arguments[0], arguments[-1]
    expansions: dict[str, Callable[[], Any]] = {
        "log": lambda: _vector_log(first),
        "exp": lambda: _vector_exp(first),
        "power": lambda: _vector_power(as_traced(first), as_traced(last)),
        "minimum": lambda: where(first < last, first, last),
        "maximum": lambda: where(first > last, first, last),
        "sign": lambda: where(first > 0, 1.0, where(first < 0, -1.0, first)),
        "factorial": lambda: Traced.traced("tgamma", first + 1),
    }
    return expansions[operation]() if operation in expansions else None


class Emitter:
    """Writes Traced values as instructions on ``width`` lanes. ``load`` fetches the inputs."""

    def __init__(self, builder: ir.IRBuilder, width: int, load: Callable[[Any], ir.Value]) -> None:
        self.builder, self.width, self.load = builder, width, load
        self.emitted: dict[int, tuple[Traced, ir.Value]] = {}

    def type_of(self, kind: str) -> ir.Type:
        scalar = {"float": ir.DoubleType(), "bits": ir.IntType(64), "bool": ir.IntType(1)}[kind]
        return scalar if self.width == 1 else ir.VectorType(scalar, self.width)

    def __call__(self, value: Any, kind: str = "float") -> ir.Value:
        if not isinstance(value, Traced):
            number = float(value) if kind == "float" else int(value)
            lanes = number if self.width == 1 else [number] * self.width
            return ir.Constant(self.type_of(kind), lanes)
        pending = [value]  # a sum over many reactions is deeper than Python may recurse
        while pending:
            node = pending[-1]
            traced = (x for x in node.arguments if isinstance(x, Traced))
            waiting = [x for x in traced if id(x) not in self.emitted]
            pending += reversed(waiting)
            if not waiting and id(pending.pop()) not in self.emitted:
                self.emitted[id(node)] = node, self._instruction(node)
        return self.emitted[id(value)][1]

    def _instruction(self, node: Traced) -> ir.Value:
        builder, operation, arguments = self.builder, node.operation, node.arguments
        if operation == "input":
            return builder.bitcast(self.load(arguments[0]), self.type_of(node.kind))
        if operation == "constant":
            return self(arguments[0])
        if operation == "given":
            return arguments[0]
        if operation == "reinterpret":
            return builder.bitcast(self(arguments[0]), self.type_of(node.kind))
        if operation == "where":
            choices = (self(choice, node.kind) for choice in arguments[1:])
            return builder.select(self(arguments[0], "bool"), *choices)
        if (expanded := _expansion(operation, *arguments)) is not None:
            return self(expanded)
        kind = next(x.kind for x in arguments if isinstance(x, Traced))
        operands = [self(argument, kind) for argument in arguments]
        if operation in _COMPARISONS:
            ordered = builder.fcmp_unordered if operation == "!=" else builder.fcmp_ordered
            return (builder.icmp_unsigned if kind == "bits" else ordered)(operation, *operands)
        if node.kind != "float":
            return getattr(builder, _BIT_OPERATIONS[operation])(*operands)
        if operation in _FLOAT_OPERATIONS or operation == "negate":
            return getattr(builder, _FLOAT_OPERATIONS.get(operation, "fneg"))(*operands)
        if operation in _INTRINSICS:
            lanes = "" if self.width == 1 else f"v{self.width}"
            return self._call(f"llvm.{_INTRINSICS[operation]}.{lanes}f64", operands)
        return self._lane_by_lane(operation, operands)

    def _call(self, name: str, operands: list[ir.Value]) -> ir.Value:
        signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
        function = cgutils.get_or_insert_function(self.builder.module, signature, name)
        return self.builder.call(function, operands)

    def _lane_by_lane(self, name: str, operands: list[ir.Value]) -> ir.Value:
        if self.width == 1:
            return self._call(name, operands)
        result = operands[0]
        for lane in map(cgutils.int32_t, range(self.width)):
            scalars = [self.builder.extract_element(operand, lane) for operand in operands]
            result = self.builder.insert_element(result, self._call(name, scalars), lane)
        return result
