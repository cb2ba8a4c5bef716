"""SymPy to MathML, with every number to its last bit."""

from __future__ import annotations

import re
from xml.etree.ElementTree import Element, SubElement

import sympy
from sympy.logic.boolalg import BooleanAtom

from symscm.network import TIME
from symscm.network.algebra import FUNCTIONS

_NAMESPACE = "http://www.w3.org/1998/Math/MathML"
_TIME_URL = "http://www.sbml.org/sbml/symbols/time"
_SPELLINGS = {"log": "ln", "absolute": "abs", "ceil": "ceiling", "minimum": "min", "maximum": "max"}
_OPERATORS = {
    sympy.Add: "plus",
    sympy.Mul: "times",
    sympy.Pow: "power",
    sympy.And: "and",
    sympy.Or: "or",
    sympy.Xor: "xor",
    sympy.Not: "not",
    sympy.Lt: "lt",
    sympy.Le: "leq",
    sympy.Gt: "gt",
    sympy.Ge: "geq",
    sympy.Eq: "eq",
    sympy.Ne: "neq",
    **{call: _SPELLINGS.get(name, re.sub("^a", "arc", name)) for call, name in FUNCTIONS.items()},
}


def mathml(formula: sympy.Basic) -> Element:
    math = Element("math", xmlns=_NAMESPACE)
    math.append(_element(formula))
    return math


def _element(formula: sympy.Basic) -> Element:
    if formula == TIME:
        return _leaf("csymbol", "time", encoding="text", definitionURL=_TIME_URL)
    if formula.is_Symbol:
        return _leaf("ci", formula.name)
    if isinstance(formula, BooleanAtom):
        return Element("true" if formula else "false")
    if formula is sympy.nan:
        return Element("notanumber")
    if formula.is_Rational and not formula.is_Integer:
        return _apply("divide", *formula.as_numer_denom())
    if not formula.args:
        digits, _, power = repr(float(formula)).removesuffix(".0").partition("e")
        if not power:
            return _leaf("cn", digits)
        number = _leaf("cn", digits, type="e-notation")
        SubElement(number, "sep").tail = str(int(power))
        return number
    if isinstance(formula, sympy.sign):
        (argument,) = formula.args
        return _piecewise([(1, argument > 0), (-1, argument < 0), (0, sympy.true)])
    if isinstance(formula, sympy.ITE):
        return _element(formula.to_nnf(simplify=False))
    if isinstance(formula, sympy.Piecewise):
        return _piecewise(formula.args)
    return _apply(_OPERATORS[formula.func], *formula.args)


def _leaf(tag: str, text: str, **attributes: str) -> Element:
    element = Element(tag, attributes)
    element.text = text
    return element


def _apply(operator: str, *arguments: sympy.Basic) -> Element:
    element = Element("apply")
    element.extend([Element(operator), *map(_element, arguments)])
    return element


def _piecewise(cases: list) -> Element:
    element = Element("piecewise")
    for value, condition in cases:
        if condition == sympy.true:
            SubElement(element, "otherwise").append(_element(sympy.S(value)))
        else:
            SubElement(element, "piece").extend([_element(sympy.S(value)), _element(condition)])
    return element
