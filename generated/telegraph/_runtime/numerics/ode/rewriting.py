"""Rewrites of rate laws that make them safe near zero, and quick to evaluate."""

import math
from collections.abc import Callable, Container, Hashable, Sequence
from typing import Any

from ...arrays import absolute, floor, maximum, where
from ...expressions import Expression, derivative, nodes, operate, transform, variable

_POLYNOMIAL = ("input", "constant", "+", "-", "*", "negative")


def inputs(value: Any) -> list[Hashable]:
    """The names that an expression reads."""
    return list(dict.fromkeys(x.arguments[0] for x in nodes([value]) if x.operation == "input"))


def rebuilt(node: Expression, arguments: Sequence[Any]) -> Any:
    """The node's operation on other arguments."""
    if node.operation in ("input", "constant"):
        return node
    return Expression.traced(node.operation, *arguments)


def substituted(values: Sequence[Any], look_up: Callable[[Any], Any]) -> list[Any]:
    """The values with each input replaced by what ``look_up`` gives, and equal parts made one."""
    shared: dict[tuple, Any] = {}

    def rule(node: Expression, made: list[Any]) -> Any:
        arguments = (id(x) if isinstance(x, Expression) else (x,) for x in made)
        identity = (node.operation, node.kind, *arguments)
        if identity not in shared:
            is_input = node.operation == "input"
            shared[identity] = look_up(made[0]) if is_input else rebuilt(node, made)
        return shared[identity]

    return transform(values, rule)


def magnitude(value: Any) -> Any:
    """What the value would be if none of its terms cancelled. Its rounding error goes with that."""

    def rule(node: Expression, made: list[Any]) -> Any:
        if node.operation not in ("+", "-", "*", "/", "where", "negative"):
            return absolute(node)
        sizes = [x if isinstance(x, Expression) else abs(x) for x in made]
        if node.operation in ("+", "-"):
            return sizes[0] + sizes[1]
        if node.operation == "*":
            return sizes[0] * sizes[1]
        if node.operation == "/":
            return sizes[0] / absolute(node.arguments[1])
        return where(node.arguments[0], *sizes[1:]) if node.operation == "where" else sizes[0]

    return transform([value], rule)[0] if isinstance(value, Expression) else abs(value)


def finite_or_zero(value: Any) -> Any:
    return where(absolute(value) < math.inf, value, 0.0)


def partial(value: Any, name: Hashable) -> Any:
    """The derivative by an input, or 0 at a point where there is none, such as sqrt(0)."""
    slope = derivative(value, name)
    is_polynomial = all(node.operation in _POLYNOMIAL for node in nodes([slope]))
    return slope if is_polynomial else finite_or_zero(slope)


def smooth_at_zero(rates: Sequence[Any], amounts: Container[Hashable]) -> list[Any]:
    """The rates, with fractional powers of amounts made safe for a solver near zero.

    Under an amount's ("resolution", name), a power below 1 goes on as a straight line: its infinite
    slope would stall any solver. A higher one is taken at zero where the amount strays below.
    """

    def at_least(floor_of: Callable[[Any], Any], value: Any) -> Any:
        def look_up(name: Hashable) -> Any:
            return maximum(variable(name), floor_of(name)) if name in amounts else variable(name)

        return substituted([value], look_up)[0]

    def rule(node: Expression, made: list[Any]) -> Any:
        if node.operation not in ("sqrt", "**") or not any(x in amounts for x in inputs(made[0])):
            return rebuilt(node, made)
        base, exponent = made[0], made[1] if node.operation == "**" else 0.5
        clipped = at_least(lambda name: 0.0, base)
        resolved = at_least(lambda name: variable(("resolution", name)), base)
        steep = (exponent > 0) & (exponent < 1)
        unresolved = steep & (base < resolved)
        strayed = (floor(exponent) != exponent) & (base < 0)
        safe = where(unresolved, resolved, where(strayed, clipped, base))
        along_line = where(unresolved, maximum(base / resolved, -1.0), 1.0)
        return rebuilt(node, [safe, *made[1:]]) * along_line

    return transform(rates, rule)


def with_constants_apart(
    rates: Sequence[Any], moving: Container[Hashable], constant: Callable[[Expression], Expression]
) -> list[Any]:
    """The rates, with what ``constant`` gives in place of each part that reads nothing that moves.

    The constant factors of a product are gathered first: published laws multiply and divide by
    volumes and units in every term.
    """

    def split(made: Any) -> tuple[Any, Any]:
        """A constant factor and a moving one, either of which may be None."""
        return made if isinstance(made, tuple) else (made, None)

    def whole(made: Any) -> Any:
        factor, rest = split(made)
        if isinstance(factor, Expression) and factor.operation != "input":
            factor = constant(factor) if factor.kind == "float" else constant(factor * 1.0) != 0
        return _combined("*", factor, rest)

    def rule(node: Expression, made: list[Any]) -> tuple[Any, Any]:
        if node.operation in ("input", "constant"):
            return (None, node) if made[0] in moving else (node, None)
        factors, rests = zip(*map(split, made), strict=True)
        if all(rest is None for rest in rests):
            return rebuilt(node, factors), None
        if node.operation in ("*", "/"):
            return _combined(node.operation, *factors), _combined(node.operation, *rests)
        return None, rebuilt(node, [whole(argument) for argument in made])

    return [whole(made) for made in transform(rates, rule)]


def _combined(operation: str, first: Any, second: Any) -> Any:
    """A product or a quotient, in which None stands for 1."""
    if second is None:
        return first
    if first is None and operation == "*":
        return second
    first = 1.0 if first is None else first
    if operation == "/" and not isinstance(second, Expression) and second == 0:
        return first * math.inf
    return operate(operation, first, second)
