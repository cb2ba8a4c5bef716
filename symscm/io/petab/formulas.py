"""PEtab's formulas as SymPy. The library's own grammar reads them, so no text is run as code."""

from __future__ import annotations

import functools
import math
import re
from typing import Any

import sympy
from petab.v1.math import sympify_petab as parsed_by_grammar

from symscm.network import TIME
from symscm.network.elements import as_expression
from symscm.runtime.errors import SymscmError

MAX_FORMULA_LENGTH = 50_000
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
# SymPy would write out all the digits of such a number.
_BEYOND_FLOATS = re.compile(r"(?<![\w.])[\d.]+[eE][+-]?0*[1-9]\d{3}")
_RECIPROCALS = {
    **{sympy.sec: sympy.cos, sympy.csc: sympy.sin, sympy.cot: sympy.tan},
    **{sympy.sech: sympy.cosh, sympy.csch: sympy.sinh, sympy.coth: sympy.tanh},
}
_OF_RECIPROCALS = {
    **{sympy.asec: sympy.acos, sympy.acsc: sympy.asin, sympy.acot: sympy.atan},
    **{sympy.asech: sympy.acosh, sympy.acsch: sympy.asinh, sympy.acoth: sympy.atanh},
}


def formula(entry: Any, role: str) -> sympy.Expr:
    """A table's entry. Names become plain symbols, and ``time`` becomes TIME."""
    value = number_or_text(entry)
    if not isinstance(value, str):
        return as_expression(value, role)
    if len(value) > MAX_FORMULA_LENGTH:
        raise SymscmError(f"{role} is over {MAX_FORMULA_LENGTH:,} characters long. Simplify it.")
    try:
        return _parsed(value)
    except (ValueError, TypeError, AssertionError, ArithmeticError, RecursionError) as error:
        cause = str(error).rpartition("': ")[2][:150] or type(error).__name__
        raise SymscmError(f"{role} is {value[:100]!r}: {cause}. Correct it.") from None


def number_or_text(entry: Any) -> float | str:
    try:
        return float(entry)
    except ValueError:
        return str(entry)


@functools.lru_cache(maxsize=4096)
def _parsed(text: str) -> sympy.Expr:
    if _BEYOND_FLOATS.search(text):
        raise ValueError("a number in it is beyond the range of floats")
    tree = sympy.Symbol(text) if _NAME.fullmatch(text) else parsed_by_grammar(text, evaluate=False)
    found = _evaluated(tree)
    if not isinstance(found, sympy.Expr):
        found = sympy.Piecewise((1, found), (0, True))
    return found.xreplace(
        {x: as_expression(float(x), "A number") for x in found.atoms(sympy.Float)}
    )


def _evaluated(node: sympy.Basic) -> sympy.Basic:
    """From the leaves up, and in floats, so that a tower of powers ends as soon as it overflows."""
    if node.is_Symbol:
        return TIME if node.name == "time" else sympy.Symbol(node.name)
    arguments = [_evaluated(argument) for argument in node.args]
    if node.func in _RECIPROCALS:
        node = 1 / _RECIPROCALS[node.func](*arguments)
    elif node.func in _OF_RECIPROCALS:
        node = _OF_RECIPROCALS[node.func](1 / arguments[0])
    elif arguments:
        node = node.func(*arguments)
    if isinstance(node, sympy.Expr) and node.is_number:
        if not math.isfinite(float(node)):
            raise ValueError("a part of it is no finite number")
        return sympy.Float(float(node))
    return node
