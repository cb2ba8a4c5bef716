"""What an instrument reads of a species, and its readings as observations that methods can use."""

import functools
import math
import numbers
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .arrays import log, maximum, plain
from .equations import Equations
from .errors import SymscmError, unknown_name
from .expressions import Formula, variable
from .observations import Noise

WHOLE = 1e-9  # relative; a reading over its scale may miss a count by this much
DIMMEST = (
    1e-3  # of the smallest reading; with no background, nothing at all is taken to read as this
)


@dataclass(frozen=True)
class Measurement:
    """What a column reads: ``scale`` times a species or output, plus ``background``.

    The error is Gaussian, with sd ``noise``. With ``log`` it is on the reading's logarithm, as for
    fluorescence. ``fit`` estimates what is None.
    """

    of: str
    scale: float | None = None
    noise: float | None = None
    log: bool = False
    background: float | None = 0.0

    def amounts(self, readings: Any, sds: float = 0.0) -> np.ndarray:
        """The amounts that would give the readings, once those are moved by some sd of their noise."""
        assert self.scale is not None and self.noise is not None and self.background is not None
        moved = readings * np.exp(sds * self.noise) if self.log else readings + sds * self.noise
        amounts = (moved - self.background) / self.scale
        return np.where(
            abs(amounts - np.rint(amounts)) <= WHOLE * amounts, np.rint(amounts), amounts
        )


def checked_measurements(equations: Equations, measurements: Any) -> dict[str, Measurement]:
    """By column, each with all its numbers."""
    if not isinstance(measurements, Mapping):
        raise SymscmError(f"measurements is {measurements!r}. Give a Measurement for each column.")
    found = {}
    for column, each in measurements.items():
        if not hasattr(each, "background"):
            raise SymscmError(f"The measurement of {column} is {each!r}. Give a Measurement.")
        if str(each.of) not in equations.readable:
            raise unknown_name(each.of, "species or output", equations.readable)
        for role, least in (("scale", math.ulp(0)), ("noise", 0), ("background", -math.inf)):
            value = getattr(each, role)
            if not (
                isinstance(value, numbers.Real) and least <= float(value) and math.isfinite(value)
            ):
                raise SymscmError(
                    f"The {role} of column {column} is {value!r}. Give a positive scale, a noise of 0 "
                    "or more and a background, or let fit estimate them and ask fitted.counterfactual."
                )
        found[str(column)] = replace(Measurement(**vars(each)), of=str(each.of))
    return found


def as_observed(
    equations: Equations, observed: Any, noise: Noise, measurements: Mapping[str, Measurement]
) -> tuple[Equations, dict[Any, Any], dict[Any, float]]:
    """The columns as amounts with Gaussian noise, or else as outputs that are added to the network."""
    columns = {str(name): values for name, values in observed.items()}
    for column in measurements.keys() - columns.keys():
        raise unknown_name(column, "observed column", columns)
    amounts = {name: values for name, values in columns.items() if name not in measurements}
    fluctuating = (name for name in amounts if name in {*equations.changing, *equations.outputs})
    sds = dict(noise) if isinstance(noise, Mapping) else dict.fromkeys(fluctuating, noise)
    added = []
    for column, each in measurements.items():
        readings, name = _numbers(column, columns[column], each), each.of
        assert each.scale and each.noise is not None
        if each.log and each.noise:
            dimmest = 10 ** math.floor(
                math.log10(DIMMEST * np.nanmin(readings, initial=each.scale * 50))
            )
            added.append((name := f"log of {column}", each, float(dimmest)))
            amounts[name], sds[name] = np.log(readings), each.noise
            continue
        if name in amounts:  # a second reading of one species
            added.append((name := f"{each.of} by {column}", replace(each, log=False), 0.0))
        amounts[name], sds[name] = each.amounts(readings), each.noise / each.scale
    return _with_outputs(equations, tuple(added)) if added else equations, amounts, sds


def _numbers(column: str, values: Any, measurement: Measurement) -> np.ndarray:
    try:
        readings = plain(values).astype(float)
    except (TypeError, ValueError):
        raise SymscmError(
            f"The observed {column} is not numeric. Use NaN for a missing value."
        ) from None
    if measurement.log and measurement.noise and (readings <= 0).any():
        raise SymscmError(
            f"Column {column} has a reading of 0 or less, which log-normal noise cannot give. "
            "Give the readings with their background, or use NaN."
        )
    return readings


@functools.lru_cache(maxsize=64)
def _with_outputs(
    equations: Equations, added: tuple[tuple[str, Measurement, float], ...]
) -> Equations:
    outputs = dict(equations.outputs)
    for name, each, dimmest in added:
        law = equations.outputs.get(each.of)
        amount = equations.formula(law).expression() if law else variable(each.of)
        if each.log:
            amount = log(maximum(each.scale * amount + each.background, dimmest))
        outputs[name] = Formula.of(amount)
    return replace(equations, outputs=outputs)
