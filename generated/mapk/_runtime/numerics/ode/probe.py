"""Decides, by interval arithmetic on a step's polynomial, whether a part of it may hide something.

Sampling could not: while nothing changes, steps grow far longer than a dose or a pulse.
"""

import functools
import math
from collections.abc import Hashable, Mapping
from typing import Any

from ...arrays import absolute, maximum, minimum, where
from ...equations import CLOCK
from ...expressions import Expression, nodes, variable
from ...intervals import Interval, bounds
from .layout import (
    DENSE_TERMS,
    FROM,
    HAS_SWITCHED,
    MAY_SWITCH,
    STEP,
    TIME,
    TO,
    TOO_COARSE,
    Layout,
)
from .rewriting import inputs, substituted
from .rodas import between, curvature, fraction
from .system import System

# How far the argument of each function may move in one step, so that the stages see its shape.
WIDEST_STRIDES = {"exp": 8.0, "tanh": 4.0, "cosh": 8.0, "sinh": 8.0, "sin": 3.0, "cos": 3.0}
PERIODIC = ("sin", "cos")
WIDEST_RATIO = 3000.0  # the same for a divisor that reads time, as in a Hill function of it
FLAT_BEYOND = 40.0  # exp(-40) is lost in rounding beside 1


def probe_results(
    system: System, layout: Layout, position: Mapping[Hashable, int]
) -> dict[int, Any]:
    """HAS_SWITCHED, MAY_SWITCH and TOO_COARSE for the times from FROM to TO, by row."""
    arguments = [switch.argument for switch in system.switches]
    parts_of_rates = nodes(rate for rate, _ in system.fluxes)
    shapes = [
        (x.operation, x.arguments[0]) for x in parts_of_rates if x.operation in WIDEST_STRIDES
    ]
    shapes += [("/", x) for x in map(_divisor, parts_of_rates) if CLOCK in inputs(x)]
    watched = [*arguments, *(argument for _, argument in shapes)]
    at_end: dict[Hashable, Any] = {CLOCK: _row(TO)}
    ranges: dict[Hashable, Any] = {CLOCK: Interval(_row(FROM), _row(TO))}
    parts = (_row(FROM) - _row(TIME)) / _row(STEP), fraction(_row(TO), _row(TIME), _row(STEP))
    for name in dict.fromkeys(name for value in watched for name in inputs(value)):
        if name in system.moving and name != CLOCK:
            at_end[name], ranges[name] = _course(name, position[name], layout, parts)
    ends = substituted(arguments, lambda name: at_end.get(name, variable(name)))
    enclosures = bounds(watched, ranges)
    has_switched: Any = False
    may_switch: Any = False
    for number, switch in enumerate(system.switches):
        mode, (low, high) = variable(("mode", number)), enclosures[number]
        has_switched = (switch.mode(ends[number]) != mode) | has_switched
        may_switch = (switch.mode(low) != mode) | (switch.mode(high) != mode) | may_switch
    too_coarse: Any = False
    for (function, _), (low, high) in zip(shapes, enclosures[len(arguments) :], strict=True):
        too_coarse = _strides_too_far(function, low, high) | too_coarse
    flags = {
        HAS_SWITCHED: has_switched,
        MAY_SWITCH: may_switch | has_switched,
        TOO_COARSE: too_coarse,
    }
    return {row: where(flag, 1.0, 0.0) for row, flag in flags.items()}


def _row(row: int) -> Expression:
    return variable(("row", row))


def _course(
    name: Hashable, at: int, layout: Layout, parts: tuple[Any, Any]
) -> tuple[Any, Interval]:
    """A variable at the end of a part of the step, and bounds on it within that part."""
    terms = [_row(layout.dense + term * layout.variables + at) for term in range(DENSE_TERMS)]
    polynomial = functools.partial(between, variable(name), *terms)
    first, last = map(polynomial, parts)
    # Beyond its ends, a curve gets no further than the parabola of its greatest curvature.
    bend = curvature(*terms[1:]) * (parts[1] - parts[0]) ** 2
    slack = maximum(bend / 8 - absolute(last - first) / 4, 0.0)
    return last, Interval(minimum(first, last) - slack, maximum(first, last) + slack)


def _divisor(node: Expression) -> Any:
    """What a quotient or a negative power divides by, and 1 for anything else."""
    first, last = node.arguments[0], node.arguments[-1]
    if node.operation == "**" and not isinstance(last, Expression) and last < 0:
        return first
    return last if node.operation == "/" else 1.0


def _strides_too_far(function: str, low: Any, high: Any) -> Any:
    if function == "/":
        return (low > 0) & (high > WIDEST_RATIO * low)
    bounded = high - low < math.inf  # at a pole, no step would be short enough
    if function not in PERIODIC:
        low, high = maximum(low, -FLAT_BEYOND), minimum(high, FLAT_BEYOND)
    return bounded & (high - low > WIDEST_STRIDES[function])
