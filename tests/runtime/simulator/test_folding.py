import numpy as np
import pytest

from symscm.runtime.arrays import exp, floor, where
from symscm.runtime.expressions import Formula, variable
from symscm.runtime.simulator.folding import folded

VALUES = {"X": np.float64(7), "k": np.float64(0.3), "V": np.float64(49)}


@pytest.mark.parametrize(
    ("law", "operations"),
    [
        (lambda X, k, V: 2 * k / V * X * V**k / 3, 1),
        (lambda X, k, V: k * V + 1, 0),
        (lambda X, k, V: k / (1 + (X / V / k) ** (k + 1)), 4),
        (lambda X, k, V: where(k * V > 1, X * k * V, exp(-k)), 3),
        (lambda X, k, V: floor(X * X / V), 3),  # 1, where X * X * (1 / V) would give 0
    ],
)
def test_only_what_moves_is_left_and_the_value_stays(law, operations):
    formula = Formula.of(law(*map(variable, VALUES)))
    rest, parts = folded(formula, {"k", "V"}, set(VALUES))
    known = VALUES | {part: part.expression(VALUES.get) for part in parts}
    assert rest.expression(known.get) == pytest.approx(law(**VALUES), rel=1e-14)
    assert rest.size - len(rest.operands) == operations
    assert not any("X" in part.names for part in parts)
