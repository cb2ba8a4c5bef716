"""Tables of cells as people save them: CSV, TSV and xlsx."""

from __future__ import annotations

import csv
import difflib
import io
import os
import re
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from symscm.io.numerals import MISSING, as_numbers
from symscm.runtime.errors import SymscmError, listing, unknown_name, warn

MAX_TABLE_BYTES = 500_000_000
HEADER_WITHIN = 50  # rows
_SUMMARY_ROW = re.compile(r"(grand |sub)?(total|sum|mean|average|median|sd)s?:?", re.IGNORECASE)
Rows = list[list[Any]]


class Headers:
    """Matches column headers to names, whatever their letter case and spaces."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = dict.fromkeys(names)
        self.loosely: dict[str, list[str]] = {}
        for name in self.names:
            self.loosely.setdefault(self._loose(name), []).append(name)

    @staticmethod
    def _loose(text: object) -> str:
        return "_".join(str(text).casefold().split())

    def candidates(self, header: object) -> list[str]:
        exact = str(header).strip().removeprefix("'")
        return [exact] if exact in self.names else self.loosely.get(self._loose(header), [])

    def score(self, row: Sequence[Any]) -> int:
        return sum(bool(self.candidates(cell)) for cell in row)

    def positions(self, row: Sequence[Any]) -> dict[str, int]:
        """Where each name stands. A misspelt header is refused, and any other is reported."""
        found: dict[str, int] = {}
        for at, header in enumerate(row):
            if len(matches := self.candidates(header)) > 1:
                raise SymscmError(
                    f"Column {header!r} could be {' or '.join(matches)}. Spell it exactly."
                )
            if matches and found.setdefault(matches[0], at) != at:
                raise SymscmError(f"Two columns hold {matches[0]}. Keep one.")
        others = [
            str(h).strip()
            for at, h in enumerate(row)
            if at not in found.values() and str(h).strip()
        ]
        unused = {
            self._loose(name): name
            for name in self.names
            if name not in found and name[:3] != "do_"
        }
        for header in others:
            loose = self._loose(header)
            if loose.startswith("do_") or difflib.get_close_matches(loose, unused, cutoff=0.8):
                raise unknown_name(header, "species, output or do_ column", self.names)
        if not found:
            raise SymscmError(
                f"No column is named after any of {listing(self.names)}. Add a header row."
            )
        if others:
            warn(f"These columns name nothing in the network, and are not used: {listing(others)}.")
        return {name: found[name] for name in self.names if name in found}


def read_table(
    source: str | os.PathLike[str] | pd.DataFrame, names: Iterable[str], text: str | None = None
) -> pd.DataFrame:
    """The columns that hold any of ``names``: numbers, with NaN for an empty cell, but for ``text``."""
    headers = Headers(names)
    if isinstance(source, dict):
        source = pd.DataFrame(source)
    if isinstance(source, pd.DataFrame):
        columns = headers.positions(list(source.columns))
        chosen = source.iloc[:, list(columns.values())].set_axis(list(columns), axis=1)
        return _converted(chosen, text, ".")
    if not isinstance(source, str | os.PathLike):
        raise SymscmError(f"A {type(source).__name__} is no table. Give a DataFrame or a file.")
    path = Path(source).expanduser()
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise SymscmError(
                f"The limit is {MAX_TABLE_BYTES // 10**6} MB. Pass a DataFrame instead."
            )
        rows, usual_mark = (_sheet if path.suffix.lower() == ".xlsx" else _delimited)(path, headers)
        return _converted(_from_rows(rows, headers), text, usual_mark).reset_index(drop=True)
    except OSError as error:
        raise SymscmError(f"Cannot read {path}: {error.strerror}.") from None
    except (SymscmError, csv.Error) as error:
        raise SymscmError(f"{path}: {error}") from None


def _converted(cells: pd.DataFrame, text: str | None, usual_mark: str) -> pd.DataFrame:
    table = as_numbers(cells[[name for name in cells if name != text]], usual_mark)
    if text in cells:
        table[text] = cells[text].astype(str).str.strip()
    return table


def _best_score(rows: Rows, headers: Headers) -> int:
    return max(map(headers.score, rows[:HEADER_WITHIN]), default=0)


def _sheet(path: Path, headers: Headers) -> tuple[Rows, str]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_TABLE_BYTES:
                raise SymscmError(
                    f"The limit is {MAX_TABLE_BYTES // 10**6} MB, unpacked. Save it as CSV."
                )
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
    except (zipfile.BadZipFile, KeyError):
        raise SymscmError("This is no xlsx workbook. Save it again, as xlsx or CSV.") from None
    sheets = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()  # some programs record a wrong size
        rows = [["" if cell is None else cell for cell in row] for row in sheet.values]
        width = max(map(len, rows), default=0)
        if _best_score(rows, headers):
            sheets[sheet.title] = [row + [""] * (width - len(row)) for row in rows]
    if len(sheets) > 1:
        raise SymscmError(f"The sheets {listing(sheets)} all hold cells. Put them on one sheet.")
    return next(iter(sheets.values()), [[]]), "."


def _delimited(path: Path, headers: Headers) -> tuple[Rows, str]:
    """The rows under the delimiter that finds most names, and the decimal mark that it suggests."""
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise SymscmError("This is not UTF-8 text. Save it as 'CSV UTF-8' or as xlsx.")
    head = text.splitlines()[:HEADER_WITHIN]

    def rows(lines: Iterable[str], delimiter: str) -> Rows:
        return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True)) or [[]]

    delimiter = max(",;\t|", key=lambda mark: _best_score(rows(head, mark), headers))
    return rows(io.StringIO(text), delimiter), "" if delimiter == ";" else "."


def _from_rows(rows: Rows, headers: Headers) -> pd.DataFrame:
    """The named columns' cells as they stand, by their row number."""
    top = max(range(min(len(rows), HEADER_WITHIN)), key=lambda at: headers.score(rows[at]))
    columns = headers.positions(rows[top])
    width = max(at for at, header in enumerate(rows[top]) if str(header).strip()) + 1
    labels = [at for at in range(width) if at not in columns.values()]
    records = {}
    for number, row in enumerate(rows[top + 1 :], top + 2):
        if not any(str(cell).strip() for cell in row):
            continue
        if len(row) <= max(columns.values()) or any(str(cell).strip() for cell in row[width:]):
            raise SymscmError(
                f"Row {number} has {len(row)} cells, and the header has {width}. Give each row a "
                "cell for each column; numbers with a decimal comma need semicolons between them."
            )
        if any(_SUMMARY_ROW.fullmatch(str(row[at]).strip()) for at in labels if at < len(row)):
            raise SymscmError(
                f"Row {number} looks like a summary of the cells above it. Remove it."
            )
        if any(str(row[at]).strip().lower() not in MISSING for at in columns.values()):
            records[number] = [row[at] for at in columns.values()]
    if not records:
        raise SymscmError("There are no rows below the header. Add a row for each cell.")
    return pd.DataFrame(list(records.values()), list(records), list(columns), dtype=object)
