"""Expression graphs, which record the arithmetic that a law does on ``variable``s."""

import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np

from .. import arrays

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
