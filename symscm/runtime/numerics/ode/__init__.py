"""The deterministic path: a stiff solver for many cells at once, with events and sensitivities."""

from .solving import TOLERANCE, Memory, Solution, solve
from .tangents import parameter_tangents

__all__ = ["TOLERANCE", "Memory", "Solution", "parameter_tangents", "solve"]
