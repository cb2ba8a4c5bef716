"""MathML's operators in SymPy. In SBML true is 1, false is 0, and any number but 0 is true.

A constant that has no real value becomes NaN, since it may stand in a branch that is never taken.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable

import libsbml
import sympy
from sympy.core.relational import Relational

from symscm.network.algebra import ONE, ZERO
from symscm.network.checks import check_size
from symscm.network.elements import as_expression

Operator = Callable[..., sympy.Basic]


def literal(value: float) -> sympy.Expr:
    """A number of the file. An infinite one can still be compared with, or divided by."""
    return as_expression(value, "A number") if math.isfinite(value) else sympy.Float(value)


def as_number(formula: sympy.Basic) -> sympy.Expr:
    return formula if isinstance(formula, sympy.Expr) else _piecewise(ONE, formula, ZERO)


def as_condition(formula: sympy.Basic) -> sympy.Basic:
    return _compare(sympy.Ne, formula, ZERO) if isinstance(formula, sympy.Expr) else formula


def _compare(relation: type[Relational], left: sympy.Expr, right: sympy.Expr) -> sympy.Basic:
    """A comparison with no Piecewise inside, which SymPy cannot keep within another's condition."""
    for side in (left, right):
        for part in sympy.preorder_traversal(side):
            if isinstance(part, sympy.Piecewise):
                return _compare_by_case(relation, left, right, part)
    if left.has(sympy.nan, sympy.zoo) or right.has(sympy.nan, sympy.zoo):
        return sympy.S(relation is sympy.Ne)
    if left.is_infinite or right.is_infinite:
        left, right = (side if side.is_infinite else ZERO for side in (left, right))
    return relation(left, right)


def _compare_by_case(
    relation: type[Relational], left: sympy.Expr, right: sympy.Expr, cases: sympy.Piecewise
) -> sympy.Basic:
    result = sympy.S(relation is sympy.Ne)  # where no case applies, the value is NaN
    for value, condition in reversed(cases.args):
        holds = _compare(relation, left.xreplace({cases: value}), right.xreplace({cases: value}))
        result = (condition & holds) | (~condition & result)
        check_size(result, "A comparison of piecewise formulas")
    return result


def _piecewise(*parts: sympy.Basic) -> sympy.Expr:
    """Each value and its condition in turn, and then perhaps the value otherwise."""
    values = map(as_number, parts[::2])
    conditions = [*map(as_condition, parts[1::2]), sympy.true]
    return sympy.Piecewise(*zip(values, conditions, strict=False))


def _numeric(function: Operator, on_floats: Callable[..., float] | None = None) -> Operator:
    """An operator on numbers. ``on_floats`` is for constants: exact arithmetic never ends 9^9^9."""

    def operator(*arguments: sympy.Basic) -> sympy.Expr:
        numbers = [as_number(argument) for argument in arguments]
        if on_floats is None or any(number.free_symbols for number in numbers):
            return function(*numbers)
        try:
            return literal(on_floats(*map(float, numbers)))
        except (ValueError, ArithmeticError):
            return sympy.nan

    return operator


def _relational(relation: type[Relational]) -> Operator:
    return lambda *terms: sympy.And(
        *(_compare(relation, *pair) for pair in itertools.pairwise(map(as_number, terms)))
    )


def _logical(connective: Operator) -> Operator:
    return lambda *terms: connective(*map(as_condition, terms))


def _minus(first: sympy.Expr, second: sympy.Expr | None = None) -> sympy.Expr:
    return -first if second is None else first - second


def _divide(dividend: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr:
    return sympy.nan if divisor.is_Number and divisor.is_zero else dividend / divisor


def _quotient(dividend: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr:
    """MathML rounds the quotient towards zero; SymPy's Mod rounds it down."""
    ratio = _divide(dividend, divisor)
    return sympy.sign(ratio) * sympy.floor(sympy.Abs(ratio))


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    # SymPy would raise a whole coefficient of the base to a large whole power, digit by digit.
    large = exponent.is_Number and abs(exponent) > 99
    return base ** (sympy.Float(exponent) if large else exponent)


_POWER = _numeric(_power, math.pow)
_LOG = _numeric(sympy.log, math.log)
OPERATORS: dict[int, Operator] = {
    libsbml.AST_PLUS: _numeric(sympy.Add),
    libsbml.AST_MINUS: _numeric(_minus),
    libsbml.AST_TIMES: _numeric(sympy.Mul),
    libsbml.AST_DIVIDE: _numeric(_divide),
    libsbml.AST_POWER: _POWER,
    libsbml.AST_FUNCTION_POWER: _POWER,
    # libSBML fills in a root's degree and a logarithm's base.
    libsbml.AST_FUNCTION_ROOT: _numeric(lambda degree, x: _POWER(x, _divide(ONE, degree))),
    libsbml.AST_FUNCTION_LOG: _numeric(
        lambda base, x: _divide(_LOG(x), _LOG(base)),
        lambda base, x: math.log10(x) / math.log10(base),
    ),
    libsbml.AST_FUNCTION_LN: _LOG,
    libsbml.AST_FUNCTION_EXP: _numeric(sympy.exp, math.exp),
    libsbml.AST_FUNCTION_ABS: _numeric(sympy.Abs),
    libsbml.AST_FUNCTION_FLOOR: _numeric(sympy.floor),
    libsbml.AST_FUNCTION_CEILING: _numeric(sympy.ceiling),
    libsbml.AST_FUNCTION_FACTORIAL: _numeric(sympy.factorial, lambda n: math.gamma(n + 1)),
    libsbml.AST_FUNCTION_MIN: _numeric(sympy.Min),
    libsbml.AST_FUNCTION_MAX: _numeric(sympy.Max),
    libsbml.AST_FUNCTION_QUOTIENT: _numeric(_quotient),
    libsbml.AST_FUNCTION_REM: _numeric(lambda x, y: x - y * _quotient(x, y), math.fmod),
    libsbml.AST_FUNCTION_PIECEWISE: _piecewise,
    libsbml.AST_RELATIONAL_EQ: _relational(sympy.Eq),
    libsbml.AST_RELATIONAL_NEQ: _relational(sympy.Ne),
    libsbml.AST_RELATIONAL_LT: _relational(sympy.Lt),
    libsbml.AST_RELATIONAL_LEQ: _relational(sympy.Le),
    libsbml.AST_RELATIONAL_GT: _relational(sympy.Gt),
    libsbml.AST_RELATIONAL_GEQ: _relational(sympy.Ge),
    libsbml.AST_LOGICAL_AND: _logical(sympy.And),
    libsbml.AST_LOGICAL_OR: _logical(sympy.Or),
    libsbml.AST_LOGICAL_XOR: _logical(sympy.Xor),
    libsbml.AST_LOGICAL_NOT: _logical(sympy.Not),
    libsbml.AST_LOGICAL_IMPLIES: _logical(lambda premise, conclusion: ~premise | conclusion),
}


def _trigonometric(name: str, reciprocal: str) -> dict[int, Operator]:
    """A function such as cos, with sec, arccos and arcsec."""
    direct = _numeric(getattr(sympy, name), getattr(math, name))
    inverse = _numeric(getattr(sympy, f"a{name}"), getattr(math, f"a{name}"))
    family = {
        name: direct,
        f"arc{name}": inverse,
        reciprocal: lambda x: _divide(ONE, direct(x)),
        f"arc{reciprocal}": _numeric(lambda x: inverse(sympy.oo if x == 0 else 1 / x)),
    }
    return {getattr(libsbml, f"AST_FUNCTION_{key.upper()}"): f for key, f in family.items()}


for _name, _reciprocal in {"sin": "csc", "cos": "sec", "tan": "cot"}.items():
    OPERATORS |= _trigonometric(_name, _reciprocal) | _trigonometric(f"{_name}h", f"{_reciprocal}h")
