"""MathML to evaluated SymPy, with function definitions written out and names looked up."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import libsbml
import sympy
from sbmlmath import CSymbol, SBMLMathMLParser, TimeSymbol
from sympy.core.function import AppliedUndef

from symscm.network import TIME
from symscm.network.checks import MAX_FORMULA_SIZE, check_size
from symscm.network.elements import as_expression
from symscm.runtime.errors import SymscmError

Lookup = Callable[[str], sympy.Expr]


def _remainder(dividend: sympy.Expr, divisor: sympy.Expr) -> sympy.Expr:
    """MathML rounds the quotient towards zero; SymPy's Mod rounds it down."""
    quotient = dividend / divisor
    return dividend - divisor * sympy.sign(quotient) * sympy.floor(abs(quotient))


def _power(base: sympy.Expr, exponent: sympy.Expr) -> sympy.Expr:
    """Exact arithmetic would never finish 9^9^9."""
    if base.is_Number and exponent.is_Number:
        return as_expression(math.pow(base, exponent), "A power")
    return base ** (
        sympy.Float(exponent) if exponent.is_Number and abs(exponent) > 99 else exponent
    )


def _factorial(count: sympy.Expr) -> sympy.Expr:
    if count.is_Number:
        return as_expression(math.gamma(count + 1), "A factorial")
    return sympy.factorial(count)


def _of_reciprocal(function: Callable) -> Callable:
    return lambda argument: function(1 / argument)


def _reciprocal_of(function: Callable) -> Callable:
    return lambda argument: 1 / function(argument)


_REWRITES: dict[type, Callable] = {
    sympy.Mod: _remainder,
    sympy.Pow: _power,
    sympy.factorial: _factorial,
    sympy.Implies: lambda premise, conclusion: ~premise | conclusion,
}
for _rare, _usual in {"sec": "cos", "csc": "sin", "cot": "tan"}.items():
    for _h in ("", "h"):
        _REWRITES[getattr(sympy, _rare + _h)] = _reciprocal_of(getattr(sympy, _usual + _h))
        _inverse = getattr(sympy, f"a{_usual}{_h}")
        _REWRITES[getattr(sympy, f"a{_rare}{_h}")] = _of_reciprocal(_inverse)


class MathReader:
    """Reads the formulas of one model."""

    def __init__(self, model: libsbml.Model) -> None:
        self._parser = SBMLMathMLParser(ignore_units=True, floats_as_rationals=False)
        self._definitions = {item.getId(): item for item in model.getListOfFunctionDefinitions()}
        self._bodies: dict[str, sympy.Basic] = {}

    def read(self, node: libsbml.ASTNode | None, role: str, lookup: Lookup) -> sympy.Basic:
        if node is None:
            raise SymscmError(f"{role} has no formula. Give it one.")
        visited = 0

        def rebuild(tree: sympy.Basic, names: Lookup) -> sympy.Basic:
            nonlocal visited
            visited += 1
            if visited > 5 * MAX_FORMULA_SIZE:
                raise SymscmError(
                    f"{role} calls functions that expand past the limit. Simplify it."
                )
            if isinstance(tree, TimeSymbol):
                return TIME
            if isinstance(tree, CSymbol) or tree.is_Float:  # the only other CSymbol is Avogadro's
                return sympy.nan if tree is sympy.nan else as_expression(float(tree), role)
            if tree.is_Symbol:
                return names(tree.name)
            arguments = [rebuild(argument, names) for argument in tree.args]
            if isinstance(tree, AppliedUndef):
                body, bound = self._call(tree, arguments, role)
                return rebuild(body, lambda name: bound[name] if name in bound else lookup(name))
            return _REWRITES.get(tree.func, tree.func)(*arguments) if arguments else tree

        try:
            formula = rebuild(self._parse(node), lookup)
        except SymscmError:
            raise
        except (ValueError, TypeError, ArithmeticError, NotImplementedError, AssertionError):
            text = libsbml.formulaToL3String(node)[:200]
            raise SymscmError(f"{role} is {text}, which cannot be evaluated. Correct it.") from None
        check_size(formula, role)
        return formula

    def number(self, node: libsbml.ASTNode | None, role: str, lookup: Lookup) -> sympy.Expr:
        """A formula where a number is due: SBML counts true as 1 and false as 0."""
        formula = self.read(node, role, lookup)
        if isinstance(formula, sympy.Expr):
            return formula
        return sympy.Piecewise((1, formula), (0, True))

    def _parse(self, node: libsbml.ASTNode) -> sympy.Basic:
        if node.hasUnits():  # sbmlmath knows the unit attribute of one SBML version only
            node = node.deepCopy()
            pending = [node]
            while pending:
                child = pending.pop()
                child.unsetUnits()
                pending += map(child.getChild, range(child.getNumChildren()))
        return self._parser.parse_str(libsbml.writeMathMLToString(node))

    def _call(
        self, call: AppliedUndef, arguments: list[sympy.Basic], role: str
    ) -> tuple[sympy.Basic, Mapping[str, sympy.Basic]]:
        name = call.func.__name__
        if url := getattr(call.func, "definition_url", None):
            raise SymscmError(
                f"{role} uses {url.rsplit('/')[-1]}(), which symscm does not support. "
                "Model it with intermediate species."
            )
        definition = self._definitions.get(name)
        if definition is None or definition.getBody() is None:
            raise SymscmError(f"{role} calls {name}, which is not defined. Define the function.")
        if name not in self._bodies:
            self._bodies[name] = self._parse(definition.getBody())
        formals = [
            definition.getArgument(at).getName() for at in range(definition.getNumArguments())
        ]
        return self._bodies[name], dict(zip(formals, arguments, strict=True))
