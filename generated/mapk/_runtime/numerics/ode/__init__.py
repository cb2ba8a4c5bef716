"""The deterministic path: a stiff solver for many cells at once, with events and sensitivities."""

from .results import Memory, Solution, TooManyStepsError
from .solving import TOLERANCE, solve
from .tangents import parameter_tangents

__all__ = ["TOLERANCE", "Memory", "Solution", "TooManyStepsError", "parameter_tangents", "solve"]
