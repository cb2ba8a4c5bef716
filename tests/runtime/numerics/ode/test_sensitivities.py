"""Forward sensitivities, against closed forms and central differences."""

import numpy as np
import pytest

from symscm.queries.modules import equations_of
from symscm.runtime.interventions import Initial, resolve
from symscm.runtime.numerics.ode import parameter_tangents, solve

TIMES = np.array([0.5, 2.5, 6.0])


def sensitivities(equations, by, do=None):
    setting = resolve(equations, do)
    tangents = parameter_tangents(equations, setting, by, assigned=do or ())
    return solve(equations, setting, TIMES, ["X"], tangents=tangents).sensitivities[:, :, 0]


def test_each_cell_has_its_own(model):
    equations = equations_of(model("=> X; k; X => ; g*X; X = 0; k = 4e-20; g = 1"))
    g = np.array([0.5, 1, 2])[:, None]
    found = sensitivities(equations, ["k", "g", "X"], {"g": g[:, 0]})
    left = np.exp(-g * TIMES)
    assert found[..., 0] == pytest.approx((1 - left) / g, rel=1e-6)
    assert found[..., 1] / 4e-20 == pytest.approx(TIMES * left / g - (1 - left) / g**2, rel=1e-6)
    assert found[..., 2] == pytest.approx(left, rel=1e-5)


def test_a_path_at_rest_still_has_a_transient_in_its_sensitivity(model):
    equations = equations_of(model("=> X; k; X => ; X; X = 4; k = 4"))
    assert sensitivities(equations, ["k"])[0, :, 0] == pytest.approx(1 - np.exp(-TIMES), rel=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "=> Y; 3; Y => X; Y^a/(b^a + Y^a); X => ; X*sin(a*time)^2; Y = 0; X = a*b",
        "=> X; piecewise(b, time > a, 0.2); X => ; X^2; X = 1",
        "=> X; 2; X => ; piecewise(b*X, X > a, 0.1*X); X = 0",
        "=> X; 1; X = 0; at (X > a): X = b*X/3.7",
        "X => ; k*X; X = 3; k = 1; at b after (X < a): X = X + a*time, k = b",
        "X => ; X; X = 0; at (time > a), fromTrigger = false: X = X + 1; "
        "at (time > b + 0.5), fromTrigger = false: X = X + 3",
        "=> X; (time > a) + 3*(time > b + 0.5); X => ; X; X = 0; at (time > 1.5): X = X + 1",
    ],
)
def test_they_pass_through_switches_and_events(model, text):
    equations = equations_of(model(f"{text}; a = 1.5; b = 1"))
    found = sensitivities(equations, ["a", "b"])[0]
    for column, name in enumerate("ab"):
        setting = resolve(equations, {name: equations.values[name] + np.array([-1e-6, 1e-6])})
        low, high = solve(equations, setting, TIMES, ["X"], tolerance=1e-13).paths[..., 0]
        assert found[:, column] == pytest.approx((high - low) / 2e-6, rel=2e-5, abs=1e-6)


def test_what_do_sets_follows_no_formula(model):
    equations = equations_of(model("X => ; X; X = 2*a; a = 1"))
    assert sensitivities(equations, ["a"])[0, :, 0] == pytest.approx(2 * np.exp(-TIMES), rel=1e-5)
    setting = resolve(equations, {"X": Initial(5)})
    assert parameter_tangents(equations, setting, ["a"], assigned=["X"]).keys() == {"a"}
