"""The observable and measurement tables."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping

import pandas as pd
import sympy

from symscm.io.petab.files import Files, Row, by_id, cell, choice, number, parts
from symscm.io.petab.formulas import formula, number_or_text
from symscm.io.petab.problem import Observable, Override
from symscm.runtime.errors import SymscmError, unknown_name

_DISTRIBUTIONS = [f"{log}{x}" for log in ("", "log-", "log10-") for x in ("normal", "laplace")]
_COLUMNS = ["observable", "experiment", "time", "value", "overrides", "noise_overrides"]


def read_observables(files: Files) -> dict[str, Observable]:
    """With their formulas still in the file's own names."""
    rows = by_id(files.rows("observable"), "observableId")
    return {name: _observable(name, row, files.version) for name, row in rows.items()}


def _observable(name: str, row: Row, version: int) -> Observable:
    role = f"Observable {name}"
    read, noise = (
        formula(cell(row, column, role), f"The {column} of {name}")
        for column in ("observableFormula", "noiseFormula")
    )
    log, _, family = choice(row, "noiseDistribution", role, _DISTRIBUTIONS).rpartition("-")
    transformation = log or choice(row, "observableTransformation", role, ("lin", "log", "log10"))
    if version == 2:
        placeholders = parts(row, "observablePlaceholders"), parts(row, "noisePlaceholders")
    else:
        used = [symbol.name for symbol in read.free_symbols | noise.free_symbols]
        placeholders = _numbered("observable", name, used), _numbered("noise", name, used)
    if sympy.Symbol(name) not in read.free_symbols:  # or else it is the model's name too
        noise = noise.xreplace({sympy.Symbol(name): read})
    return Observable(name, read, noise, transformation, family == "laplace", *placeholders)


def _numbered(kind: str, name: str, used: list[str]) -> tuple[str, ...]:
    """The placeholders of version 1, in the order of their numbers."""
    pattern = re.compile(rf"{kind}Parameter\d+_{re.escape(name)}")
    count = sum(bool(pattern.fullmatch(each)) for each in used)
    return tuple(f"{kind}Parameter{at + 1}_{name}" for at in range(count))


def read_measurements(files: Files, observables: Mapping[str, Observable]) -> pd.DataFrame:
    """As ``Petab.measurements``, but that an experiment is still a tuple of the names in the row."""
    rows = []
    for at, row in enumerate(files.rows("measurement"), 1):
        role = f"Measurement {at}"
        name = str(cell(row, "observableId", role))
        if name not in observables:
            raise SymscmError(f"{role}: {unknown_name(name, 'observable', observables)}")
        observable = observables[name]
        time, value = number(row, "time", role), number(row, "measurement", role)
        if not math.isfinite(value) or math.isnan(time):
            raise SymscmError(
                f"{role} is {value} at time {time}. Give a number, or remove the row."
            )
        if value <= 0 and observable.transformation != "lin":
            raise SymscmError(
                f"{role} is {value:g}, and the noise of {name} is on its logarithm. Remove the row, "
                "or put the noise on the linear scale."
            )
        if files.version == 2:
            experiment: tuple[str, ...] = (str(row.get("experimentId", "")),)
        else:
            before = str(row.get("preequilibrationConditionId", ""))
            experiment = before, str(cell(row, "simulationConditionId", role))
        overrides = _overrides(row, "observableParameters", role, observable.placeholders)
        of_noise = _overrides(row, "noiseParameters", role, observable.noise_placeholders)
        rows.append((name, experiment, time, value, overrides, of_noise))
    if not rows:
        raise SymscmError("The problem has no measurements. Add a table of them.")
    return pd.DataFrame(rows, columns=_COLUMNS)


def _overrides(
    row: Row, column: str, role: str, placeholders: tuple[str, ...]
) -> tuple[Override, ...]:
    found = parts(row, column, number_or_text)
    if len(found) != len(placeholders) or not all(
        isinstance(x, str) or math.isfinite(x) for x in found
    ):
        raise SymscmError(
            f"{role} has the {column} {row.get(column, '')!r}, and its formula has "
            f"{len(placeholders)} placeholder(s). Give a finite number or a parameter for each."
        )
    return found


def filled(
    expression: sympy.Expr, placeholders: tuple[str, ...], overrides: tuple[Override, ...]
) -> sympy.Expr:
    """A formula with its placeholders filled in."""
    pairs = zip(placeholders, overrides, strict=True)
    return expression.xreplace(
        {sympy.Symbol(k): formula(x, f"The override of {k}") for k, x in pairs}
    )
