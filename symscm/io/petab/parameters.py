"""The parameter table, with its scales, bounds and priors."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from scipy import stats

from symscm.io.petab.files import Files, Row, by_id, cell, choice, number, parts
from symscm.io.petab.problem import Distribution, Parameter
from symscm.runtime.errors import SymscmError, listing

LOG_OF_BASE = {"log": 1.0, "log10": math.log(10)}  # a natural logarithm is so many times that one
_TRUTHS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}

# From the numbers in the table to the distribution of the value. Version 1 writes logNormal.
_FAMILIES: dict[str, Callable[..., Any]] = {
    "uniform": lambda low, high: stats.uniform(low, high - low),
    "normal": lambda mean, sd: stats.norm(mean, sd),
    "laplace": lambda centre, scale: stats.laplace(centre, scale),
    "cauchy": lambda centre, scale: stats.cauchy(centre, scale),
    "chisquare": lambda freedom: stats.chi2(freedom),
    "exponential": lambda scale: stats.expon(scale=scale),
    "gamma": lambda shape, scale: stats.gamma(shape, scale=scale),
    "rayleigh": lambda scale: stats.rayleigh(scale=scale),
    "loguniform": lambda low, high: stats.loguniform(low, high),
    "lognormal": lambda mean, sd: stats.lognorm(sd, scale=math.exp(mean)),
    "loglaplace": lambda centre, scale: stats.loglaplace(1 / scale, scale=math.exp(centre)),
}


def read_parameters(files: Files) -> list[Parameter]:
    rows = by_id(files.rows("parameter"), "parameterId")
    return [_parameter(name, row, files.version) for name, row in rows.items()]


def typical_value(parameter: Parameter) -> float:
    """The nominal value, or with none the median of the prior."""
    prior = parameter.prior or parameter.default_prior
    if math.isfinite(parameter.nominal) or prior is None:
        return parameter.nominal
    return float(prior.of_value.ppf(prior.of_value.cdf(parameter.bounds).mean()))


def _parameter(name: str, row: Row, version: int) -> Parameter:
    role = f"Parameter {name}"
    estimate = _TRUTHS.get(str(cell(row, "estimate", role)).lower())
    if estimate is None:
        raise SymscmError(
            f"{role} has the estimate {row['estimate']!r}. Give 1 or 0, true or false."
        )
    nominal = number(row, "nominalValue", role, math.nan if estimate else None)
    if math.isinf(nominal):
        raise SymscmError(f"{role} has the nominalValue {nominal}. Give a finite number.")
    if not estimate:
        return Parameter(name, nominal, False, "lin", (-math.inf, math.inf))
    low, high = number(row, "lowerBound", role), number(row, "upperBound", role)
    if low == high and math.isfinite(low):
        return Parameter(name, low, False, "lin", (-math.inf, math.inf))
    if not low < high:
        raise SymscmError(
            f"{role} has the bounds {low:g} and {high:g}. Put the lower below the upper, or do not "
            "estimate it."
        )
    if version == 2:  # it has no scales, and what is bounded away from 0 is best searched in logs
        scale, default = "log" if low > 0 else "lin", "uniform"
        prior = _prior(row, "priorDistribution", "priorParameters", role, scale, (low, high))
        initialization = None
    else:
        scale = choice(row, "parameterScale", role, ("lin", *LOG_OF_BASE))
        default = "uniform" if scale == "lin" else "loguniform"
        if scale != "lin" and low < 0:
            raise SymscmError(
                f"{role} is on the scale {scale}, so its lowerBound cannot be negative."
            )
        prior, initialization = (
            _prior(row, f"{use}PriorType", f"{use}PriorParameters", role, scale, (low, high))
            for use in ("objective", "initialization")
        )
    is_proper = math.isfinite(high - low) and (low > 0 or default == "uniform")
    default_prior = Distribution(_FAMILIES[default](low, high), version == 1) if is_proper else None
    found = Parameter(name, nominal, True, scale, (low, high), prior, default_prior, initialization)
    if math.isnan(typical_value(found)):
        raise SymscmError(f"{role} has no nominalValue, prior or finite bounds. Give it one.")
    return found


def _prior(
    row: Row, kind: str, arguments: str, role: str, scale: str, bounds: tuple[float, float]
) -> Distribution | None:
    """From the columns ``kind`` and ``arguments``. The default prior is None."""
    family = str(row.get(kind, "parameterScaleUniform")).lower().replace("-", "")
    if arguments not in row and family == "parameterscaleuniform":
        return None
    on_scale, family = family.startswith("parameterscale"), family.removeprefix("parameterscale")
    if family not in _FAMILIES:
        raise SymscmError(
            f"{role} has the {kind} {row[kind]!r}. Choose from: {listing(_FAMILIES)}."
        )
    try:
        numbers = parts(row, arguments, float) or (bounds if family == "uniform" else ())
        if on_scale and scale != "lin":
            numbers = tuple(x * LOG_OF_BASE[scale] for x in numbers)
            numbers = tuple(map(math.exp, numbers)) if family == "uniform" else numbers
            family = f"log{family}"
        distribution = _FAMILIES[family](*numbers)
        low, high = distribution.cdf(bounds)
    except (ValueError, TypeError, KeyError, ArithmeticError):
        low = high = math.nan
    if not low < high:
        raise SymscmError(
            f"{role} has the {arguments} {row.get(arguments, '')!r}, which give no {family} "
            "distribution within its bounds. Correct them."
        )
    return Distribution(distribution, on_scale)
