"""The paper's Gaussian SCM: each species is mean + sd * N, given its parents (equations 18 and 19)."""

from ..scm.method import Factorised

METHOD = Factorised("gaussian")
