"""Looks ahead of a run, where rates, triggers or continuous variables change between firings.

Over a window of time, continuous variables follow one step of Dormand and Prince's method, and
interval arithmetic bounds each varying rate. A firing is proposed at the bound and kept with
probability rate/bound, which is exact (thinning: Lewis and Shedler 1979). A window is halved until
no trigger or switch can flip within it, so each is found to the last bit of time.

The windows depend on the run alone, never on the times to record.
"""

import functools
import math
from typing import Any

import numpy as np

from ..arrays import absolute, logical_not, maximum, minimum, where
from ..equations import CLOCK
from ..expressions import Formula, variable
from ..intervals import Interval, bounds, may_change
from ..switches import LATER, is_later
from .layout import TIME_ROW, WINDOW_ROW, Column, World

FIRST_WINDOW = 2.0**-10  # any length serves: it is halved or doubled at each step
SHORTEST_WINDOW = 1e-30  # near time 0, where floats are far finer than any model
LONGEST_WINDOW = 1e30
# Of the proposals that a window is expected to hold: with fewer, runs often reach its end and fire
# nothing; with more, its bounds are looser than they need be.
FEWEST_PROPOSALS, MOST_PROPOSALS = 3.0, 6.0
TOLERANCE = 1e-9  # of a continuous variable in one step, as a part of its size
NEGLIGIBLE = 1e-3  # a variable's size counts as at least this part of its peak,
SMALLEST_SIZE = 1e-15  # and as at least this
UNSEEN_CHANGE = 1e-4  # the most, as a part of its size, that a pulse between the stages could add
UNSEEN_NEGATIVE = 1e-3  # the most, in firings, by which a rate could dip below zero unnoticed
ROUNDING = 8 * np.finfo(float).eps  # a variable that moves by less cannot be followed more closely
EASY_STEP = 2.0**-6  # the error grows 32-fold when a step is doubled


class Window:
    """One step's look ahead, as expressions.

    Attributes:
        end: The last time that it covers.
        bound: No sum of the varying rates within it is larger. Of twins, the larger rate counts.
        accepted: False if it must be tried again, shorter.
    """

    def __init__(self, column: Column, next_switch: Any) -> None:
        self.column, self.layout, self.start = column, column.layout, column[TIME_ROW]
        next_float = (self.start.reinterpret("bits") + 1).reinterpret("float")
        soonest = maximum(next_float, self.start + SHORTEST_WINDOW)
        wanted = maximum(self.start + column[WINDOW_ROW], soonest)
        self.end = minimum(wanted, next_switch)
        self.length = self.end - self.start
        self.paths: list[dict[str, list[Any]]] = []  # by world, polynomials in a part of the length
        self._error: Any = 0.0  # in tolerances
        self._may_hide: Any = False  # a switch, or a negative rate
        tops = [self._look_ahead(world) for world in column.worlds]
        bound = sum(functools.reduce(maximum, each, 0.0) for each in zip(*tops, strict=True))
        finite = bound < math.inf
        self.bound = where(finite, bound, 0.0)
        clear = (self._error <= 1) & logical_not(self._may_hide) & finite
        self.accepted = clear | (self.end <= soonest)
        proposals = self.bound * self.length
        grows = (proposals < FEWEST_PROPOSALS) & (self._error < EASY_STEP) & (self.end == wanted)
        kept = where(grows, minimum(2 * self.length, LONGEST_WINDOW), column[WINDOW_ROW])
        self.next_length = where(
            self.accepted & (proposals <= MOST_PROPOSALS), kept, self.length / 2
        )

    def at(self, time: Any, world: int) -> dict[Any, Any]:
        """Time and the continuous variables, by (LATER, name), at a time within the window."""
        part = (time - self.start) / self.length
        later = {(LATER, CLOCK): time}
        for name, terms in self.paths[world].items():
            later[LATER, name] = functools.reduce(
                lambda rest, term: term + part * rest, terms[::-1]
            )
        return later

    def _look_ahead(self, world: World) -> list[Any]:
        """Note the world's paths, their error and its switches. Returns the top of each rate."""
        paths = self._integrate(world) if self.layout.derivatives else {}
        self.paths.append(paths)
        ranges = {(LATER, name): _range_of(terms) for name, terms in paths.items()}
        ranges[LATER, CLOCK] = Interval(self.start, self.end)
        rates = [self.layout.propensities[at] for at in self.layout.varying]
        tops = []
        for low, high in _bounds(world, rates, ranges):
            tops.append(high)
            self._may_hide = (-low * self.length > UNSEEN_NEGATIVE) | self._may_hide
        for name in paths:
            low, high = ranges[LATER, name]
            still = high - low <= ROUNDING * absolute(world[name])
            ranges[LATER, name] = Interval(*(where(still, world[name], end) for end in (low, high)))
        for interval in _bounds(world, self.layout.watched, ranges):
            self._may_hide = may_change(interval) | self._may_hide
        return tops

    def _integrate(self, world: World) -> dict[str, list[Any]]:
        """One Runge-Kutta step. Returns the coefficients of each variable's interpolant."""
        from scipy.integrate import RK45  # for its tableau; it is slow to import

        derivatives = self.layout.derivatives
        stages: dict[str, list[Any]] = {name: [] for name in derivatives}

        def change(name: str, weights: np.ndarray) -> Any:
            pairs = zip(weights, stages[name], strict=False)
            return self.length * sum(float(weight) * stage for weight, stage in pairs if weight)

        for part, weights in zip([*RK45.C, 1], [*RK45.A, RK45.B], strict=True):
            later = {(LATER, name): world[name] + change(name, weights) for name in derivatives}
            later[LATER, CLOCK] = self.start + float(part) * self.length
            for name, law in derivatives.items():
                stages[name].append(where(world["free", name], world.value(law, later), 0.0))
        times = {(LATER, name): Interval(world[name], world[name]) for name in derivatives}
        times[LATER, CLOCK] = Interval(self.start, self.end)
        spans = _bounds(world, list(derivatives.values()), times)
        for name, span in zip(derivatives, spans, strict=True):
            size = maximum(absolute(world[name]), absolute(later[LATER, name]))
            size = size + NEGLIGIBLE * world["peak", name] + SMALLEST_SIZE
            error = absolute(change(name, RK45.E)) / (TOLERANCE * size)
            if not span.is_point:  # time enters the derivative, and might hold a pulse
                seen = functools.reduce(maximum, stages[name]) - functools.reduce(
                    minimum, stages[name]
                )
                unseen = where(world["free", name], span.high - span.low - 4 * seen, 0.0)
                error = error + where(unseen * self.length > UNSEEN_CHANGE * size, math.inf, 0.0)
            self._error = maximum(where(error == error, error, math.inf), self._error)
        return {name: [world[name], *(change(name, w) for w in RK45.P.T)] for name in derivatives}


def _bounds(world: World, formulas: list[Formula], ranges: dict[Any, Interval]) -> list[Interval]:
    def look_up(key: Any) -> Any:
        if is_later(key) and ranges[key].is_point:
            return ranges[key].low
        return variable(key) if is_later(key) else world[key]

    return bounds([formula.expression(look_up) for formula in formulas], ranges)


def _range_of(terms: list[Any]) -> Interval:
    """On [0, 1] a polynomial lies between the extremes of its Bernstein coefficients."""
    degree = len(terms) - 1
    coefficients = [
        terms[0] + sum(math.comb(k, j) / math.comb(degree, j) * terms[j] for j in range(1, k + 1))
        for k in range(degree + 1)
    ]
    return Interval(*(functools.reduce(extreme, coefficients) for extreme in (minimum, maximum)))
