"""The paper's SCM: each species is F^-1(U) of its distribution given its parents (equation 9)."""

from ..scm.method import Factorised

METHOD = Factorised("quantile")
