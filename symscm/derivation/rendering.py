"""A derivation's sections laid out for LaTeX, the terminal and Jupyter."""

from __future__ import annotations

import html
import re
import textwrap
from collections.abc import Sequence

from symscm.derivation.notation import Step
from symscm.derivation.printing import latex_rows, latex_text, text_of
from symscm.templating import render

Section = tuple[str, Sequence[Step]]
LONGEST_FORMULA = 6000  # characters in a row; TeX cannot measure a box that is much wider


def latex(name: str, sections: Sequence[Section], document: bool) -> str:
    template = "derivation.tex.j2" if document else "fragment.tex.j2"
    return render(
        template, name=name, sections=sections, text=latex_text, rows=latex_rows, fitted=_fitted
    )


def _fitted(formula: str) -> str:
    if len(formula) > LONGEST_FORMULA:
        return r"\quad\text{(too long to set; \texttt{symscm derive} prints it)}"
    return rf"\fitted{{{formula}}}" if len(formula) > 100 else formula


def text(name: str, sections: Sequence[Section]) -> str:
    lines = [f"Equilibrium laws of {name}"]
    for title, steps in sections:
        lines += ["", title, "-" * len(title)]
        for step in steps:
            lines += textwrap.wrap(f"{step.title}. {step.text}", 100)
            lines += (f"    {text_of(line)}" for line in step.lines)
    return "\n".join(lines)


def markdown(name: str, sections: Sequence[Section]) -> str:
    parts = [f"### Equilibrium laws of {_markdown_text(name)}"]
    for title, steps in sections:
        parts.append(f"#### {_markdown_text(title)}")
        for step in steps:
            parts.append(f"**{step.title}.** {_markdown_text(step.text)}")
            rows = [f"{left} &{right}" for line in step.lines for left, right in latex_rows(line)]
            if rows:
                parts.append("$$\\begin{aligned}" + " \\\\ ".join(rows) + "\\end{aligned}$$")
    return "\n\n".join(parts)


def _markdown_text(plain: str) -> str:
    return re.sub(r"[\\`*_\[\]$!]", r"\\\g<0>", html.escape(plain, quote=False))
