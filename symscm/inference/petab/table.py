"""The measurements of a PEtab problem, as a table of means."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd
import sympy

from symscm.inference.cells.quadrature import average_cell
from symscm.inference.means.measured import Cells
from symscm.inference.means.paths import Experiment
from symscm.inference.means.readings import Expectation, Series
from symscm.inference.means.table import MeansTable, Readings
from symscm.inference.means.term import parameters_at
from symscm.inference.means.tracing import differentiable
from symscm.inference.means.treatments import experiments_under
from symscm.inference.petab.periods import Compiler
from symscm.inference.tables import Condition, ParametricModel
from symscm.inference.unknowns import Unknown
from symscm.io.petab.observables import filled
from symscm.io.petab.parameters import LOG_OF_BASE
from symscm.io.petab.problem import Observable, Override, Petab
from symscm.runtime.measurement import Measurement


@dataclass(frozen=True)
class PetabExperiment(Condition):
    """A condition that the tables spell out. It may set values to formulas, which ``do`` cannot."""

    periods: Experiment = field(default=())


@dataclass(frozen=True, eq=False)
class PetabTable(MeansTable):
    """A column is an observable, with one way to fill its placeholders.

    Attributes:
        fixed: The parameter table's values that are not estimated.
        tolerance: Of the solver.
    """

    experiments: Sequence[PetabExperiment]
    all_series: Sequence[Series]
    fixed: Mapping[str, float]
    tolerance: float

    @property
    def conditions(self) -> Sequence[Condition]:
        return self.experiments

    @cached_property
    def measurements(self) -> Mapping[str, Measurement]:
        return {x.column: Measurement(x.column, 1.0, None, x.log) for x in self.all_series}

    def instruments(self, model: ParametricModel, point: np.ndarray) -> dict[str, Measurement]:
        """Of the columns that are outputs, each with the median noise of its readings."""
        parameters = parameters_at(model.unknowns, self.fixed, point, False)
        errors, columns = self.errors(model, point), self.column_of_readings()
        sds = errors.expected(parameters).noise.value * np.where(errors.is_laplace, 2**0.5, 1)
        return {
            column: replace(each, noise=float(np.median(sds[columns == column])))
            for column, each in self.measurements.items()
            if column in model.network.outputs
        }

    def typical_values(self) -> dict[str, float]:
        return {}

    def unknowns(self, model: ParametricModel) -> Sequence[Unknown]:
        return model.unknowns.of_measurements

    def constants(self, model: ParametricModel) -> Mapping[str, float]:
        return self.fixed

    def series(self, model: ParametricModel) -> Sequence[Series]:
        return self.all_series

    def column_of_readings(self) -> np.ndarray:
        columns = np.empty(self.size, object)
        for series in self.all_series:
            columns[series.readings] = series.column
        return columns

    def expectation(
        self,
        model: ParametricModel,
        conditions: Sequence[Condition],
        condition_of: np.ndarray,
        times: np.ndarray,
        series: Sequence[Series],
        point: np.ndarray,
    ) -> Expectation:
        equations = model.equations

        def periods(condition: Condition) -> Experiment:
            if isinstance(condition, PetabExperiment):
                return condition.periods
            return experiments_under(equations, [(condition, Cells(model, average_cell(), {}))])[0]

        experiments = [periods(condition) for condition in conditions]
        return Expectation(
            equations, experiments, condition_of, times, series, None, self.tolerance
        )


def petab_table(petab: Petab, tolerance: float) -> PetabTable:
    measurements, names = petab.measurements, [each.name for each in petab.parameters]
    compiled = Compiler(petab.network, names)
    experiments = [
        PetabExperiment(label=label, periods=tuple(map(compiled, periods)))
        for label, periods in petab.experiments.items()
    ]
    all_series = _series(petab)
    values, log_jacobian = (
        measurements["value"].to_numpy(float, copy=True),
        np.zeros(len(measurements)),
    )
    for own in (series.readings for series in all_series if series.log):
        values[own] = np.log(values[own])
        log_jacobian[own] = -values[own]
    condition_of = pd.Index(list(petab.experiments)).get_indexer(measurements["experiment"])
    times, rows = measurements["time"].to_numpy(float), np.arange(len(values))
    fixed = {each.name: each.nominal for each in petab.parameters if not each.estimate}
    readings = Readings(values, times, condition_of, rows, log_jacobian)
    return PetabTable(readings, experiments, all_series, fixed, tolerance)


def _series(petab: Petab) -> list[Series]:
    """Numbers that fill the noise's placeholders may differ within a series; names may not."""
    measurements, groups = petab.measurements, dict[tuple, list[int]]()
    rows = measurements[["observable", "overrides", "noise_overrides"]].to_numpy()
    for at, (name, overrides, of_noise) in enumerate(rows):
        named = tuple(each if isinstance(each, str) else None for each in of_noise)
        groups.setdefault((name, overrides, named), []).append(at)
    variants = measurements.groupby("observable")["overrides"].nunique()
    found = []
    for (name, overrides, named), own in groups.items():
        observable = petab.observables[name]
        column = name if variants[name] == 1 else f"{name}[{';'.join(map(str, overrides))}]"
        numbers = {
            placeholder: np.array([of_noise[at] for of_noise in rows[own, 2]])
            for at, placeholder in enumerate(observable.noise_placeholders)
            if named[at] is None
        }
        read, noise = map(differentiable, _formulas(observable, overrides, named))
        log = observable.transformation != "lin"
        found.append(Series(column, read, noise, np.array(own), numbers, log, observable.laplace))
    return found


def _formulas(
    observable: Observable, overrides: tuple[Override, ...], of_noise: tuple[str | None, ...]
) -> tuple[sympy.Expr, sympy.Expr]:
    """What is read and its noise, which for any logarithm is that of the natural one."""
    placeholders = (*observable.placeholders, *observable.noise_placeholders)
    kept = (x or own for x, own in zip(of_noise, observable.noise_placeholders, strict=True))
    fillings = (*overrides, *kept)
    noise = observable.noise * LOG_OF_BASE.get(observable.transformation, 1)
    return filled(observable.formula, placeholders, fillings), filled(noise, placeholders, fillings)
