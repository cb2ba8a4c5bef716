"""Solves the rate equations for a batch of cells."""

import numbers
from collections.abc import Mapping, Sequence

import numpy as np

from ...equations import Equations
from ...errors import SymscmError
from ...setting import Setting
from .results import Effort, Memory, Solution

MAX_STEPS = 10_000_000  # of one cell; they take from ten seconds to a minute
TOLERANCE = 1e-7  # of each step's error, relative to each variable
TIGHTEST_TOLERANCE, LOOSEST_TOLERANCE = 1e-13, 1e-2  # rounding; and where the estimate means little


def solve(
    equations: Equations,
    setting: Setting,
    times: np.ndarray,
    names: Sequence[str],
    *,
    memory: Memory | None = None,
    tangents: Mapping[str, np.ndarray] | None = None,
    threads: int = 1,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> Solution:
    """Follow the rate equations and the events of each cell.

    Args:
        equations: The network.
        setting: The values at the start, each a number or an array (cell,). That of CLOCK is the
            time of the start. With no array there is one cell.
        times: The times to record, in increasing order, none before the start.
        names: What to record: any of ``equations.values``.
        memory: To go on from an earlier solution, its ``memory``.
        tangents: For forward sensitivities, the derivative of some of the starting values in each
            direction, as (direction,) or (cell, direction). See ``parameter_tangents``.
        threads: How many threads share the cells.
        tolerance: The relative error allowed in each step.
        max_steps: A cell that needs more, with those in ``memory``, raises TooManyStepsError.
    """
    from .batch import solved_cells  # which needs Numba

    effort = Effort(checked_tolerance(tolerance), max_steps, threads)
    return solved_cells(equations, setting, times, names, tangents, memory, effort)


def solve_lanes(
    equations: Equations,
    shared: Setting,
    values: np.ndarray,
    tangents: np.ndarray | None,
    times: np.ndarray,
    names: Sequence[str],
    *,
    memory: Memory | None = None,
    tolerance: float = TOLERANCE,
    max_steps: int = MAX_STEPS,
) -> Solution:
    """``solve`` for paths that are given as a table, each with one direction of its own.

    A fit needs only some directions in each experiment, and makes many calls, so this one is lean.

    Args:
        shared: The holds, and the value of CLOCK.
        values: As (lane, value), in the order of ``equations.values``.
        tangents: In the same shape, or None. They share the tolerance of their variables, so a
            direction should change the values by about their own size, as a logarithm's does.

    Returns:
        The paths and their sensitivities, both as (lane, time, name).
    """
    from .batch import solved_lanes

    effort = Effort(checked_tolerance(tolerance), max_steps)
    return solved_lanes(equations, shared, values, tangents, times, names, memory, effort)


def checked_tolerance(tolerance: float) -> float:
    in_range = isinstance(tolerance, numbers.Real) and (
        TIGHTEST_TOLERANCE <= tolerance <= LOOSEST_TOLERANCE
    )
    if not in_range:
        raise SymscmError(
            f"tolerance is {tolerance!r}. Give a number from {TIGHTEST_TOLERANCE:g} to "
            f"{LOOSEST_TOLERANCE:g}."
        )
    return tolerance
