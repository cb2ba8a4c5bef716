"""The exact simulator. Importing it does not import Numba."""

from .api import EventPath, Simulator

__all__ = ["EventPath", "Simulator"]
