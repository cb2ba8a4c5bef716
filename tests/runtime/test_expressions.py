import ctypes
import math
import pickle

import numpy as np
import pytest
import sympy

from symscm import SymscmError
from symscm.network.algebra import FUNCTIONS
from symscm.runtime import arrays
from symscm.runtime.arrays import logical_not, maximum, where
from symscm.runtime.equations import Equations, Event, Reaction
from symscm.runtime.expressions import Formula, variable
from symscm.runtime.numerics.formulas import Formulas
from symscm.runtime.numerics.native import row_function


def formula(law):
    return Formula.of(law(variable("x"), variable("y")))


def value(formula, **values):
    return formula(*(np.float64(values[name]) for name in formula.names))


def compiled(law, x, y):
    table = np.array([x, y, 0.0])
    address = row_function({2: 1.0 * law(variable(0), variable(1))})
    ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(address)(*[table.ctypes.data] * 2)
    return table[2]


SMOOTH = set(FUNCTIONS.values()) - {"factorial", "minimum", "maximum"}


@pytest.mark.parametrize("name", sorted(SMOOTH & set(dir(arrays))))
def test_the_derivative_of_each_function_matches_a_difference(name):
    def law(x, y):
        return y * getattr(arrays, name)(x * y + (name == "acosh"))

    x, y = np.float64(0.7), np.float64(0.6)
    expected = (law(x + 1e-6, y) - law(x - 1e-6, y)) / 2e-6
    assert value(formula(law).derivative("x"), x=x, y=y) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("by", "xy")
def test_derivatives_match_sympy(by):
    def law(x, y):
        return (3 - x) ** 3 / (y + x**y) - 2**x * x**-0.5 + -(y**1.5) / 7

    symbols = sympy.symbols("x y")
    expected = law(*symbols).diff(by).subs({"x": 0.8, "y": 2.5})
    assert value(formula(law).derivative(by), x=0.8, y=2.5) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("law", "by", "expected"),
    [
        (lambda x, y: x**y / (1 + x**y), "x", 0),
        (lambda x, y: x**y / (1 + x**y), "y", 0),
        (lambda x, y: x**1.5 + 4 * x, "x", 4),
        (lambda x, y: where(x > 0, 1 / x, 3 * x), "x", 3),
        (lambda x, y: maximum(x, y) * x, "x", 2.5),
    ],
)
def test_derivatives_are_finite_at_zero(law, by, expected):
    with np.errstate(all="ignore"):
        assert value(formula(law).derivative(by), x=0, y=2.5) == expected


@pytest.mark.parametrize(
    ("law", "expected"),
    [
        (lambda x, y: (x > 1) + (y > 1) + 5 * (x > y), 2),
        (lambda x, y: where(x - 2, 1, 7), 7),
        (lambda x, y: logical_not(x > y) ^ (y > 0), 0),
        (lambda x, y: where(x < y, x > 5, y > 5) & y, 0),
        (lambda x, y: y % x + 7 % x + -y % x, 3),
        (lambda x, y: (x > 1) == (y > 1), 1),
        (lambda x, y: abs(x - y) ** 0 + x**-1.5, 1 + 2**-1.5),
    ],
)
def test_conditions_and_numbers_stand_for_each_other(law, expected):
    assert value(formula(law), x=2, y=5.5) == pytest.approx(expected)
    assert compiled(law, 2, 5.5) == pytest.approx(expected)


def test_like_laws_share_a_form_and_are_evaluated_together():
    import torch

    laws = [lambda x, y: 2 * x / (3 + y), lambda x, y: 5 * y / (5 + x), lambda x, y: x**2]
    laws += [lambda x, y: x**3, lambda x, y: 4]
    formulas = [formula(law) for law in laws]
    assert len({each.form for each in formulas}) == 4 and formulas[0].size == 7
    together, table = Formulas(formulas, {"x": 0, "y": 1}), np.array([[1.0, 2], [3, 4]])
    expected = np.array([[law(*row) for law in laws] for row in table])
    assert together(table) == pytest.approx(expected)
    assert together(table[0]) == pytest.approx(expected[0])
    assert together(torch.tensor(table)).numpy() == pytest.approx(expected)


def test_a_sum_of_many_terms_is_not_too_deep():
    total = Formula.of(sum(n * variable("x") for n in range(5000)))
    assert total.derivative("x")() == sum(range(5000))


def chain(rate=lambda k, A: k * A):
    return Equations(
        species=("A", "B", "C", "D"),
        inputs=(),
        values={"k": 2.0, "A": 1.0, "B": 0.0, "C": lambda k: 3 * k, "D": 0.0},
        rate_constants=("k",),
        pools=(),
        reactions=(
            Reaction("move", {"A": -1, "B": 1}, rate),
            Reaction("make", {"C": 1}, lambda B: B**2),
            Reaction("other", {"D": 1}, lambda C: C),
        ),
        outputs={"near": lambda B, C: B + C, "far": lambda D: D},
        events=(Event("reset", lambda time: time > 1, {"C": lambda: 0, "D": lambda A: A}),),
    )


def test_a_part_keeps_what_changes_its_species():
    part = chain().part(["C"])
    assert (part.species, part.inputs, list(part.outputs)) == (["B", "C"], ["B"], ["near"])
    assert [reaction.name for reaction in part.reactions] == ["make"]
    assert list(part.events[0].assignments) == ["C"] and list(part.values) == ["k", "B", "C"]
    assert chain().part(["B"]).reactions[0].change == {"B": 1}


def test_pickled_equations_have_the_same_laws():
    copy = pickle.loads(pickle.dumps(chain()))
    assert copy.apply(copy.slopes["make", "B"], {"B": 4.0}) == 8
    assert copy.apply(copy.values["C"], {"k": 2.0}) == 6


@pytest.mark.parametrize(
    ("rate", "message"),
    [
        (lambda A: A if A > 1 else 0, "branches.*where"),
        (lambda A: math.exp(A), "cannot be followed"),
        (lambda kk: kk, "named 'kk'. Did you mean k"),
    ],
)
def test_a_law_that_cannot_be_traced_is_refused(rate, message):
    with pytest.raises(SymscmError, match=message):
        dict(chain(rate).slopes)
