import numpy as np
import pytest
import sympy
from scipy import stats

import symscm
from symscm.runtime.methods.paths.stationarity import is_drifting, remembers
from tests.oracles import assert_follows, master_equation


def looks(shift=0.0, leavers=0):
    """Two classes of runs, far apart, each of which forgets where it was within its class."""
    random, classes = np.random.default_rng(0), np.repeat([[20], [400]], 1000, axis=0)
    before, after = random.poisson(classes) * 1.0, random.poisson(classes + shift) * 1.0
    after[:leavers] += 380
    return before, after


def test_classes_that_no_run_leaves_are_steady():
    assert not is_drifting(*looks()) and not remembers(*looks())


def test_a_drift_or_a_single_crossing_is_noticed():
    assert is_drifting(*looks(shift=3)) and remembers(*looks(leavers=1))


def test_runs_go_on_long_after_the_rate_equations_have_settled(model):
    network = model("F => G; (0.01 + P)*F; G => F; G; => P; 8*G; P => ; P; F = 0; G = 1; P = 8")
    names, states, chances = master_equation(network, 40)
    law = dict(enumerate(np.bincount(states[:, names.index("P")], chances.clip(1e-300))))
    assert_follows(symscm.sample(network, 3000, method="paths", seed=0)["P"], law)


def test_an_extinct_cell_stays_extinct_unless_it_starts_again(model):
    network = model("S => I; b*S*I/200; I => S; I; S = 199; I = 1; b = 2")
    for start, share in ((None, 1), (0, 0.25 / 0.5)):
        answer = symscm.counterfactual(network, {"I": 0}, {"b": 4}, 2000, "paths", 0, start=start)
        assert (answer.samples["I"] == 0).mean() == pytest.approx(share, abs=0.04)


def test_the_equilibrium_after_a_dose(model):
    network = model("A => B; A; B => A; 3*B; A = 10; B = 0; dose = 30; at (time > 2): A = A + dose")
    assert_follows(symscm.sample(network, 4000, seed=0)["B"], stats.binom(40, 0.25))
    answer = symscm.counterfactual(network, {"B": 10}, {"dose": 70}, 4000, seed=0)
    assert answer.samples["B"].mean() == pytest.approx(20, abs=0.3)


def test_a_total_that_an_event_leaves_to_chance(model):
    network = model("A => B; A; B => A; B; A = 40; B = 0; at (time > 20): A = 0")
    cells = symscm.sample(network, 4000, seed=0)
    assert_follows(cells["B"], stats.binom(40, 0.25))


def test_runs_skip_a_way_that_makes_no_difference(model):
    """From this start, each run would take a billion events."""
    cells = symscm.sample(model("=> X; 3; X => ; X; X = 1e9"), 3000, method="paths", seed=0)
    assert_follows(cells["X"], dict(enumerate(stats.poisson.pmf(np.arange(30), 3))))


def test_what_is_left_after_a_loss_is_not_watched_for_it(model):
    """Y soon dies out. To watch X for a million relaxation times would take 10^10 events."""
    network = model("=> X; 2000; X => ; X + X*Y; Y => 2 Y; 2*Y; Y => ; Y + Y^2/2; X = 0; Y = 2")
    cells = symscm.sample(network, 200, method="paths", seed=0)
    assert (cells["Y"] == 0).all() and cells["X"].mean() == pytest.approx(2000, abs=12)


def test_bursts_whose_size_is_another_species():
    x, y = sympy.symbols("X Y")
    steps = [(None, y, 3), (y, None, y), (None, {x: y}, 1), (x, None, x)]
    network = symscm.Network("bursts", [symscm.Reaction(*step) for step in steps], {x: 0, y: 0})
    assert symscm.sample(network, 4000, seed=0)["X"].mean() == pytest.approx(3, abs=0.2)
