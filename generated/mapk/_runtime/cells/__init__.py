"""Cells that each follow their own rate equations: in time, or with their own factors and inputs.

A draw of a cell is a *run*. Its factors are inferred from the readings, its deterministic path follows
from them, and the linear noise approximation adds the reaction noise around that path.
"""
