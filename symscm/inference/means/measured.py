"""Means whose conditions are interventions, and whose columns are Measurements."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from symscm.inference.cells.quadrature import Rule, rules
from symscm.inference.likelihood import NO_LAW
from symscm.inference.means.duals import Differentiable
from symscm.inference.means.readings import Expectation, Series
from symscm.inference.means.table import MeansTable, Readings
from symscm.inference.means.term import parameters_at
from symscm.inference.means.treatments import experiments_under
from symscm.inference.scaling import Scaling
from symscm.inference.tables import Condition, ParametricModel
from symscm.inference.unknowns import Unknown, cv_name
from symscm.runtime.arrays import sqrt
from symscm.runtime.errors import SymscmError
from symscm.runtime.expressions import Formula, variable
from symscm.runtime.interventions import Actions, Initial, Scale, Schedule, by_names
from symscm.runtime.measurement import Measurement
from symscm.runtime.variation import log_sd

Effects = Mapping[str, str]  # what a replicate multiplies, and the name of the unknown multiple

ERROR = ("standard error",)  # an input of the noise formulas; no name of a model is a tuple
FINE_ENOUGH = 0.1  # of the noise: an average over cells that a finer rule changes by less will do
BACKGROUND_UNIT = 0.1  # of a column's level


@dataclass(frozen=True)
class Replicate(Condition):
    """A condition in one replicate."""

    effects: Effects = field(default_factory=dict)

    def typical(self) -> Condition:
        return Condition(self.do, self.before, self.label)


@dataclass(frozen=True, eq=False)
class MeasuredMeans(MeansTable):
    """See ``means_table``. The arrays have an entry for each reading."""

    columns: Mapping[str, Measurement]
    replicates: Sequence[Replicate]
    column_of: np.ndarray
    standard_errors: np.ndarray
    of_replicates: Sequence[Unknown]

    @property
    def conditions(self) -> Sequence[Condition]:
        return self.replicates

    @property
    def measurements(self) -> Mapping[str, Measurement]:
        return self.columns

    def column_of_readings(self) -> np.ndarray:
        return np.array(list(self.columns), object)[self.column_of]

    def typical_values(self) -> dict[str, float]:
        typical: dict[str, float] = {}
        for column, each in self.columns.items():
            if each.scale:
                typical[each.of] = float(abs(self._linear(column)).mean()) / each.scale
        for condition in self.replicates:
            for name, action in by_names(condition.do).items():
                entries = action.value.values() if isinstance(action, Schedule) else [action]
                sizes = (abs(entry) for entry in entries if isinstance(entry, int | float))
                typical[name] = max([typical.get(name, 0.0), *sizes])
        return typical

    def unknowns(self, model: ParametricModel) -> Sequence[Unknown]:
        """Each free scale, background and noise, starting from what the readings suggest."""
        has_free_scale = any(each.scale is None for each in self.columns.values())
        amounts, found = self._expected_amounts(model) if has_free_scale else None, []
        for at, (column, each) in enumerate(self.columns.items()):
            own, linear = self.column_of == at, self._linear(column)
            level = float(abs(linear).mean()) or 1.0
            if each.scale is None:
                amount = 0.0 if amounts is None else abs(amounts[own]).mean()
                found.append(Unknown(f"scale of {column}", level / amount if amount > 0 else 1.0))
            if each.background is None and each.log:
                found.append(Unknown(f"background of {column}", linear.min() / 2))
            elif each.background is None:
                scaling = Scaling(BACKGROUND_UNIT * level, signed=True)
                found.append(Unknown(f"background of {column}", 0.0, scaling))
            if each.noise is None:
                spread = self.readings.values[own].std()
                found.append(Unknown(f"noise of {column}", spread / 4 or level / 10))
        return [*found, *self.of_replicates]

    def series(self, model: ParametricModel) -> Sequence[Series]:
        effects = [replicate.effects for replicate in self.replicates]
        alike = np.array([effects.index(each) for each in effects])[self.readings.condition_of]
        found = []
        for at, first in np.unique(np.c_[self.column_of, alike], axis=0):
            own = np.flatnonzero((self.column_of == at) & (alike == first))
            found.append(self._series(model, list(self.columns)[at], effects[first], own))
        return found

    def new_series(self, model: ParametricModel) -> Sequence[Series]:
        return [
            self._series(model, column, {}, np.flatnonzero(self.column_of == at))
            for at, column in enumerate(self.columns)
        ]

    def expectation(
        self,
        model: ParametricModel,
        conditions: Sequence[Condition],
        condition_of: np.ndarray,
        times: np.ndarray,
        series: Sequence[Series],
        point: np.ndarray,
    ) -> Expectation:
        """Where cells differ, the mean is over cells, which is not the path of the average cell."""
        equations = model.equations

        def averaging(rule: Rule) -> Expectation:
            experiments = []
            for condition in conditions:
                effects = condition.effects if isinstance(condition, Replicate) else {}
                experiments.append((condition, Cells(model, rule, effects)))
            followed = experiments_under(equations, experiments)
            return Expectation(equations, followed, condition_of, times, series, rule.weights)

        candidates = map(averaging, rules(len(equations.variation)))
        coarse = next(candidates)
        if not equations.variation:
            return coarse
        parameters = parameters_at(model.unknowns, {}, point, False)
        expected = coarse(parameters)
        for fine in candidates:
            before, expected = expected, fine(parameters)
            gaps = abs(expected.mean.value - before.mean.value)
            if not (gaps > FINE_ENOUGH * expected.noise.value).any():
                return coarse
            coarse = fine
        raise SymscmError(
            "The mean over cells that differ cannot be computed to within the noise of these data. "
            "Declare fewer factors, or smaller ones."
        )

    def _series(
        self, model: ParametricModel, column: str, effects: Effects, own: np.ndarray
    ) -> Series:
        each, equations = self.columns[column], model.equations

        def value(kind: str) -> Any:
            name, given = f"{kind} of {column}", getattr(each, kind)
            plain = variable(name) if given is None else given
            return plain * variable(effects[name]) if name in effects else plain

        law = equations.outputs.get(each.of)
        amount = equations.formula(law).expression() if law else variable(each.of)
        read = value("scale") * amount + value("background")
        noise = sqrt(value("noise") ** 2 + variable(ERROR) ** 2)
        formulas = Differentiable(Formula.of(read)), Differentiable(Formula.of(noise))
        return Series(column, *formulas, own, {ERROR: self.standard_errors[own]}, each.log)

    def _linear(self, column: str) -> np.ndarray:
        values = self.readings.values[self.column_of == list(self.columns).index(column)]
        return np.exp(values) if self.columns[column].log else values

    def _expected_amounts(self, model: ParametricModel) -> np.ndarray | None:
        """What each reading is of, at the starting values."""
        plain = {k: Measurement(x.of, 1.0, np.inf) for k, x in self.columns.items()}
        replicates = [replace(each, effects={}) for each in self.replicates]
        table, point = replace(self, columns=plain, replicates=replicates), model.unknowns.first
        with contextlib.suppress(*NO_LAW):  # a guess can be rough
            parameters = parameters_at(model.unknowns, {}, point, False)
            return table.errors(model, point).expectation(parameters).mean.value
        return None


@dataclass(frozen=True)
class Cells:
    """The cells of one replicate, as ``Own``: their fitted rates, effects and factors."""

    model: ParametricModel
    rule: Rule = field(compare=False)
    effects: Effects

    def __call__(self, values: Mapping[str, np.ndarray]) -> Actions:
        equations, declared = self.model.equations, self._declared
        own = {each.name: values[each.name] for each in self.model.unknowns.parameters}
        for name in self.effects.keys() & declared.keys():
            own[name] = own.get(name, declared[name]) * values[self.effects[name]]
        actions: Actions = {}
        for name, value in own.items():
            if name in equations.varied:  # a number would override the cell's factor
                actions[name] = Scale(value / declared[name])
            else:
                actions[name] = Initial(value) if name in equations.changing else value
        for (factor, cv), scores in zip(
            equations.variation.items(), self.rule.scores.T, strict=True
        ):
            sd = log_sd(values.get(cv_name(factor), cv))
            actions[factor] = np.exp(sd * scores - sd**2 / 2)
        return actions

    @functools.cached_property
    def _declared(self) -> dict[str, float]:
        return {symbol.name: value for symbol, value in self.model.signed_network.values.items()}


def means_table(
    measurements: Mapping[str, Measurement],
    conditions: Sequence[Condition],
    condition_of: np.ndarray,
    times: np.ndarray,
    readings: np.ndarray,
    errors: np.ndarray | None = None,
    replicate_of: np.ndarray | None = None,
    effects: Sequence[Effects] = ({},),
    of_replicates: Sequence[Unknown] = (),
) -> MeasuredMeans:
    """A table of population means.

    Args:
        measurements: What each column reads.
        conditions: The distinct ones.
        condition_of: For each row, its place among them.
        times: For each row, with inf for the equilibrium.
        readings: By (row, column), as logarithms where the measurement says so. NaN is missing.
        errors: Their standard errors on the same scale, or NaN. They add to the noise in quadrature.
        replicate_of: For each row, its place among ``effects``.
        effects: Of each replicate.
        of_replicates: The unknowns that those name.
    """
    replicate_of = np.zeros(len(times), int) if replicate_of is None else replicate_of
    pairs, pair_of = np.unique(np.c_[condition_of, replicate_of], axis=0, return_inverse=True)
    replicates = [
        Replicate(
            conditions[at].do, conditions[at].before, conditions[at].label, effects[replicate]
        )
        for at, replicate in pairs
    ]
    row, column = np.nonzero(~np.isnan(readings))
    own_errors = np.zeros(len(row)) if errors is None else np.nan_to_num(errors[row, column])
    for at, (name, each) in enumerate(measurements.items()):
        if each.noise == 0 and not (own_errors[column == at] > 0).all():
            raise SymscmError(
                f"Some means of {name} have no error at all. Give each a standard error above 0, or "
                "give the column a Measurement with a noise, or with None to fit it."
            )
    row_of = np.unique(row, return_inverse=True)[1]
    found = Readings(readings[row, column], times[row], pair_of[row], row_of, np.zeros(len(row)))
    return MeasuredMeans(found, dict(measurements), replicates, column, own_errors, of_replicates)
