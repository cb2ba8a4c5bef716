"""Recognises a law whose neighbouring chances have a ratio that is rational in the count."""

from __future__ import annotations

import functools
from typing import NamedTuple

import sympy

from symscm.network.algebra import size

LARGEST_RATIO = 60  # nodes; the cost of factoring grows steeply with size
HIGHEST_POWER = 4
_COUNT = sympy.Dummy("n")
_CONSTANTS = sympy.symbols(f"c:{LARGEST_RATIO}", cls=sympy.Dummy)


class Term(NamedTuple):
    """p(n + 1)/p(n) = argument * prod(n + upper) / (prod(n + lower) * (n + 1))."""

    upper: tuple[sympy.Expr, ...]
    lower: tuple[sympy.Expr, ...]
    argument: sympy.Expr

    @property
    def name(self) -> str:
        """What the law is called, to follow "the law is"."""
        ends = [shift.could_extract_minus_sign() for shift in self.upper]
        if ends == [True] and not self.lower:
            return "Binomial"
        if sorted(ends) == [False, True] and len(self.lower) == 1 and self.argument == 1:
            return "beta-binomial"
        if ends == [True, True] and len(self.lower) == 1:
            return "Fisher's noncentral hypergeometric distribution"
        return f"generalised hypergeometric, of order ({len(self.upper)}, {len(self.lower)})"


def hypergeometric_term(ratio: sympy.Expr, count: sympy.Symbol) -> Term | None:
    """The term with this ratio, if that is a product of powers of straight lines in the count."""
    if size(ratio) > LARGEST_RATIO:
        return None
    hidden: dict[sympy.Expr, sympy.Dummy] = {}
    shape = _shape(ratio, count, hidden)
    term = None if shape is None else _factored(shape)
    if term is None:
        return None
    back = {dummy: sympy.nsimplify(constant, rational=True) for constant, dummy in hidden.items()}
    upper, lower = ([sympy.expand(a.xreplace(back)) for a in side] for side in term[:2])
    upper.append(sympy.S.One)  # since the ratio of a term holds 1/(n + 1) anyway
    for shift in list(upper):
        if shift in lower:
            upper.remove(shift)
            lower.remove(shift)
    return Term(tuple(upper), tuple(lower), term.argument.xreplace(back))


def _shape(
    formula: sympy.Expr, count: sympy.Symbol, hidden: dict[sympy.Expr, sympy.Dummy]
) -> sympy.Expr | None:
    """The formula with a dummy for each constant part, so that pools of one shape share the work."""
    if formula == count:
        return _COUNT
    if count not in formula.free_symbols:
        return (
            formula if formula.is_Integer else hidden.setdefault(formula, _CONSTANTS[len(hidden)])
        )
    if formula.is_Pow and formula.exp.is_Integer and abs(formula.exp) <= HIGHEST_POWER:
        base = _shape(formula.base, count, hidden)
        return None if base is None else base**formula.exp
    if not (formula.is_Add or formula.is_Mul):
        return None
    constant, varying = formula.as_independent(count, as_Add=formula.is_Add)
    parts = [_shape(part, count, hidden) for part in (constant, *formula.func.make_args(varying))]
    return None if None in parts else formula.func(*parts)


@functools.lru_cache(maxsize=256)
def _factored(shape: sympy.Expr) -> Term | None:
    argument = sympy.S.One
    upper: list[sympy.Expr] = []
    lower: list[sympy.Expr] = []
    for factor in sympy.Mul.make_args(sympy.factor(shape)):
        base, power = factor.as_base_exp()
        if _COUNT not in base.free_symbols:
            argument *= factor
            continue
        coefficients = sympy.Poly(base, _COUNT).all_coeffs()
        if len(coefficients) != 2:
            return None
        argument *= coefficients[0] ** power
        side = upper if power > 0 else lower
        side += [coefficients[1] / coefficients[0]] * abs(power)
    return Term(tuple(upper), tuple(lower), argument)
