"""Derivatives of expression graphs, by the chain rule."""

from collections.abc import Callable, Hashable
from typing import Any

from ..arrays import cos, cosh, log, sign, sin, sinh, sqrt, where
from .graph import STEP_FUNCTIONS, Expression, as_expression, transform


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
