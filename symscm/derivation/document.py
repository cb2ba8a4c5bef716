"""A derivation's text as data, which LaTeX, the terminal, Jupyter and the report each lay out."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import networkx

from symscm.derivation.notation import Generic, Line, Math

MOST_LISTED = 8  # names in a sentence; the rest are counted
_FIELDS = re.compile(r"(\$[^$]+\$|<[^<>]+>)")


@dataclass(frozen=True)
class Citation:
    """The number of the equation with this label."""

    label: str


@dataclass(frozen=True)
class Paragraph:
    """Plain text, mathematics and citations in a row, after an optional heading."""

    parts: tuple[str | Citation | Math, ...]
    heading: str = ""
    hanging: bool = False  # as an entry in a list of references is


@dataclass(frozen=True)
class Equation:
    """A displayed formula. It has a number if it has a label, and it may go by several."""

    math: Math
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Equations:
    """Displayed formulas, aligned on their relations."""

    rows: tuple[Equation, ...]


@dataclass(frozen=True)
class Flow:
    """Short formulas, side by side."""

    items: tuple[Math, ...]


@dataclass(frozen=True)
class Row:
    """Cells of text or mathematics. With a label, the row is a numbered equation."""

    cells: tuple[str | Math, ...]
    labels: tuple[str, ...] = ()


@dataclass(frozen=True)
class Tabular:
    """A table. One that ``folds`` is set in two halves side by side, where a page has room."""

    header: tuple[str, ...]
    rows: tuple[Row, ...]
    folds: bool = False


@dataclass(frozen=True)
class Figure:
    """A graph whose nodes are symbols, with a ``kind``, and whose edges have a ``style``.

    ``legend`` is said only where the graph is drawn, and not where its edges are listed.
    """

    graph: networkx.DiGraph
    legend: str


Element = Paragraph | Equations | Flow | Tabular | Figure


@dataclass(frozen=True)
class Section:
    title: str
    elements: tuple[Element, ...]


def prose(template: str, heading: str = "", **fields: Any) -> Paragraph:
    """A paragraph from our own text, with ``$generic LaTeX$``, ``<field>`` and ``<eq label>`` in it.

    A field is text, mathematics, a citation, or a list of those.
    """
    parts: list[Any] = []
    for piece in _FIELDS.split(template):
        if piece.startswith("$"):
            parts.append(Generic(piece[1:-1]))
        elif piece.startswith("<eq "):
            parts.append(Citation(piece[4:-1]))
        elif piece.startswith("<"):
            value = fields[piece[1:-1]]
            parts += _listed(value) if isinstance(value, list) else [value]
        elif piece:
            parts.append(piece)
    return Paragraph(tuple(parts), heading)


def _listed(items: list[Any]) -> list[Any]:
    if len(items) > MOST_LISTED + 1:
        items = [*items[:MOST_LISTED], f"{len(items) - MOST_LISTED:,} more"]
    parts: list[Any] = items[:1]
    for at, item in enumerate(items[1:], 2):
        parts += [" and " if at == len(items) else ", ", item]
    return parts


def together(*paragraphs: Paragraph) -> Paragraph:
    """Several sentences as one paragraph, under the heading of the first."""
    parts = [part for paragraph in paragraphs for part in (" ", *paragraph.parts)]
    return Paragraph(tuple(parts[1:]), paragraphs[0].heading)


def display(**sources: str) -> Equations:
    """Generic equations by label, in which an underscore stands for a space."""
    rows = []
    for label, source in sources.items():
        left, equals, right = source.partition(" = ")
        math = Line(Generic(left), Generic(right)) if equals else Generic(source)
        rows.append(Equation(math, (label.replace("_", " "),)))
    return Equations(tuple(rows))


def numbers(sections: Sequence[Section]) -> dict[str, int]:
    """The number of each labelled equation, in the order of reading."""
    labelled = (row.labels for row in _rows(sections) if row.labels)
    return {label: number for number, labels in enumerate(labelled, 1) for label in labels}


def _rows(sections: Sequence[Section]) -> Iterator[Equation | Row]:
    for section in sections:
        for element in section.elements:
            if isinstance(element, Equations | Tabular):
                yield from element.rows
