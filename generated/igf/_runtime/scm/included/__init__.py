"""Helpers that are written whole into pyro_model.py, so that it needs only torch and Pyro.

A module here imports nothing else but the standard library, and ``Value``, which that file defines.
"""
