"""MathML to SymPy, with function definitions written out and names looked up."""

from __future__ import annotations

from collections.abc import Callable

import libsbml
import sympy

from symscm.io.sbml.operators import OPERATORS, as_condition, as_number, literal
from symscm.network import TIME
from symscm.network.checks import MAX_FORMULA_SIZE, check_size
from symscm.runtime.errors import SymscmError

Lookup = Callable[[str], sympy.Basic]
_CONSTANTS = {
    libsbml.AST_NAME_TIME: TIME,
    libsbml.AST_CONSTANT_E: sympy.E,
    libsbml.AST_CONSTANT_PI: sympy.pi,
    libsbml.AST_CONSTANT_TRUE: sympy.true,
    libsbml.AST_CONSTANT_FALSE: sympy.false,
}
_ASSOCIATIVE = (libsbml.AST_PLUS, libsbml.AST_TIMES)
# Before SBML had rateOf, tools wrote a function with no real body, and marked it with this address.
_DERIVATIVE_MARK = "wikipedia.org/wiki/Derivative"
_MAX_VISITS = 5 * MAX_FORMULA_SIZE  # calls may multiply and still cancel to a small formula


class MathReader:
    """Reads the formulas of one model. ``rate_of`` gives the time derivative of a formula."""

    def __init__(self, model: libsbml.Model, rate_of: Callable[[sympy.Expr], sympy.Expr]) -> None:
        self._definitions = {item.getId(): item for item in model.getListOfFunctionDefinitions()}
        self._rate_of = rate_of

    def number(self, node: libsbml.ASTNode, role: str, lookup: Lookup) -> sympy.Expr:
        """A formula where a number is due. ``role`` says where it stands, for refusals."""
        return as_number(self._read(node, role, lookup))

    def condition(self, node: libsbml.ASTNode, role: str, lookup: Lookup) -> sympy.Basic:
        """A formula where a truth value is due."""
        return as_condition(self._read(node, role, lookup))

    def _read(self, root: libsbml.ASTNode, role: str, lookup: Lookup) -> sympy.Basic:
        visits = 0

        def convert(node: libsbml.ASTNode, bound: dict[str, sympy.Basic]) -> sympy.Basic:
            nonlocal visits
            visits += 1
            if visits > _MAX_VISITS:
                raise SymscmError(f"{role} has functions that expand past the limit. Simplify it.")
            kind, name = node.getType(), node.getName()
            if kind == libsbml.AST_NAME:
                return bound[name] if name in bound else lookup(name)
            if kind in _CONSTANTS:
                return _CONSTANTS[kind]
            if node.isNumber() or kind == libsbml.AST_NAME_AVOGADRO:
                return _number(node)
            arguments = [convert(operand, bound) for operand in _operands(node)]
            if kind in OPERATORS:
                return OPERATORS[kind](*arguments)
            if kind == libsbml.AST_FUNCTION_RATE_OF or self._is_derivative(name):
                (argument,) = arguments
                return self._rate_of(as_number(argument))
            formals, body = self._function(node, role)
            return convert(body, dict(zip(formals, arguments, strict=True)))

        try:
            formula = convert(root, {})
        except SymscmError:
            raise
        except (ValueError, TypeError, ArithmeticError):
            formula = sympy.nan
        if formula is sympy.nan:
            text = libsbml.formulaToL3String(root)[:200]
            raise SymscmError(f"{role} is {text}, which cannot be evaluated. Correct it.")
        check_size(formula, role)
        return formula

    def _is_derivative(self, name: str) -> bool:
        definition = self._definitions.get(name)
        return definition is not None and _DERIVATIVE_MARK in definition.getAnnotationString()

    def _function(self, call: libsbml.ASTNode, role: str) -> tuple[list[str], libsbml.ASTNode]:
        """The formal arguments and the body of the function that is called."""
        name = call.getName()
        if call.getType() == libsbml.AST_FUNCTION_DELAY:
            raise SymscmError(
                f"{role} uses delay(), which symscm does not support. "
                "Model the delay with intermediate species."
            )
        if call.getType() != libsbml.AST_FUNCTION:
            raise SymscmError(f"{role} uses {name}, which symscm does not support. Rewrite it.")
        definition = self._definitions.get(name)
        if definition is None or definition.getBody() is None:
            raise SymscmError(f"{role} calls {name}, which is not defined. Define the function.")
        formals = map(definition.getArgument, range(definition.getNumArguments()))
        return [formal.getName() for formal in formals], definition.getBody()


def _operands(node: libsbml.ASTNode) -> list[libsbml.ASTNode]:
    """The arguments. libSBML nests a long sum or product pair by pair, too deeply to recurse."""
    operands, pending = [], [node]
    while pending:
        part = pending.pop()
        if part is node or part.getType() == node.getType() in _ASSOCIATIVE:
            pending += map(part.getChild, reversed(range(part.getNumChildren())))
        else:
            operands.append(part)
    return operands


def _number(node: libsbml.ASTNode) -> sympy.Expr:
    if node.getType() == libsbml.AST_INTEGER:
        return sympy.Integer(node.getInteger())
    if node.getType() == libsbml.AST_RATIONAL:
        return sympy.Rational(node.getNumerator(), node.getDenominator())
    if node.getType() == libsbml.AST_REAL_E:  # 3 * 10**-5 is not the number 3e-5
        digits, _, power = repr(node.getMantissa()).partition("e")
        return literal(float(f"{digits}e{int(power or 0) + node.getExponent()}"))
    return literal(node.getReal())
