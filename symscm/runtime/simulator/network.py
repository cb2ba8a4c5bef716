"""Stands in for the tables that each generated file has at its top. It is never embedded."""

from ..equations import Equations, Reaction

EQUATIONS = Equations(
    species=("X",),
    inputs=(),
    values={"birth": 4.0, "death": 1.0, "X": 0.0},
    rate_constants=("birth", "death"),
    pools=(),
    reactions=(
        Reaction("birth", {"X": 1}, lambda birth: birth),
        Reaction("death", {"X": -1}, lambda death, X: death * X),
    ),
)
