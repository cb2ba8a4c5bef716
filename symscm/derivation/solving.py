"""The symbolic solvers. Each checks its answer, and bounds its work by size, never by the clock."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import sympy
from sympy.polys.matrices import DomainMatrix

from symscm.network.algebra import evaluate, linear_slope, size
from symscm.runtime.errors import SymscmError

MOST_STATES = 8
MOST_SPANNING_TREES = 150  # the terms of a first-order pool's closed form
LARGEST_CLOSED_FORM = 160  # nodes in any expression met while a root is sought
MOST_UNKNOWNS = 6

INFLOW, DECAY, INITIAL, T = sympy.symbols("inflow decay initial t", positive=True, cls=sympy.Dummy)


@functools.cache
def _relaxation() -> tuple[sympy.Expr, sympy.Expr]:
    """dm/dt = inflow - decay*m is solved once, for every pool of that shape."""
    mean = sympy.Function("m")
    equation = sympy.Eq(mean(T).diff(T), INFLOW - DECAY * mean(T))
    solution = sympy.expand(sympy.dsolve(equation, ics={mean(0): INITIAL}, hint="1st_linear").rhs)
    assert sympy.expand(solution.diff(T) - (INFLOW - DECAY * solution)) == 0
    assert sympy.expand(solution.subs(T, 0)) == INITIAL
    return sympy.collect(solution, sympy.exp(-DECAY * T)), sympy.limit(solution, T, sympy.oo)


def relax(
    inflow: sympy.Expr, decay: sympy.Expr, initial: sympy.Expr, time: sympy.Symbol
) -> tuple[sympy.Expr, sympy.Expr]:
    """The solution of dm/dt = inflow - decay*m with m(0) = initial, and its limit."""
    solution, limit = _relaxation()
    values = {INFLOW: inflow, DECAY: decay, INITIAL: initial, T: time}
    return solution.xreplace(values), limit.xreplace(values)


def stationary_weights(
    states: Sequence[Hashable], moves: Mapping[tuple[Any, Any], sympy.Expr]
) -> list[sympy.Expr] | None:
    """Weights in proportion to the limit of dm/dt = Q m, or None if they would be too long."""
    edges = tuple((states.index(source), states.index(target)) for source, target in moves)
    shape = _weights_of_shape(len(states), edges) if len(states) <= MOST_STATES else None
    if shape is None:
        return None
    rates, weights = shape
    return [weight.xreplace(dict(zip(rates, moves.values(), strict=True))) for weight in weights]


@functools.cache
def _weights_of_shape(count: int, edges: tuple[tuple[int, int], ...]) -> tuple[Any, Any] | None:
    """By the final value theorem, the limit of s (s - Q)^-1 is Q's principal minors over their sum."""
    rates = sympy.symbols(f"q:{len(edges)}", cls=sympy.Dummy)
    outflow = sympy.zeros(count)
    for (source, target), rate in zip(edges, rates, strict=True):
        outflow[source, source] += rate
        outflow[target, source] -= rate
    others = [[other for other in range(count) if other != state] for state in range(count)]
    unit = np.array(outflow.xreplace(dict.fromkeys(rates, 1)), dtype=float)
    if sum(round(np.linalg.det(unit[np.ix_(rest, rest)])) for rest in others) > MOST_SPANNING_TREES:
        return None
    matrix = DomainMatrix.from_Matrix(outflow)
    weights = [matrix.domain.to_sympy(matrix.extract(rest, rest).det()) for rest in others]
    assert (outflow * sympy.Matrix(weights)).expand().is_zero_matrix
    return rates, weights


def closed_root(
    drifts: Mapping[sympy.Symbol, sympy.Expr],
    values: Mapping[sympy.Symbol, float],
    coefficients: Sequence[sympy.Symbol],
) -> dict[sympy.Symbol, sympy.Expr] | None:
    """The root that ``values`` holds numerically, if elimination leaves at most a small quadratic.

    Each formula may use the symbols before it. A quadratic comes first, as its three ``coefficients``.
    """
    if len(drifts) > MOST_UNKNOWNS or any(size(f) > LARGEST_CLOSED_FORM for f in drifts.values()):
        return None
    left, solved = dict(drifts), {}
    while len(left) > 1:
        slopes = ((unknown, linear_slope(left[unknown], unknown)) for unknown in reversed(left))
        unknown, steepness = next(
            ((u, s) for u, s in slopes if s is not None and s != 0), (None, None)
        )
        if unknown is None or steepness is None:
            return None
        solved[unknown] = left.pop(unknown).xreplace({unknown: sympy.S.Zero}) / -steepness
        left = {other: f.xreplace({unknown: solved[unknown]}) for other, f in left.items()}
        if any(size(f) > LARGEST_CLOSED_FORM for f in left.values()):
            return None
    ((unknown, equation),) = left.items()
    for candidate in _quadratic_roots(equation, unknown, coefficients):
        named = {symbol: candidate[symbol] for symbol in coefficients if symbol in candidate}
        root = candidate | dict(reversed(solved.items()))
        if all(_matches(root[name].xreplace(named), values[name], values) for name in drifts):
            return root
    return None


def _matches(formula: sympy.Expr, wanted: float, values: Mapping[sympy.Symbol, float]) -> bool:
    try:
        return math.isclose(evaluate(formula, values, "A root"), wanted, rel_tol=1e-6)
    except SymscmError:
        return False


def _quadratic_roots(
    equation: sympy.Expr, unknown: sympy.Symbol, names: Sequence[sympy.Symbol]
) -> list[dict[sympy.Symbol, sympy.Expr]]:
    fraction = _as_fraction(equation, unknown)
    if (
        fraction is None
        or len(fraction[0]) < 2
        or sum(map(size, fraction[0])) > 2 * LARGEST_CLOSED_FORM
    ):
        return []
    constant, linear, *square = fraction[0]
    if not square:
        return [{unknown: -constant / linear}]
    if constant == 0:
        return [{unknown: constant}, {unknown: -linear / square[0]}]
    named = dict(zip(names, fraction[0], strict=True))
    radical = sympy.sqrt(names[1] ** 2 - 4 * names[2] * names[0])
    # This form holds too where a knock-out removes the square term.
    return [named | {unknown: 2 * names[0] / (sign * radical - names[1])} for sign in (1, -1)]


Polynomial = list[sympy.Expr]  # coefficients, lowest power first


def _as_fraction(
    formula: sympy.Expr, unknown: sympy.Symbol
) -> tuple[Polynomial, Polynomial] | None:
    """Numerator and denominator if both are at most quadratic. Coefficients stay unexpanded."""
    if unknown not in formula.free_symbols:
        return [formula], [sympy.S.One]
    if formula == unknown:
        return [sympy.S.Zero, sympy.S.One], [sympy.S.One]
    if formula.is_Pow and formula.exp in (-2, -1, 2):
        base = _as_fraction(formula.base, unknown)
        parts = [base and (base if formula.exp > 0 else base[::-1])] * abs(int(formula.exp))
    elif formula.is_Add or formula.is_Mul:
        parts = [_as_fraction(argument, unknown) for argument in formula.args]
    else:
        return None
    top: Polynomial = [sympy.S.Zero if formula.is_Add else sympy.S.One]
    bottom: Polynomial = [sympy.S.One]
    for part in parts:
        if part is None:
            return None
        over, under = part
        if formula.is_Add and under == bottom:
            top = _plus(top, over)
        elif formula.is_Add:
            top, bottom = _plus(_times(top, under), _times(over, bottom)), _times(bottom, under)
        elif over == bottom or top == under:
            top, bottom = (top, under) if over == bottom else (over, bottom)
        else:
            top, bottom = _times(top, over), _times(bottom, under)
        if max(len(top), len(bottom)) > 3:
            return None
    return top, bottom


def _plus(first: Polynomial, second: Polynomial) -> Polynomial:
    return [
        sympy.Add(*first[at : at + 1], *second[at : at + 1])
        for at in range(max(len(first), len(second)))
    ]


def _times(first: Polynomial, second: Polynomial) -> Polynomial:
    product = [sympy.S.Zero] * (len(first) + len(second) - 1)
    for power, factor in enumerate(first):
        for other, coefficient in enumerate(second):
            product[power + other] += factor * coefficient
    return product
