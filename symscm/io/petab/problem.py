"""A PEtab problem in the symbols of a Network, whichever version it was written in."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd
import sympy

from symscm.network import Network

Changes = Mapping[str, sympy.Expr]  # what a condition sets, in the file's own names and units
Assignments = tuple[tuple[sympy.Symbol, sympy.Expr], ...]
Override = float | str  # what fills a placeholder: a number, or the name of a parameter


class Earlier(sympy.Symbol):
    """The value of the symbol of this name at the end of the period before."""


class Distribution(NamedTuple):
    """A prior.

    Attributes:
        of_value: A frozen distribution of SciPy, not yet cut off at the bounds.
        on_scale: Whether it is stated as a density on the parameter's scale.
    """

    of_value: Any
    on_scale: bool


@dataclass(frozen=True)
class Parameter:
    """A row of the parameter table. Values and bounds are on the linear scale.

    Attributes:
        nominal: NaN where the table has none.
        scale: "lin", "log" or "log10".
        prior: None for the default, which ``default_prior`` spells out if the bounds allow it.
        initialization: What random starts are drawn from.
    """

    name: str
    nominal: float
    estimate: bool
    scale: str
    bounds: tuple[float, float]
    prior: Distribution | None = None
    default_prior: Distribution | None = None
    initialization: Distribution | None = None


class Step(NamedTuple):
    """An entry of an experiment, as the tables have it.

    Attributes:
        time: When it takes effect; -inf for a pre-equilibration.
        restarts: Whether all that is constant begins afresh from the model's definitions.
    """

    time: float
    changes: Changes
    restarts: bool


@dataclass(frozen=True)
class Period:
    """A Step, as assignments that are made one after the other.

    Attributes:
        definitions: Unless None, the period begins from the network's definitions, with these in
            place of its own. Otherwise it begins from the values at the end of the period before.
        assignments: They follow, and may read Earlier values.
    """

    time: float
    definitions: Assignments | None
    assignments: Assignments = ()


@dataclass(frozen=True)
class Observable:
    """Its formulas read placeholders, which each measurement fills in order.

    Attributes:
        transformation: "lin", "log" or "log10".
    """

    name: str
    formula: sympy.Expr
    noise: sympy.Expr
    transformation: str
    laplace: bool
    placeholders: tuple[str, ...]
    noise_placeholders: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Petab:
    """The whole problem.

    Attributes:
        network: At the nominal values, with the observables as outputs where each has one meaning.
        conditions: What each sets, in the network's symbols.
        experiments: The periods of each experiment that was measured, by its name.
        measurements: The columns observable, experiment, time, value, and overrides and
            noise_overrides, which hold tuples.
        measurement_table: The same rows as they are in the files.
    """

    network: Network
    parameters: Sequence[Parameter]
    conditions: Mapping[str, Assignments]
    experiments: Mapping[str, Sequence[Period]]
    observables: Mapping[str, Observable]
    measurements: pd.DataFrame
    measurement_table: pd.DataFrame
