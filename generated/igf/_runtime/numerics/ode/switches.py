"""Takes the discontinuities out of laws, so that the solver only ever steps over smooth functions.

Each comparison, floor, ceil, sign, minimum, maximum and absolute value whose argument moves gets a
*mode*: a number that stays as it is during a step. The driver finds the instant at which a mode no
longer fits its argument.
"""

from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

from ...arrays import where
from ...expressions import (
    COMPARISONS,
    STEP_FUNCTIONS,
    Expression,
    Formula,
    nodes,
    operate,
    transform,
    variable,
)
from .rewriting import inputs, magnitude

ROUNDING = 2e-15  # relative: time % 0.7 comes only so close to 0
KINK_BAND = 1e-12  # relative: sides that differ by rounding alone must not take turns
_KINKS = ("absolute", "minimum", "maximum")
_PARTIAL_FUNCTIONS = ("**", "sqrt", "log", "asin", "acos", "acosh", "atanh")


class Switch(NamedTuple):
    """A monotone step function of a smooth argument."""

    function: str  # an inequality, which compares with 0, or one of STEP_FUNCTIONS
    argument: Expression

    def mode(self, value: Any) -> Any:
        """The mode where the argument has this value."""
        if self.function in COMPARISONS:
            return where(operate(self.function, value, 0.0), 1.0, 0.0)
        return where(value == value, operate(self.function, value), 0.0)


class Switches:
    """The switches of the laws that have been frozen. Mode number n is the input ("mode", n).

    Args:
        moving: The inputs that change between events.
    """

    def __init__(self, moving: Container[Hashable]) -> None:
        self.moving = moving
        self.found: list[Switch] = []
        self._modes: dict[tuple[str, Formula], Expression] = {}

    def frozen(self, laws: Sequence[Any]) -> list[Any]:
        """The laws, with modes in place of their switches."""
        return [value for value, _ in map(_with_movement, transform(laws, self._freeze))]

    def _freeze(self, node: Expression, made: list[Any]) -> tuple[Any, bool]:
        """The frozen node, and whether it still moves."""
        operation = node.operation
        if not any(isinstance(argument, Expression) for argument in node.arguments):
            return node, operation == "input" and made[0] in self.moving
        arguments, movements = zip(*map(_with_movement, made), strict=True)
        if not any(movements):
            return operate(operation, *arguments), False
        if operation in STEP_FUNCTIONS:
            return self._mode(operation, arguments[0]), False
        if operation in ("==", "!="):
            equal = self._is_zero(arguments[0] - arguments[1])
            return equal if operation == "==" else ~equal, False
        if operation in COMPARISONS:
            return self._mode(operation, arguments[0] - arguments[1]) != 0, False
        if operation in _KINKS:
            return self._kink(operation, *arguments), True
        value = operate(operation, *arguments)
        # Past a switch, where a trial step still follows the old branch, that may have no value.
        if operation == "where" and _may_be_undefined(arguments[1:]):
            condition = where(value == value, arguments[0], node.arguments[0])
            value = where(condition, *arguments[1:])
        elif operation in _PARTIAL_FUNCTIONS and modes_in(arguments[0]):
            value = where(value == value, value, node)
        return value, True

    def _is_zero(self, gap: Expression) -> Expression:
        exactly = self._mode("sign", gap) == 0
        if not modes_in(gap):
            return exactly
        # A remainder jumps to zero, where it may just miss it.
        slack = ROUNDING * magnitude(gap)
        return exactly | (self._mode(">=", gap + slack) != 0) & (self._mode("<=", gap - slack) != 0)

    def _kink(self, operation: str, first: Any, second: Any = None) -> Expression:
        """The law is continuous there, so a mode may outstay its side a little."""
        gap, second = (first, -first) if second is None else (first - second, second)
        identity = "kink", Formula.of(gap)
        if identity not in self._modes:
            mode = self._modes[identity] = variable(("mode", len(self.found)))
            self.found.append(Switch(">", gap + (2 * mode - 1) * KINK_BAND * magnitude(gap)))
        larger = self._modes[identity]
        return (
            where(larger, second, first) if operation == "minimum" else where(larger, first, second)
        )

    def _mode(self, function: str, argument: Expression) -> Expression:
        identity = function, Formula.of(argument)
        if identity not in self._modes:
            self._modes[identity] = variable(("mode", len(self.found)))
            self.found.append(Switch(function, argument))
        return self._modes[identity]


def modes_in(value: Any) -> list[int]:
    """The numbers of the modes that a frozen law reads."""
    return [name[1] for name in inputs(value) if isinstance(name, tuple)]


def _with_movement(made: Any) -> tuple[Any, bool]:
    return made if isinstance(made, tuple) else (made, False)


def _may_be_undefined(values: Sequence[Any]) -> bool:
    return any(node.operation in _PARTIAL_FUNCTIONS for node in nodes(values))
