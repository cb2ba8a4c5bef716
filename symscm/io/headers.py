"""Which column of a table holds which name."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symscm.runtime.errors import SymscmError, listing, unknown_name, warn

Conversion = Callable[[np.ndarray], np.ndarray]
# From a header to the name that it stands for and the conversion of its numbers, or None.
HeaderReader = Callable[[str], tuple[str, Conversion] | None]
_MISSPELT = 0.8  # the likeness to a name, as difflib measures it, at which a header is a slip


@dataclass
class Columns:
    """Where each name stands, how its numbers are converted, and the headers that name nothing."""

    positions: dict[str, int] = field(default_factory=dict)
    conversions: dict[str, Conversion] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)


class Headers:
    """Matches headers to names, whatever their spaces and letter case.

    One or two letters, such as ``i`` or ``id``, are as often an index. They keep their case, unless
    a longer header shows that the whole row was written in another.
    """

    def __init__(self, names: Iterable[str], interpret: HeaderReader | None = None) -> None:
        self._names = dict.fromkeys(names)
        self._interpret = interpret
        self._by_folded: dict[str, list[str]] = {}
        for name in self._names:
            self._by_folded.setdefault(_folded(name), []).append(name)

    def score(self, row: Sequence[Any]) -> int:
        """How many cells of a row could be headers."""
        texts = map(_text, row)
        return sum(_folded(text) in self._by_folded or bool(self._read(text)) for text in texts)

    def match(self, row: Sequence[Any]) -> Columns:
        """A misspelt header is refused, and any other that names nothing is reported."""
        texts = [_text(cell) for cell in row]
        refolded = any(
            text not in self._names and _folded(text) in self._by_folded and not _is_short(text)
            for text in texts
        )
        columns = Columns()
        for at, text in enumerate(texts):
            name = text if text in self._names else None
            if name is None and (reading := self._read(text)):
                name = reading[0]
                columns.conversions[name] = reading[1]
            if name is None and (refolded or not _is_short(text)):
                name = self._whatever_its_case(text, texts)
            if name is None:
                columns.unused += [text] if text else []
            elif columns.positions.setdefault(name, at) != at:
                raise SymscmError(f"Two columns hold {name}. Keep one.")
        self._check_unused(columns)
        columns.positions = {n: columns.positions[n] for n in self._names if n in columns.positions}
        return columns

    def _read(self, text: str) -> tuple[str, Conversion] | None:
        reading = self._interpret(text) if self._interpret else None
        return reading if reading and reading[0] in self._names else None

    def _whatever_its_case(self, text: str, row: Sequence[str]) -> str | None:
        matches = self._by_folded.get(_folded(text), [])
        if _is_short(text):
            matches = [name for name in matches if name not in row]
        if len(matches) > 1:
            raise SymscmError(f"Column {text!r} could be {' or '.join(matches)}. Spell it exactly.")
        return matches[0] if matches else None

    def _check_unused(self, columns: Columns) -> None:
        absent = [
            _folded(name)
            for name in self._names
            if name not in columns.positions and not name.startswith("do_")
        ]
        for header in columns.unused:
            if _is_short(header) and columns.positions:
                continue
            folded = _folded(header)
            if folded.startswith("do_") or difflib.get_close_matches(folded, absent, 1, _MISSPELT):
                raise unknown_name(header, "species, output or do_ column", self._names)
        if not columns.positions:
            raise SymscmError(
                f"No column is named after any of {listing(self._names)}. Add a header row."
            )
        if columns.unused:
            warn(
                "These columns name nothing in the network, and are not used: "
                f"{listing(columns.unused)}."
            )


def _text(cell: Any) -> str:
    return str(cell).strip().removeprefix("'")  # a spreadsheet's mark for text


def _folded(text: str) -> str:
    return "_".join(text.casefold().split())


def _is_short(text: str) -> bool:
    return len(text) <= 2 and text.isalpha()
