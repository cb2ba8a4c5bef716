"""A derivation's mathematics as LaTeX or as plain text, with one meaning for each symbol."""

from __future__ import annotations

import functools
import re
from typing import Any

import sympy
from sympy.printing.latex import LatexPrinter
from sympy.printing.str import StrPrinter

from symscm.derivation.breaking import PAGE, width
from symscm.derivation.names import PRIME, Names
from symscm.derivation.notation import Applied, Generic, Joined, Line, Math
from symscm.derivation.spelling import Spelling, latex_word
from symscm.network import Reaction

# Factors are set in this order.
_NUMBER, _PARAMETER, _INTRODUCED, _SPECIES = range(4)
_GENERIC_TOKEN = re.compile(r"\\(?:mathrm|mathbb|text|operatorname)\{[^}]*\}|\\[A-Za-z]+|[A-Za-z]")
_AS_TEXT = (
    (r"\\frac\{\\mathrm\{d\}\}\{\\mathrm\{d\}(\w~?)\}", r"d/d\1"),
    (r"\\mathbb\{E\}", "mean"),
    (r"\\(?:mathrm|text|operatorname)\{([^}]*)\}", r"\1"),
    (r"\^\{?\\top\}?", "^tr"),
    (r"\\times", "twin"),
    (r"([_^])\{([\w,~+-]+)\}", r"\1\2"),
    (r"([_^])\{([^{}]*)\}", r"\1(\2)"),
    (r"\\frac\{([^{} ]*)\}", r"\1/"),
    (r"\\frac\{([^{}]*)\}", r"(\1)/"),
    (r"/\{([^{} ]*|\([^{}()]*\)\^\w)\}", r"/\1"),
    (r"\\[Bb]ig[lr]|\\,", ""),
    (r"\\qquad", "   "),
    (r"\\sim", "~"),
    (r"\\propto", "is proportional to"),
    (r"\\geq", ">="),
    (r"\\c?dots", "..."),
    (r"\\partial ?", "d"),
    (r"\\nabla ?", "grad "),
    (r"\\mid", "|"),
    (r"\\|&", ""),
    (r"\{", "("),
    (r"\}", ")"),
    (r"(?<=\S)  (?=\S)", " "),
)


class Typesetter:
    """Prints the mathematics of one network.

    A letter of the derivation's own that the model uses too gets a tilde.
    """

    def __init__(self, names: Names) -> None:
        self.names, network = names, names.network
        self.spellings = dict(names.spellings)
        self.taken = {spelling.letter for spelling in self.spellings.values()}
        kinds = dict.fromkeys(network.parameters, _PARAMETER) | dict.fromkeys(
            network.species, _SPECIES
        )
        self._places = {symbol: (kind, at) for at, (symbol, kind) in enumerate(kinds.items())}
        self._latex, self._text = _Latex(self), _Text(self)
        self.order, self._set_within = functools.cache(self._order), functools.cache(self._set)

    def spelling(self, symbol: sympy.Symbol) -> Spelling:
        if symbol not in self.spellings:
            self.spellings[symbol] = self._introduced(symbol)
        return self.spellings[symbol]

    def _introduced(self, symbol: sympy.Symbol) -> Spelling:
        if symbol not in self.names.indexed:  # time
            return Spelling(self._latex.generic("t"), self._text.generic("t"))
        letter, indices, mark = self.names.indexed[symbol]
        latex, text = latex_word(letter), letter
        if letter in self.taken:
            latex, text = rf"\tilde{{{latex}}}", f"{text}~"
        shown = [
            Spelling(str(i), str(i)) if isinstance(i, int) else self.spelling(i) for i in indices
        ]
        if shown:
            latex += f"_{{{','.join(index.latex for index in shown)}}}"
            text += f"_{','.join(index.text for index in shown)}"
        if mark:
            latex += mark if mark == PRIME else f"^{{{mark}}}"
            text += mark if mark == PRIME else f"^{mark}"
        return Spelling(latex, text)

    def _order(self, formula: sympy.Basic) -> tuple:
        """A key that puts constants before amounts, and each kind in the model's own order."""
        places = sorted(self._place(symbol) for symbol in formula.free_symbols)
        if not places:
            return _NUMBER, False, []
        return places[-1][0], not formula.as_base_exp()[0].is_Symbol, places

    def _place(self, symbol: sympy.Symbol) -> tuple:
        if symbol in self._places:
            return self._places[symbol]
        letter, indices, _ = self.names.indexed.get(symbol, (symbol.name, (), ""))
        if letter in ("m", "rho"):  # amounts at a root
            return self._places[indices[0]]
        return _INTRODUCED, letter, [self._places.get(index, (index,)) for index in indices[::-1]]

    def terms(self, total: sympy.Add) -> list[sympy.Expr]:
        """Those with a plus sign first."""
        return sorted(total.args, key=lambda term: (_is_negative(term), self.order(term)[2]))

    def fraction(self, product: sympy.Expr) -> tuple[list[sympy.Expr], list[sympy.Expr]]:
        """The factors above and below the line, without the sign."""
        above, below = [], []
        for factor in sorted(sympy.Mul.make_args(product), key=self.order):
            base, power = factor.as_base_exp()
            if factor.is_Rational:
                above += [sympy.Integer(abs(factor.p))]
                below += [sympy.Integer(factor.q)]
            elif factor.is_Pow and power.is_negative:
                below.append(base if power == -1 else sympy.Pow(base, -power, evaluate=False))
            else:
                above.append(abs(factor) if factor.is_Number else factor)
        return [f for f in above if f != 1] or [sympy.S.One], [f for f in below if f != 1]

    def latex(self, math: Math, room: float = PAGE) -> str:
        """A fraction or root that is wider than ``room`` is set in line, so that it can break."""
        latex = self._set_within(math, PAGE)
        return latex if room >= PAGE or width(latex) <= room else self._set_within(math, room)

    def _set(self, math: Math, room: float) -> str:
        self._latex.room = room
        return self._latex.math(math)

    def text(self, math: Math) -> str:
        return self._text.math(math)

    def generic(self, source: str, marked: str) -> str:
        """The source with each letter that the model uses put into the pattern ``marked``."""

        def letter(match: re.Match) -> str:
            return marked % match[0] if match[0].lstrip("\\") in self.taken else match[0]

        return _GENERIC_TOKEN.sub(letter, source)


def _is_negative(term: sympy.Expr) -> bool:
    return bool(term.as_coeff_Mul()[0].is_negative)


class _Shared:
    """What both printers do alike."""

    relations: dict[str, str]
    arrow: str
    nothing: str
    _print: Any
    _print_Symbol: Any
    setter: Typesetter

    def math(self, math: Math) -> str:
        if isinstance(
            math, sympy.Symbol
        ):  # SymPy's own dispatch is slow, and most nodes are symbols
            return str(self._print_Symbol(math))
        if isinstance(math, Line):
            return f"{self.math(math.left)} {self.relations[math.relation]} {self.math(math.right)}"
        if isinstance(math, Joined):
            return " ".join(map(self.math, math.pieces))
        if isinstance(math, Applied):
            function = math.function
            name = self.operator(function) if isinstance(function, str) else self.math(function)
            return name + self.brackets(", ".join(map(self.math, math.arguments)))
        if isinstance(math, Reaction):
            sides = (
                " + ".join(
                    self.math(species if count == 1 else count * species)
                    for species, count in side.items()
                )
                or self.nothing
                for side in (math.reactants, math.products)
            )
            return f" {self.arrow} ".join(sides)
        return self.generic(math.source) if isinstance(math, Generic) else str(self._print(math))

    def operator(self, name: str) -> str:
        return name

    def generic(self, source: str) -> str:
        raise NotImplementedError

    def brackets(self, inside: str) -> str:
        return f"({inside})"

    def factor(self, factor: sympy.Expr) -> str:
        printed = self.math(factor)
        return self.brackets(printed) if factor.is_Add else str(printed)

    def _print_Add(self, total: sympy.Add, order: None = None) -> str:
        first, *rest = map(self._print, self.setter.terms(total))
        return "".join([first, *(f" - {t[1:]}" if t[0] == "-" else f" + {t}" for t in rest)])

    def _print_Piecewise(self, formula: sympy.Piecewise) -> str:
        cases = (
            f"{self._print(value)} {self.word('otherwise')}"
            if where == sympy.true
            else f"{self._print(value)} {self.word('if')} {self._print(where)}"
            for value, where in formula.args
        )
        return self.brackets("; ".join(cases))

    def word(self, word: str) -> str:
        return word


class _Latex(_Shared, LatexPrinter):
    relations = {"=": "=", "~": r"\sim"}
    arrow, nothing = r"\to", r"\emptyset"

    def __init__(self, setter: Typesetter) -> None:
        super().__init__({"ln_notation": True})
        self.setter, self.room = setter, PAGE

    def operator(self, name: str) -> str:
        return rf"\operatorname{{{name}}}"

    def word(self, word: str) -> str:
        return rf"\text{{ {word}{' ' if word == 'if' else ''}}}"

    def generic(self, source: str) -> str:
        return self.setter.generic(source, r"{\tilde{%s}}")

    def brackets(self, inside: str) -> str:
        if r"\frac" not in inside:
            return f"({inside})"
        if width(inside) > self.room / 2:
            return rf"\Bigl({inside}\Bigr)"
        return rf"\left({inside}\right)"

    def _print_Symbol(self, symbol: sympy.Symbol, style: str = "plain") -> str:
        return self.setter.spelling(symbol).latex

    def _print_Float(self, number: sympy.Float) -> str:
        digits, _, exponent = f"{float(number):.6g}".partition("e")
        return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits

    def _print_Mul(self, product: sympy.Expr) -> str:
        sign = "-" if _is_negative(product) else ""
        above, below = self.setter.fraction(product)
        top, bottom = (r" \, ".join(map(self.factor, side)) for side in (above, below))
        if not below:
            return sign + top
        if max(width(top), width(bottom)) > self.room:
            return f"{sign}{top} / {self.brackets(bottom) if len(below) > 1 else bottom}"
        top = self._print(above[0]) if len(above) == 1 else top
        bottom = self._print(below[0]) if len(below) == 1 else bottom
        return rf"{sign}\frac{{{top}}}{{{bottom}}}"

    def _print_Pow(self, power: sympy.Pow) -> str:
        if power.exp.is_negative:
            return self._print_Mul(power)
        base = self._print(power.base)
        if power.exp == sympy.S.Half and width(base) <= self.room:
            return rf"\sqrt{{{base}}}"
        plain = power.base.is_Symbol or power.base.is_Integer and power.base > 0
        exponent = str(power.exp) if power.exp.is_Rational else self._print(power.exp)
        return f"{base if plain and '^' not in base else self.brackets(base)}^{{{exponent}}}"

    def _call(self, call: sympy.Expr) -> str:
        """With brackets that a line may break in, unlike SymPy's own."""
        name = {"log": "ln"}.get(type(call).__name__, type(call).__name__.lower())
        return f"\\{name}{self.brackets(', '.join(map(self._print, call.args)))}"

    _print_exp = _print_log = _print_Min = _print_Max = _call


class _Text(_Shared, StrPrinter):
    relations = {"=": "=", "~": "~"}
    arrow, nothing = "->", "nothing"

    def __init__(self, setter: Typesetter) -> None:
        super().__init__()
        self.setter = setter

    def generic(self, source: str) -> str:
        text = self.setter.generic(source, "%s~")
        for pattern, replacement in _AS_TEXT:
            text = re.sub(pattern, replacement, text)
        return text.strip()

    def _print_Symbol(self, symbol: sympy.Symbol) -> str:
        return self.setter.spelling(symbol).text

    def _print_Float(self, number: sympy.Float) -> str:
        return f"{float(number):.6g}"

    def _print_Mul(self, product: sympy.Expr) -> str:
        sign = "-" if _is_negative(product) else ""
        above, below = self.setter.fraction(product)
        top, bottom = ("*".join(map(self.factor, side)) for side in (above, below))
        if not below:
            return sign + top
        return f"{sign}{top}/{self.brackets(bottom) if len(below) > 1 else bottom}"
