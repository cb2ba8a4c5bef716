"""A recorded path: the time and the reaction of every firing."""

from __future__ import annotations

import os
from pathlib import Path

import pandas as pd

from symscm.runtime.errors import SymscmError


def read_events(source: pd.DataFrame | str | os.PathLike[str]) -> pd.DataFrame:
    """From what ``events`` returns, or from the CSV file that ``simulate --events`` writes."""
    remedy = "Give the columns time and reaction, as events does."
    try:
        if isinstance(source, str | os.PathLike):
            options = {"keep_default_na": False, "float_precision": "round_trip"}
            source = pd.read_csv(Path(source).expanduser(), dtype={"reaction": str}, **options)
        return source[["time", "reaction"]].astype({"time": float, "reaction": str})
    except OSError as error:
        raise SymscmError(f"Cannot read {source}: {error.strerror}.") from None
    except (KeyError, TypeError, ValueError) as error:
        raise SymscmError(f"The path is no list of events ({error}). {remedy}") from None
