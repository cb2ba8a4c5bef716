"""Writes pyro_model.py from a derivation."""

from symscm.codegen.pyro_model.source import PyroModel

__all__ = ["PyroModel"]
