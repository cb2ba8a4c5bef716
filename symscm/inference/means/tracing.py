"""From a SymPy formula to one that the likelihood can evaluate on arrays, and differentiate."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable
from typing import Any

import sympy

from symscm.inference.means.duals import Differentiable
from symscm.network import TIME
from symscm.network.algebra import FUNCTIONS
from symscm.runtime.arrays import where
from symscm.runtime.equations import CLOCK
from symscm.runtime.expressions import Formula, as_expression, operate, variable

_OPERATIONS = {sympy.Add: "+", sympy.Mul: "*", sympy.And: "&", sympy.Or: "|", sympy.Xor: "^"}


def differentiable(
    formula: sympy.Expr, name_of: Callable[[sympy.Symbol], Hashable] = str
) -> Differentiable:
    """``name_of`` gives the input that a symbol stands for. TIME is CLOCK."""

    def traced(node: sympy.Basic) -> Any:
        if node.is_Symbol:
            return variable(CLOCK if node == TIME else name_of(node))
        if not node.args:
            return float(node) if isinstance(node, sympy.Expr) else bool(node)
        if isinstance(node, sympy.Piecewise):
            chosen: Any = math.nan
            for value, condition in reversed(node.args):
                own = as_expression(traced(value))
                chosen = own if condition == sympy.true else where(traced(condition), own, chosen)
            return chosen
        if isinstance(node, sympy.ITE):
            return traced(node.to_nnf(simplify=False))
        first, *rest = map(traced, node.args)
        first = as_expression(first)
        if isinstance(node, sympy.Not):
            return ~first
        if node.is_Pow or node.is_Relational:
            return operate("**" if node.is_Pow else node.rel_op, first, *rest)
        operation = functools.partial(operate, _OPERATIONS.get(node.func) or FUNCTIONS[node.func])
        return functools.reduce(operation, rest, first) if rest else operation(first)

    return Differentiable(Formula.of(traced(formula)))
