"""One line of a derivation as plain text or as LaTeX. A model's names always stay text."""

from __future__ import annotations

import re
import unicodedata
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from symscm.derivation.notation import Line
from symscm.network import Reaction
from symscm.network.algebra import size

WIDEST_FORMULA = 42  # nodes that fit on a line of the page
_GREEK = re.compile(
    "alpha|beta|[Gg]amma|[Dd]elta|epsilon|zeta|eta|[Tt]heta|iota|kappa|[Ll]ambda|mu|nu|[Xx]i|[Pp]i|rho|[Ss]igma|tau|upsilon|[Pp]hi|chi|[Pp]si|[Oo]mega"
)
_ESCAPES = {c: f"\\{c}" for c in "#$%&_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
}


def latex_text(text: str) -> str:
    """Text that pdflatex sets as it stands. It has no font for most of Unicode, so that is spelt."""
    return "".join(_ESCAPES.get(c, c) if " " <= c <= "~" else _spelt(c) for c in text)


def _spelt(character: str) -> str:
    name = unicodedata.name(character, "")
    if name.startswith("GREEK"):
        word = name.split()[-1].lower().replace("lamda", "lambda")
        return word.capitalize() if "CAPITAL" in name else word
    base = unicodedata.normalize("NFKD", character)[0]
    return base if base.isascii() and base.isalnum() else f"U+{ord(character):04X}"


def latex_name(name: str) -> str:
    """``v_act_K3_E1`` becomes v with the subscript "act, K3, E1"."""
    base, *indices = name.split("_")
    if not base or "" in indices:
        base, indices = name, []
    subscript = f"_{{{','.join(map(_latex_word, indices))}}}" if indices else ""
    return _latex_word(base) + subscript


def _latex_word(word: str) -> str:
    if not word.isascii() and len(word) == 1 and _GREEK.fullmatch(_spelt(word)):
        word = _spelt(word)
    if _GREEK.fullmatch(word):
        return f"\\{word}"
    if not re.fullmatch("[A-Za-z0-9]+", word):
        return rf"\text{{{latex_text(word)}}}"
    return word if len(word) == 1 or word.isdigit() else rf"\mathrm{{{word}}}"


class _Latex(LatexPrinter):
    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return latex_name(symbol.name)

    def _print_Float(self, number: sympy.Float) -> str:
        digits, _, exponent = f"{float(number):.6g}".partition("e")
        return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits


class _Text(StrPrinter):
    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.6g}"

    def _print_MatrixBase(self, matrix: sympy.MatrixBase) -> str:
        return self._print(matrix.tolist())


_LATEX = _Latex({"mul_symbol": r"\,", "ln_notation": True})
_TEXT = _Text()


def text_of(line: Line) -> str:
    left = line.left.scheme if isinstance(line.left, Reaction) else _TEXT.doprint(line.left)
    return f"{left}{'' if line.relation == ':' else ' '}{line.relation} {_TEXT.doprint(line.right)}"


def latex_of(formula: Any) -> str:
    if not isinstance(formula, Reaction):
        return str(_LATEX.doprint(formula))
    reactants, products = (
        " + ".join(_LATEX.doprint(count * species) for species, count in side.items())
        or r"\emptyset"
        for side in (formula.reactants, formula.products)
    )
    return rf"{reactants} \to {products}"


def latex_rows(line: Line) -> list[tuple[str, str]]:
    """The left and right part of each row. A long sum goes on over several rows."""
    relation = {"=": "=", "~": r"\sim", ":": r":\quad"}[line.relation]
    long_sum = line.right.is_Add and size(line.right) > WIDEST_FORMULA
    terms = line.right.as_ordered_terms() if long_sum else [line.right]
    groups: list[list[sympy.Expr]] = [[]]
    for term in terms:
        if groups[-1] and sum(map(size, [*groups[-1], term])) > WIDEST_FORMULA:
            groups.append([])
        groups[-1].append(term)
    first, *rest = (
        latex_of(group[0] if len(group) == 1 else sympy.Add(*group)) for group in groups
    )
    continued = [("", rf"\quad {'' if part.startswith('-') else '+ '}{part}") for part in rest]
    return [(latex_of(line.left), f"{relation} {first}"), *continued]
