import math

import numpy as np
import pytest

import symscm
from symscm.queries.worlds import world_of
from symscm.runtime.numerics.barriers import lowest_barrier

TOGGLE = (
    "=> U; 200/(1 + (V/20)^2); => V; b/(1 + (U/20)^2); U => ; U; V => ; V; U = 3; V = 145; b = 150"
)


@pytest.mark.parametrize("supply", [140, 150, 170])
def test_the_barrier_is_the_action_of_a_birth_death_chain(model, supply):
    world = world_of(model(f"=> X; {supply} + 1000*X^4/(X^4 + 500^4); X => ; X; X = {supply}"))
    counts = np.arange(500) + 0.5
    logs = np.log((supply + 1000 * counts**4 / (counts**4 + 500**4)) / counts).cumsum()
    exact = (np.maximum.accumulate(logs) - logs).max()
    assert lowest_barrier(world.linear, world.other_states) == pytest.approx(exact, rel=0.06)


def test_a_far_state_behind_a_low_barrier_is_not_taken_to_be_out_of_reach(model):
    """The other state is 25 sd away, and yet an eighth of the cells end there."""
    cells = symscm.sample(model(TOGGLE), 4000, seed=0)
    assert cells.attrs["method"] == "master"
    assert (cells["U"] > cells["V"]).mean() == pytest.approx(0.12, abs=0.03)
    deeper = model(TOGGLE).with_parameters({"b": 180})
    assert symscm.sample(deeper, 10, seed=0).attrs["method"] == "lna"


def test_a_saddle_that_leads_elsewhere_is_no_way_out(model):
    law = "1000 + 5000*(X^8/(X^8 + 3500^8) + X^30/(X^30 + 8500^30))"
    world = world_of(model(f"=> X; {law}; X => ; X; X = 1000"))
    assert len(world.other_states) == 2
    assert 500 < lowest_barrier(world.linear, world.other_states) < math.inf


@pytest.mark.parametrize(
    "text",
    [
        "=> X; 50; X => 2 X; 2*X; X => ; X + X^2/1e6; X = 0",
        "S => X; S; X => 2 X; 2*X; X => ; X + X^2/1e6; S = 1e5; X = 0",
    ],
    ids=["supplied", "seeded"],
)
def test_a_lineage_that_starts_from_none_is_safe_if_many_found_it(model, text):
    assert symscm.sample(model(text), 10, seed=0).attrs["method"] == "lna"


def test_one_that_few_found_may_be_lost(model):
    network = model("S => X; S; X => 2 X; 2*X; X => ; X + X^2/200; S = 2; X = 0")
    assert (symscm.sample(network, 2000, seed=0)["X"] == 0).mean() == pytest.approx(0.25, abs=0.04)
