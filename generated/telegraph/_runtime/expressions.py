"""Laws as expression graphs: what they read, their derivatives, and which of them are alike.

A law is plain Python. Calling it on ``variable``s records its arithmetic as an ``Expression``.
A ``Formula`` is that record as hashable data, and can be called like the law itself.
"""

import functools
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import arrays
from .arrays import cos, cosh, log, sign, sin, sinh, sqrt, where

COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
LOGIC = ("&", "|", "^")
STEP_FUNCTIONS = ("floor", "ceil", "sign")
OPERATORS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "negative": operator.neg,
}
_KEEPING_SIGN = ("+", "*", "/", "sqrt", "floor", "ceil", "minimum", "maximum")


def _operator(operation: str, reflected: bool = False) -> Callable[[Any, Any], "Expression"]:
    if reflected:
        return lambda self, other: Expression.traced(operation, other, self)
    return lambda self, other: Expression.traced(operation, self, other)


class Expression:
    """An operation on other expressions and on numbers.

    Attributes:
        operation: A key of OPERATORS, a function of ``arrays``, or "input" or "constant".
        arguments: The operands. An input has its name here, and a constant its number.
        kind: "float", "bool", or "bits" for an unsigned integer of 64 bits.
        never_negative: Whether the value is known to be 0 or more, or else NaN.
    """

    __slots__ = ("arguments", "kind", "never_negative", "operation")
    __array_ufunc__ = None  # so that a NumPy number defers to the operators below

    def __init__(
        self, operation: str, arguments: tuple, kind: str = "float", never_negative: bool = False
    ) -> None:
        self.operation, self.arguments = operation, arguments
        self.kind, self.never_negative = kind, never_negative

    @staticmethod
    def traced(operation: str, *arguments: Any) -> Any:
        """The operation on these arguments. As in MathML, conditions and numbers stand for each other."""
        if operation == "where":
            return _choice(*arguments)
        if any(isinstance(x, Expression) and x.kind == "bits" for x in arguments):
            return Expression(operation, arguments, "bool" if operation in COMPARISONS else "bits")
        if operation in LOGIC:
            return Expression(operation, tuple(map(_as_condition, arguments)), "bool")
        arguments = tuple(map(_as_number, arguments))
        if operation in COMPARISONS:
            return Expression(operation, arguments, "bool")
        return Expression(operation, arguments, "float", _has_no_sign(operation, arguments))

    def reinterpret(self, kind: str) -> "Expression":
        """The same 64 bits as a float or as bits."""
        return Expression("reinterpret", (self,), kind)

    __add__, __radd__ = _operator("+"), _operator("+", True)
    __sub__, __rsub__ = _operator("-"), _operator("-", True)
    __mul__, __rmul__ = _operator("*"), _operator("*", True)
    __truediv__, __rtruediv__ = _operator("/"), _operator("/", True)
    __pow__, __rpow__ = _operator("**"), _operator("**", True)
    __and__, __rand__ = _operator("&"), _operator("&", True)
    __or__, __ror__ = _operator("|"), _operator("|", True)
    __xor__, __rxor__ = _operator("^"), _operator("^", True)
    __lshift__, __rshift__ = _operator("<<"), _operator(">>")
    __lt__, __le__, __gt__, __ge__ = map(_operator, COMPARISONS[:4])
    __eq__, __ne__ = _operator("=="), _operator("!=")  # type: ignore[assignment]

    def __neg__(self) -> "Expression":
        return Expression.traced("negative", self)

    def __abs__(self) -> "Expression":
        return Expression.traced("absolute", self)

    def __invert__(self) -> "Expression":
        return self ^ True

    def __mod__(self, divisor: Any) -> "Expression":
        return self - divisor * arrays.floor(self / divisor)

    def __rmod__(self, dividend: Any) -> "Expression":
        return dividend - self * arrays.floor(dividend / self)

    def __bool__(self) -> bool:
        raise TypeError("it branches on a value that is not known yet")


def variable(name: Hashable, never_negative: bool = False, kind: str = "float") -> Expression:
    """An input of an expression."""
    return Expression("input", (name,), kind, never_negative)


def as_expression(value: Any) -> Expression:
    """The value itself, or a number as an expression."""
    if isinstance(value, Expression):
        return value
    if isinstance(value, bool | np.bool_):
        return Expression("constant", (bool(value),), "bool")
    return Expression("constant", (float(value),), "float", bool(value >= 0))


def is_never_negative(value: Any) -> bool:
    return value.never_negative if isinstance(value, Expression) else bool(value >= 0)


def _is_condition(value: Any) -> bool:
    if isinstance(value, Expression):
        return value.kind == "bool"
    return isinstance(value, bool | np.bool_)


def _as_condition(value: Any) -> Any:
    if not isinstance(value, Expression):
        return bool(value)
    return value if value.kind == "bool" else value != 0


def _as_number(value: Any) -> Any:
    if not isinstance(value, Expression):
        return float(value)
    return _choice(value, 1.0, 0.0) if value.kind == "bool" else value


def _choice(condition: Any, if_true: Any, if_false: Any) -> Any:
    if not isinstance(condition, Expression):
        return if_true if condition else if_false
    condition = _as_condition(condition)
    if _is_condition(if_true) and _is_condition(if_false):
        choices = _as_condition(if_true), _as_condition(if_false)
        return Expression("where", (condition, *choices), "bool")
    choices = _as_number(if_true), _as_number(if_false)
    kind = next((x.kind for x in choices if isinstance(x, Expression)), "float")
    return Expression("where", (condition, *choices), kind, all(map(is_never_negative, choices)))


def _has_no_sign(operation: str, arguments: tuple) -> bool:
    if operation == "**":
        base, exponent = arguments
        return is_never_negative(base) or (isinstance(exponent, float) and exponent % 2 == 0)
    if operation in _KEEPING_SIGN:
        return all(map(is_never_negative, arguments))
    return operation in ("exp", "absolute")


def operate(operation: str, *arguments: Any) -> Any:
    """One operation by its name, on numbers, arrays, tensors or expressions."""
    return (OPERATORS.get(operation) or getattr(arrays, operation))(*arguments)


def nodes(roots: Iterable[Any]) -> list[Expression]:
    """Every expression within the roots, once, and after its arguments."""
    ordered: list[Expression] = []
    seen: set[int] = set()
    # A sum over many reactions is deeper than Python may recurse.
    pending = [(root, False) for root in roots if isinstance(root, Expression)][::-1]
    while pending:
        node, expanded = pending.pop()
        if expanded:
            ordered.append(node)
        elif id(node) not in seen:
            seen.add(id(node))
            pending.append((node, True))
            pending += [(x, False) for x in reversed(node.arguments) if isinstance(x, Expression)]
    return ordered


def transform(roots: Sequence[Any], rule: Callable[[Expression, list[Any]], Any]) -> list[Any]:
    """What a rule makes of each root. It gets each node, and what it made of the node's arguments.

    Arguments that are numbers reach the rule, and roots that are numbers the result, as they are.
    """
    made: dict[int, Any] = {}
    for node in nodes(roots):
        arguments = [made[id(x)] if isinstance(x, Expression) else x for x in node.arguments]
        made[id(node)] = rule(node, arguments)
    return [made[id(root)] if isinstance(root, Expression) else root for root in roots]


def derivative(value: Any, name: Hashable) -> Any:
    """The derivative of an expression by an input: an expression, or a number such as 0.0.

    It stays finite at zero wherever the true derivative does, which x**n * n / x would not.
    Conditions and step functions count as flat.
    """

    def rule(node: Expression, made: list[Any]) -> Any:
        if node.operation == "input":
            return float(node.arguments[0] == name)
        pairs = zip(node.arguments, made, strict=True)
        inner = [slope if isinstance(x, Expression) else 0.0 for x, slope in pairs]
        if node.kind != "float" or all(map(_is_zero, inner)):
            return 0.0
        return _chain_rule(node, inner)

    return transform([value], rule)[0] if isinstance(value, Expression) else 0.0


_OUTER_DERIVATIVES: dict[str, Callable[[Any, Any], Any]] = {  # from the argument and the value
    "absolute": lambda x, value: sign(x),
    "acos": lambda x, value: -1 / sqrt(1 - x * x),
    "acosh": lambda x, value: 1 / sqrt(x * x - 1),
    "asin": lambda x, value: 1 / sqrt(1 - x * x),
    "asinh": lambda x, value: 1 / sqrt(x * x + 1),
    "atan": lambda x, value: 1 / (1 + x * x),
    "atanh": lambda x, value: 1 / (1 - x * x),
    "cos": lambda x, value: -sin(x),
    "cosh": lambda x, value: sinh(x),
    "exp": lambda x, value: value,
    "log": lambda x, value: 1 / x,
    "negative": lambda x, value: -1.0,
    "sin": lambda x, value: cos(x),
    "sinh": lambda x, value: cosh(x),
    "sqrt": lambda x, value: 0.5 / value,
    "tan": lambda x, value: 1 + value * value,
    "tanh": lambda x, value: 1 - value * value,
}


def _chain_rule(node: Expression, inner: list[Any]) -> Any:
    """The derivative of a node, from those of its arguments."""
    operation, first, last = node.operation, node.arguments[0], node.arguments[-1]
    if operation == "+":
        return _plus(*inner)
    if operation == "-":
        return _plus(inner[0], _times(-1.0, inner[1]))
    if operation == "*":
        return _plus(_times(inner[0], last), _times(first, inner[1]))
    if operation == "/":
        above = _plus(inner[0], _times(-1.0, _times(node, inner[1])))
        return as_expression(above) / last
    if operation == "**":
        return _power_rule(node, *inner)
    if operation == "where":
        return where(first, inner[1], inner[2])
    if operation == "minimum":
        return where(first <= last, *inner)
    if operation == "maximum":
        return where(first >= last, *inner)
    if operation in (*STEP_FUNCTIONS, "factorial"):  # SBML takes factorials of whole numbers only
        return 0.0
    return _times(_OUTER_DERIVATIVES[operation](first, node), inner[0])


def _power_rule(node: Expression, of_base: Any, of_exponent: Any) -> Any:
    base, exponent = node.arguments
    total: Any = 0.0
    if not _is_zero(of_base) and not _is_zero(exponent):
        total = _times(_times(exponent, base ** (exponent - 1)), of_base)
    if not _is_zero(of_exponent):
        logarithm = log(where(base == 0, 1.0, base))  # x**n log(x) tends to 0 with x
        total = _plus(total, _times(node * logarithm, of_exponent))
    return total


def _is_zero(value: Any) -> bool:
    return not isinstance(value, Expression) and value == 0


def _plus(first: Any, second: Any) -> Any:
    if _is_zero(first):
        return second
    return first if _is_zero(second) else first + second


def _times(first: Any, second: Any) -> Any:
    if isinstance(first, Expression):
        first, second = second, first
    if _is_zero(first) or _is_zero(second):
        return 0.0
    if isinstance(first, Expression) or abs(first) != 1:
        return first * second
    return second if first == 1 else -second


# The steps of a computation, the last of which is its result. A step is an operation and the
# positions of its arguments among the earlier steps; or ("operand",), or ("constant", number).
Form = tuple[tuple[Any, ...], ...]


@dataclass(frozen=True)
class Formula:
    """A law as data. Laws that differ only in their names and numbers have one ``form``.

    Attributes:
        form: The arithmetic.
        operands: What fills each operand of the form: a name, or a float.
    """

    form: Form
    operands: tuple[Any, ...]

    @staticmethod
    def of(value: Any) -> "Formula":
        """The formula of an expression or a number."""
        steps: list[tuple[Any, ...]] = []
        operands: list[Hashable] = []
        positions: dict[Hashable, int] = {}

        def add(step: tuple[Any, ...], identity: tuple[Any, ...]) -> int:
            if identity not in positions:
                positions[identity] = len(steps)
                steps.append(step)
                if step == ("operand",):
                    operands.append(identity[1])
            return positions[identity]

        def number(value: Any, part_of_form: bool) -> int:
            if part_of_form or isinstance(value, bool):
                return add(("constant", value), ("constant", repr(value)))
            return add(("operand",), ("number", value, len(steps)))

        def rule(node: Expression, made: list[Any]) -> int:
            if node.operation == "input":
                return add(("operand",), ("input", made[0]))
            if node.operation == "constant":
                return number(made[0], False)
            for at, argument in enumerate(node.arguments):
                if not isinstance(argument, Expression):
                    # A known exponent decides how a power is computed.
                    made[at] = number(argument, node.operation == "**" and at == 1)
            step = (node.operation, *made)
            return add(step, step)

        transform([as_expression(value)], rule)
        return Formula(tuple(steps), tuple(operands))

    @functools.cached_property
    def names(self) -> list[Any]:
        """What it reads, in the order in which it takes their values."""
        return [operand for operand in self.operands if not isinstance(operand, float)]

    @property
    def size(self) -> int:
        """The number of operations and operands."""
        return len(self.form)

    def __call__(self, *values: Any) -> Any:
        """The value, from that of each of ``names``: numbers, arrays, tensors or expressions."""
        given = iter(values)
        operands = [np.float64(x) if isinstance(x, float) else next(given) for x in self.operands]
        return function_of(self.form)(*operands)

    def expression(self, look_up: Callable[[Any], Any] = variable) -> Any:
        """The expression, with each name replaced by what ``look_up`` gives for it."""
        with np.errstate(all="ignore"):
            return self(*map(look_up, self.names))

    def derivative(self, name: Hashable) -> "Formula":
        """The derivative by a name. It is worked out once for each form."""
        if name not in self.names:
            return Formula.of(0.0)
        general = _derivative_of_form(self.form, self.operands.index(name))
        operands = (x if isinstance(x, float) else self.operands[x] for x in general.operands)
        return Formula(general.form, tuple(operands))


@functools.lru_cache(maxsize=1 << 14)
def _derivative_of_form(form: Form, position: int) -> Formula:
    """Its names are positions among the operands of ``form``."""
    operands = map(variable, range(form.count(("operand",))))
    return Formula.of(derivative(function_of(form)(*operands), position))


@functools.lru_cache(maxsize=1 << 14)
def function_of(form: Form) -> Callable[..., Any]:
    """A form as a Python function of its operands, which runs as fast as a hand-written one.

    Its source holds only positions, numbers and the names of operations: nothing from a model.
    """
    operands, lines = [], []
    for at, (operation, *arguments) in enumerate(form):
        values = [f"v{argument}" for argument in arguments]
        if operation == "operand":
            operands.append(f"v{at}")
        elif operation == "constant":
            lines.append(f"v{at} = {arguments[0]!r}")
        elif operation == "negative":
            lines.append(f"v{at} = -{values[0]}")
        elif operation in OPERATORS:
            lines.append(f"v{at} = {values[0]} {operation} {values[1]}")
        else:
            lines.append(f"v{at} = arrays.{operation}({', '.join(values)})")
    body = "\n    ".join([*lines, f"return v{len(form) - 1}"])
    scope: dict[str, Any] = {"arrays": arrays, "inf": math.inf, "nan": math.nan}
    exec(f"def formula({', '.join(operands)}):\n    {body}", scope)
    return scope["formula"]
