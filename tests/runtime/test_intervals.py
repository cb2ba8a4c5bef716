import numpy as np
import pytest

from symscm.runtime import arrays
from symscm.runtime.arrays import ceil, floor, logical_not, maximum, minimum, sin, where
from symscm.runtime.expressions import Formula, variable
from symscm.runtime.intervals import Interval, bounds

FUNCTIONS = (
    "absolute acos acosh asin asinh atan atanh ceil cos cosh exp factorial floor log sign sin sinh "
    "sqrt tan tanh"
)
LAWS = {name: lambda x, k, name=name: getattr(arrays, name)(x) for name in FUNCTIONS.split()} | {
    "product": lambda x, k: -x * (k - x) * k,
    "quotient": lambda x, k: (x + k) / (x - 1),
    "square": lambda x, k: (x - k) ** 2,
    "cube": lambda x, k: x**3,
    "inverse": lambda x, k: x**-1 + x**-2,
    "root": lambda x, k: x**1.5,
    "whole power": lambda x, k: x ** ceil(k),
    "power": lambda x, k: x**k,
    "exponential": lambda x, k: k**x + x**x,
    "remainder": lambda x, k: x % k,
    "extremes": lambda x, k: minimum(x, k) - maximum(x * x, k),
    "choice": lambda x, k: where(sin(x) > k, x, 3 - x),
    "logic": lambda x, k: ((x < k) | (x >= 2)) & logical_not(x <= -2),
    "exclusive": lambda x, k: where(x > 1, (x > k) ^ (x < 2), x < 0),
    "equal": lambda x, k: (floor(x) == 1) + 2 * (floor(x) != floor(k)),
}


@pytest.mark.parametrize("name", LAWS)
def test_bounds_hold_and_close_in(name):
    random = np.random.default_rng(0)
    low, k = random.uniform(-4, 4, (2, 2000))
    ranges = {"x": Interval(variable("low"), variable("high"))}
    (interval,) = bounds([1.0 * LAWS[name](variable("x"), variable("k"))], ranges)

    def at(expression, **values):
        return Formula.of(expression).expression((values | {"k": k}).get)

    for width in (7, 0.3, 1e-9):
        least, most = (at(end, low=low, high=low + width) for end in interval)
        inside = low + width * np.linspace(0, 1, 41)[:, None]
        values = at(1.0 * LAWS[name](variable("x"), variable("k")), x=inside)
        defined = np.isfinite(values) & np.isfinite(values[0])
        slack = 1e-13 * abs(np.where(defined, values, 0))
        assert ((least <= values + slack) & (values - slack <= most))[defined].all()
    regular = defined[0] & ((low > 0) | (name != "factorial"))
    assert (most[regular] - least[regular] <= 1e-4 * (1 + abs(values[0, regular]))).all()
