"""Shortens rational formulas with bounded work.

Factoring in full can take hours with a dozen symbols. In the moments nearly every factor is already
at hand as a denominator, so trial division finds it.
"""

from __future__ import annotations

import functools
from collections import Counter

import sympy
from sympy.polys.rings import PolyElement, PolyRing

from symscm.network.algebra import by_name, size

LARGEST_FORMULA = 600  # nodes in a formula that is tried for a shorter form
LARGEST_EXACT_NUMBER = 10  # nodes; a longer one is given as a decimal
LARGEST_DENOMINATOR = 10**6  # of a decimal in a rate law that is treated as a fraction
MOST_TERMS = 60  # in an expanded polynomial; a longer one would not be worth reading
SMALL_DEGREE, SMALL_TERMS = 4, 8  # of a polynomial that is factored in full

Powers = Counter[PolyElement]  # a product; each base is a number, a symbol or a monic polynomial


class _UnsuitableError(ArithmeticError):
    """The formula is not rational, or expands to too many terms."""


def shortest(formula: sympy.Expr) -> sympy.Expr:
    """The formula or its factored form, whichever is shorter."""
    if formula.is_number:
        return formula if size(formula) <= LARGEST_EXACT_NUMBER else formula.evalf()
    if formula.is_Atom or size(formula) > LARGEST_FORMULA:
        return formula
    try:
        powers = _powers(formula, PolyRing(by_name(formula.free_symbols), sympy.QQ))
    except _UnsuitableError:
        return formula
    bases = (base for base, power in powers.items() if power)
    if sum(1 + sum(map(bool, term)) for base in bases for term in base.monoms()) > 2 * size(
        formula
    ):
        return formula  # factoring its small parts further would not make up for that
    product = sympy.Mul(*(f**power for base, power in powers.items() for f in _factors(base)))
    return min(_without_leading_minus(product), formula, key=size)


def _powers(formula: sympy.Expr, ring: PolyRing) -> Powers:
    if formula.is_Float:
        formula = sympy.Rational(str(float(formula)))
        if formula.q > LARGEST_DENOMINATOR:
            raise _UnsuitableError
    if formula.is_Symbol or formula.is_Rational:
        return Counter([ring(formula)])
    if formula.is_Pow and formula.exp.is_Integer:
        inner = _powers(formula.base, ring)
        return Counter({base: power * int(formula.exp) for base, power in inner.items()})
    if not (formula.is_Add or formula.is_Mul):
        raise _UnsuitableError
    parts = [_powers(argument, ring) for argument in formula.args]
    if formula.is_Add:
        return _sum(parts, ring)
    product: Powers = Counter()
    for part in parts:
        product.update(part)
    return product


def _sum(terms: list[Powers], ring: PolyRing) -> Powers:
    """Take out what the terms share, expand the rest, and divide it by the factors at hand."""
    bases = list(dict.fromkeys(base for term in terms for base in term))
    shared = Counter({base: min(term[base] for term in terms) for base in bases})
    total = ring.zero
    for term in terms:
        product = ring.one
        for base in bases:
            for _ in range(term[base] - shared[base]):
                product *= base
                if len(product) > MOST_TERMS:
                    raise _UnsuitableError
        total += product
    if not total:
        return Counter([total])
    for divisor in dict.fromkeys([*ring.gens, *bases]):
        while not (total.is_ground or divisor.is_ground):
            quotient, remainder = divmod(total, divisor)
            if remainder:
                break
            total = quotient
            shared[divisor] += 1
    shared.update([ring(total.LC), total.monic()])
    return shared


@functools.lru_cache(maxsize=1024)
def _factors(polynomial: PolyElement) -> tuple[sympy.Expr, ...]:
    """A number and polynomials with whole coefficients, factored in full if it is small."""
    denominator, whole = polynomial.clear_denoms()
    degree, formula = max(map(sum, whole.monoms()), default=0), whole.as_expr()
    if 1 < degree <= SMALL_DEGREE and len(whole) <= SMALL_TERMS:
        formula = sympy.factor(formula)
    return sympy.Rational(1, int(denominator)), *sympy.Mul.make_args(formula)


def _without_leading_minus(product: sympy.Expr) -> sympy.Expr:
    """Turns -a/(b - c) into a/(c - b)."""
    if not product.is_Mul or not product.could_extract_minus_sign():
        return product
    for factor in product.args:
        base, power = factor.as_base_exp()
        if base.is_Add and power.is_odd:
            return -(product / factor) * (-base) ** power
    return product
