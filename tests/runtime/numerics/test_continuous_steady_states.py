"""Steady states with signed variables and stoichiometry formulas, and those that take many steps."""

import numpy as np
import pytest

import symscm
from symscm.queries.worlds import world_of
from symscm.runtime.numerics import course
from tests.corpora import CORPORA


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("u' = 30 - 0.5*u; w' = 2*u - w; u = 0; w = 0", {"u": 60, "w": 120}),
        ("v' = -70 - v; v = 5; => X; exp(v/70); X => ; X; X = 0", {"v": -70, "X": np.exp(-1)}),
        ("v' = -v - w; w' = v - w; v = 1; w = -2", {"v": 0, "w": 0}),
        ("a' = 0.3*b - 0.7*a; b' = 0.7*a - 0.3*b; a = 10; b = 0", {"a": 3, "b": 7}),
    ],
)
def test_continuous_variables_may_rest_anywhere(model, text, expected):
    found = symscm.equilibrium(model(text))
    assert found.to_dict() == pytest.approx(expected, rel=1e-6, abs=1e-9)


def test_both_signs_are_searched_for_stable_states(model):
    world = world_of(model("v' = v - v^3; v = 0.1"))
    assert world.steady.amounts == pytest.approx([1])
    assert np.ravel(world.other_states) == pytest.approx([-1])


def test_a_continuous_variable_has_no_noise_of_its_own(model):
    world = world_of(model("=> X; 10; X => ; X; X = 0; u' = -X - 3*u; u = 0"))
    order = [world.kinetics.species.index(name) for name in "Xu"]
    covariance = world.linear.species_covariance[np.ix_(order, order)]
    assert covariance == pytest.approx(np.array([[10, -2.5], [-2.5, 2.5 / 3]]))


def test_a_stoichiometry_that_do_sets_moves_the_mean_and_the_noise(model):
    network = model("=> burst V; 3; V => ; 0.5*V; burst = 20; V = 0")
    assert symscm.equilibrium(network, {"burst": 10})["V"] == pytest.approx(60)
    world = world_of(network.replace(free_stoichiometry=True), {"burst": 10})
    assert world.linear.covariance.item() == pytest.approx(60 * (10 + 1) / 2)


def test_a_stoichiometry_that_varies_has_an_equilibrium_and_no_gaussian_law(model):
    world = world_of(model("=> n V; 3; V => ; V; n' = 4 - n; n = 1; V = 0"))
    assert world.amounts == pytest.approx({"V": 12, "n": 4})
    with pytest.raises(symscm.SymscmError, match="stoichiometry"):
        _ = world.linear.covariance


def test_the_compiled_path_leads_to_the_same_rest(model, monkeypatch):
    monkeypatch.setattr(course, "MOST_INTERPRETED_STEPS", 70)
    text = "A => B; A; B => C; 2*B; C => A; 0.01*C; B => A; B; A = 90; B = 0; C = 0"
    found = symscm.equilibrium(model(text), {"A": symscm.Initial(204)})
    assert found.to_dict() == pytest.approx({"A": 3, "B": 1, "C": 200})


@pytest.mark.skipif(not CORPORA.exists(), reason="needs the public corpora")
def test_published_models_that_stall_a_solver_get_their_answer():
    def load(number):
        return symscm.load(CORPORA / "biomodels-dynamic" / f"BIOMD{number:010d}.xml", 1)

    with pytest.warns(symscm.SymscmWarning, match="depends on the path"):
        found = symscm.equilibrium(load(53))
    assert found["Glucose"] == 0
    assert found["CML"] == pytest.approx(
        symscm.simulate(load(53), [1e7], method="ode")["CML"].item(), rel=1e-5
    )
    with pytest.raises(symscm.NoEquilibriumError, match="ppERKn below zero"):
        symscm.equilibrium(load(251))
