"""Stands in for the tables that each generated file has at its top. It is never embedded."""

from collections.abc import Mapping

from ..equations import Equations, Law
from .first_order import Binomial

EQUATIONS = Equations(
    species=("off", "on"),
    inputs=(),
    values={"a": 0.1, "b": 0.3, "off": 100.0, "on": 0.0},
    rate_constants=("a", "b"),
    pools=(("on", "off"),),
)
TOTALS: Mapping[str, Law] = {"T_on": lambda off, on: off + on}
MECHANISMS: Mapping[tuple[str, ...], Law] = {
    ("on", "off"): lambda T_on, a, b: Binomial(T_on, a / (a + b)),
}
