"""Bounds on an expression while some of its inputs range over intervals (interval arithmetic).

The bounds are expressions too, so they compile like a law. They always hold, and close in on the
value as the intervals shrink. So a pulse or a switch cannot hide between two sampled times.
"""

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .arrays import absolute, floor, logical_not, maximum, minimum, where
from .expressions import COMPARISONS, LOGIC, Expression, operate, transform

LOWEST_FACTORIAL = 0.46163214496836234  # x! falls from x = 0 to here, and then rises


class Interval(NamedTuple):
    """For a condition, ``low`` says that it holds throughout, and ``high`` that it may hold."""

    low: Any
    high: Any

    @property
    def is_point(self) -> bool:
        """Whether it was found to be one value whatever the numbers."""
        return self.low is self.high


def bounds(values: Sequence[Any], ranges: Mapping[Any, Interval]) -> list[Interval]:
    """An interval for each expression or number, given those of some inputs by name."""

    def rule(node: Expression, made: list[Any]) -> Interval:
        if node.operation == "input":
            return ranges.get(made[0], Interval(node, node))
        arguments = list(map(_as_interval, made))
        if all(argument.is_point for argument in arguments):
            return Interval(node, node)
        if node.operation == "where":
            condition, yes, no = arguments
            return _choice(condition, yes, no, of_conditions=node.kind == "bool")
        if node.kind == "bool":
            return _condition(node.operation, *arguments)
        low, high = _number(node.operation, *arguments)
        return Interval(where(low == low, low, -math.inf), where(high == high, high, math.inf))

    return list(map(_as_interval, transform(values, rule)))


def may_change(interval: Interval) -> Any:
    """Whether a condition or a step function may take two values."""
    return False if interval.is_point else interval.low != interval.high


def _as_interval(value: Any) -> Interval:
    return value if isinstance(value, Interval) else Interval(value, value)


def _ends(interval: Interval) -> list[Any]:
    return [interval.low] if interval.is_point else list(interval)


def _hull(values: list[Any], unbounded: Any = False) -> Interval:
    """From the least to the greatest of some values. A NaN among them leaves nothing known."""
    for value in values:
        unbounded = (value != value) | unbounded
    low, high = functools.reduce(minimum, values), functools.reduce(maximum, values)
    return Interval(where(unbounded, -math.inf, low), where(unbounded, math.inf, high))


def _choice(condition: Interval, yes: Interval, no: Interval, of_conditions: bool) -> Interval:
    if of_conditions:
        either = Interval(yes.low & no.low, yes.high | no.high)
    else:
        either = Interval(minimum(yes.low, no.low), maximum(yes.high, no.high))
    ends = zip(yes, no, either, strict=True)
    return Interval(*(where(condition.low, a, where(condition.high, c, b)) for a, b, c in ends))


def _condition(operation: str, a: Interval, b: Interval) -> Interval:
    assert operation in (*COMPARISONS, *LOGIC)
    if operation in ("<", "<="):
        return Interval(operate(operation, a.high, b.low), operate(operation, a.low, b.high))
    if operation in (">", ">="):
        return Interval(operate(operation, a.low, b.high), operate(operation, a.high, b.low))
    if operation in ("&", "|"):
        return Interval(operate(operation, a.low, b.low), operate(operation, a.high, b.high))
    if operation == "^":
        known = (a.low == a.high) & (b.low == b.high)
        return Interval(known & (a.low ^ b.low), logical_not(known) | (a.low ^ b.low))
    equal = Interval((a.low == b.high) & (a.high == b.low), (a.low <= b.high) & (b.low <= a.high))
    return equal if operation == "==" else Interval(logical_not(equal.high), logical_not(equal.low))


# The functions that only rise or only fall, with their domains. Bounds may reach outside those.
_MONOTONE = {
    "acos": (-1.0, 1.0),
    "acosh": (1.0, math.inf),
    "asin": (-1.0, 1.0),
    "atanh": (-1.0, 1.0),
    "log": (0.0, math.inf),
    "sqrt": (0.0, math.inf),
} | dict.fromkeys(
    ("asinh", "atan", "ceil", "exp", "floor", "negative", "sign", "sinh", "tanh"),
    (-math.inf, math.inf),
)


def _number(operation: str, *arguments: Interval) -> Interval:
    a, b = arguments[0], arguments[-1]
    function = functools.partial(operate, operation)
    if operation in ("+", "minimum", "maximum"):
        return Interval(function(a.low, b.low), function(a.high, b.high))
    if operation == "-":
        return Interval(a.low - b.high, a.high - b.low)
    if operation in ("*", "/"):
        pole = operation == "/" and not b.is_point and (b.low < 0) & (b.high >= 0)
        return _hull([function(x, y) for x in _ends(a) for y in _ends(b)], pole)
    if operation == "**":
        return _power(a, b)
    if operation in ("absolute", "cosh"):
        nearest = maximum(maximum(a.low, -a.high), 0.0)
        return Interval(function(nearest), function(maximum(absolute(a.low), absolute(a.high))))
    if operation in ("sin", "cos"):
        return _wave(function, a, peak=math.pi / 2 if operation == "sin" else 0.0)
    if operation == "tan":
        return _hull(list(map(function, a)), _passes(a, math.pi / 2, math.pi))
    if operation == "factorial":
        dip = function(minimum(maximum(a.low, LOWEST_FACTORIAL), a.high))
        return _hull([*map(function, a), dip], a.low < 0)
    first, last = _MONOTONE[operation]
    low, high = function(maximum(a.low, first)), function(minimum(a.high, last))
    return Interval(high, low) if operation in ("acos", "negative") else Interval(low, high)


def _power(base: Interval, exponent: Interval) -> Interval:
    """The extremes are at the corners, or where the base is zero."""
    if not exponent.is_point:
        corners = [x**y for x in _ends(base) for y in exponent]
        return _hull(corners, (base.low < 0) & (exponent.low < exponent.high))
    power = exponent.low
    low = where(floor(power) == power, base.low, maximum(base.low, 0.0))
    spans_zero = (low < 0) & (base.high >= 0)
    corners = [x**power for x in (low, base.high, where(spans_zero, 0.0, low))]
    return _hull(corners, spans_zero & (power < 0))


def _passes(angle: Interval, phase: float, period: float) -> Any:
    return floor((angle.low - phase) / period) != floor((angle.high - phase) / period)


def _wave(function: Callable[[Any], Any], angle: Interval, peak: float) -> Interval:
    first, last = map(function, angle)
    low = where(_passes(angle, peak + math.pi, math.tau), -1.0, minimum(first, last))
    return Interval(low, where(_passes(angle, peak, math.tau), 1.0, maximum(first, last)))
