import math

import numpy as np
import pytest
from scipy import special

import symscm
from symscm.queries.worlds import world_of
from symscm.runtime.numerics.barriers import lowest_barriers

TOGGLE = (
    "=> U; 200/(1 + (V/20)^2); => V; b/(1 + (U/20)^2); U => ; U; V => ; V; U = 3; V = 145; b = 150"
)


@pytest.mark.parametrize("supply", [140, 150, 170])
def test_the_barrier_is_the_action_of_a_birth_death_chain(model, supply):
    world = world_of(model(f"=> X; {supply} + 1000*X^4/(X^4 + 500^4); X => ; X; X = {supply}"))
    counts = np.arange(500) + 0.5
    logs = np.log((supply + 1000 * counts**4 / (counts**4 + 500**4)) / counts).cumsum()
    exact = (np.maximum.accumulate(logs) - logs).max()
    assert lowest_barriers(world.linear, world.other_states).out == pytest.approx(exact, rel=0.06)


def test_a_far_state_behind_a_low_barrier_is_not_taken_to_be_out_of_reach(model):
    """The other state is 25 sd away, and yet an eighth of the cells end there."""
    cells = symscm.sample(model(TOGGLE), 4000, seed=0)
    assert cells.attrs["method"] == "master"
    assert (cells["U"] > cells["V"]).mean() == pytest.approx(0.12, abs=0.03)
    deeper = model(TOGGLE).with_parameters({"b": 180})
    assert symscm.sample(deeper, 10, seed=0).attrs["method"] == "lna"


def test_nor_is_it_where_do_lowers_the_barrier(model):
    network = model(TOGGLE).with_parameters({"b": 200})
    answer = symscm.counterfactual(network, {"U": 2, "V": 201}, {"b": 150}, 2000, seed=0)
    assert (answer.samples["U"] > answer.samples["V"]).mean() == pytest.approx(0.12, abs=0.03)


def test_what_only_the_master_equation_can_show_is_refused_beyond_it(model):
    readouts = "; => A; 5*V; A => ; A; => B; A; B => ; B; A = 0; B = 0"
    with pytest.raises(symscm.SymscmError, match="too rarely for runs.*time="):
        symscm.sample(model(TOGGLE + readouts), 100, species=["B"])


def test_a_shallow_state_takes_no_cells_from_a_deep_one(model):
    text = "=> X; 178 + 680*X^4/(X^4 + 500^4); X => ; X; X = 178"
    world = world_of(model(text))
    barriers = lowest_barriers(world.linear, world.other_states)
    counts = np.arange(1500.0)
    logs = np.log((178 + 680 * counts**4 / (counts**4 + 500**4)) / (counts + 1)).cumsum()
    exact = special.softmax(logs)[454:].sum()
    assert math.log(barriers.share_away) == pytest.approx(math.log(exact), abs=1.5)


def test_a_saddle_that_leads_elsewhere_is_no_way_out(model):
    law = "1000 + 5000*(X^8/(X^8 + 3500^8) + X^30/(X^30 + 8500^30))"
    world = world_of(model(f"=> X; {law}; X => ; X; X = 1000"))
    assert len(world.other_states) == 2
    assert 500 < lowest_barriers(world.linear, world.other_states).out < math.inf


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
