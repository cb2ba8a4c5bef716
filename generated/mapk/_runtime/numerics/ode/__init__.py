"""The deterministic path: a stiff solver for many cells at once, with events and sensitivities."""

from .results import Memory, Solution, TooManyStepsError
from .solving import TOLERANCE, checked_tolerance, solve, solve_lanes
from .tangents import parameter_tangents

__all__ = [
    "TOLERANCE",
    "Memory",
    "Solution",
    "TooManyStepsError",
    "checked_tolerance",
    "parameter_tangents",
    "solve",
    "solve_lanes",
]
