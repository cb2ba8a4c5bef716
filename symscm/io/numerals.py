"""Numbers as people type them, with either decimal mark."""

from __future__ import annotations

import math
import re
from typing import Any

import pandas as pd

from symscm.runtime.errors import SymscmError

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "\u2013", "\u2014"}
_PLAIN = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE | re.ASCII)
_GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}([{mark} ']\d{{3}})+") for mark in ".,"}


def _read(text: str, mark: str) -> float | None:
    """A number written with this decimal mark, and perhaps with the other between its thousands."""
    other = "," if mark == "." else "."
    whole, point, fraction = text.partition(mark)
    if _GROUPED[other].fullmatch(whole):
        whole = re.sub(r"[., ']", "", whole)
    plain = whole + "." * len(point) + fraction
    return float(plain) if other not in whole + fraction and _PLAIN.fullmatch(plain) else None


def _readings(cell: Any) -> tuple[float | None, float | None]:
    """Its value with a decimal point, and with a decimal comma."""
    if isinstance(cell, int | float):
        return (float(cell),) * 2
    text = str(cell).replace("\u2212", "-").replace("\u2019", "'")
    text = " ".join(text.split()).removeprefix("'")
    return (math.nan,) * 2 if text.lower() in MISSING else (_read(text, "."), _read(text, ","))


def as_numbers(table: pd.DataFrame, usual_mark: str) -> pd.DataFrame:
    """One decimal mark holds for the table: the one that some number leaves no doubt about."""
    if all(map(pd.api.types.is_numeric_dtype, table.dtypes)):
        return table.astype(float)
    rows = table.astype(object).where(table.notna(), "").to_numpy().tolist()
    readings = {cell: _readings(cell) for cell in {cell for row in rows for cell in row}}
    points = sum(point is not None and comma is None for point, comma in readings.values())
    commas = sum(point is None and comma is not None for point, comma in readings.values())
    values = {}
    for cell, (point, comma) in readings.items():
        differ = point is not comma and point != comma and not (points or commas)
        ambiguous = differ and (not usual_mark or "," in str(cell))
        if (value := comma if commas > points else point) is not None and not ambiguous:
            values[cell] = value
    for number, row in zip(table.index, rows, strict=True) if len(values) < len(readings) else ():
        for name, cell in zip(table.columns, row, strict=True):
            if cell not in values:
                in_doubt = readings[cell] != (None, None)
                cause = (
                    "leaves in doubt which mark is the decimal one" if in_doubt else "is no number"
                )
                raise SymscmError(
                    f"Row {number}, column {name}: {cell!r} {cause}. Write plain numbers with one "
                    "decimal mark, and leave a missing value empty."
                )
    numbers = [[values[cell] for cell in row] for row in rows]
    return pd.DataFrame(numbers, table.index, table.columns, dtype=float)
