"""A network's numbers under an intervention: all that the solvers and kernels know of ``do``."""

from dataclasses import dataclass
from typing import Any

from .arrays import Array


@dataclass(frozen=True)
class Setting:
    """Values are numbers, or arrays with one entry for each run or cell."""

    values: dict[Any, Array]  # parameters and initial amounts
    held: frozenset[str]  # the species that stay at their initial amount
    pushed: frozenset[str]  # those of them where a molecule that enters pushes another out
    supplied: frozenset[str] = frozenset()  # those of them that are outside their totals
    scaled: tuple[str, ...] = ()  # species whose totals were scaled, and may need rounding
