"""SBML's events on the deterministic path."""

import numpy as np
import pytest

import symscm

CLOCK = "=> T; 1; T = 0; species X = 0"


@pytest.mark.parametrize(
    ("events", "expected"),
    [
        ("at (time == 2): X = 5", [0, 5, 5]),
        ("at (3*time == 4): X = 5", [0, 5, 5]),
        ("at (T^2 == 2): X = 5", [0, 5, 5]),
        ("at (time % 0.7 == 0), t0 = false: X = X + 1", [1, 3, 15]),
        ("at (!(time < 1)): X = 5", [0, 5, 5]),
        ("at (T >= 0), t0 = false: X = 5", [5, 5, 5]),
        ("at (T >= 0), t0 = true: X = 5", [0, 0, 0]),
        ("at 3 after (T > 1): X = T", [0, 0, 1]),
        ("at 3 after (T > 1), fromTrigger = false: X = T", [0, 0, 4]),
        ("at 3 after (T > 1 && T < 3): X = 5", [0, 0, 5]),
        ("at 3 after (T > 1 && T < 3), persistent = false: X = 5", [0, 0, 0]),
        ("at (T > 1), priority = 1: X = 1; at (T > 1), priority = 2: X = 2", [0, 1, 1]),
        ("at (T > 1), fromTrigger = false: X = X + 1; at (T > 1), fromTrigger = false: X = 3*X", [0, 3, 3]),
        # The first event to run cancels the second, or raises the priority of the third.
        ("at (T > 1), priority = 2: X = 1; "
         "at (T > 1 && X < 1), persistent = false, priority = 1: X = 7", [0, 1, 1]),
        ("at (T > 1), priority = 3: X = 1; at (T > 1), priority = 2: X = 2; "
         "at (T > 1), priority = 9*X: X = 3", [0, 2, 2]),
        # Fifty instances of one event wait at a time.
        ("at 5.02 after (sin(20*pi*time) > 0.5), fromTrigger = false: X = X + 1", [0, 0, 50]),
    ],
)  # fmt: skip
def test_events_have_their_meaning(model, events, expected):
    paths = symscm.simulate(model(f"{CLOCK}; {events}"), [0.5, 2, 10], method="ode")
    assert paths["X"][0].to_numpy() == pytest.approx(expected)


def test_equal_priorities_take_turns_by_lot(model):
    trigger = "at (time > next), persistent = false, priority = 1"
    network = model(
        f"species X = 0, Y = 0; next = 0.5; {trigger}: X = X + 1, next = next + 1; "
        f"{trigger}: Y = Y + 1, next = next + 1"
    )
    paths = symscm.simulate(network, [400], method="ode")
    assert paths["X"].item() + paths["Y"].item() == 400
    assert abs(paths["X"].item() - 200) < 40  # four standard deviations


def test_an_event_that_waits_carries_over_into_a_late_intervention(model):
    network = model("X => ; k*X; X = 0; k = 0; at 3 after (time > 1): X = 8")
    paths = symscm.simulate(network, [3, 5], do={"k": 1}, start=2, method="ode")
    assert paths["X"][0].to_numpy() == pytest.approx([0, 8 / np.e])


def test_a_hold_outranks_an_event(model):
    network = model("X => ; X; => Y; X; X = 1; Y = 0; at (time > 1): X = 8")
    assert symscm.simulate(network, [3], do={"X": 2}, method="ode")["Y"].item() == pytest.approx(6)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ("at (T > 1 && X < 1): X = 2; at (X > 1): X = 0", "time 1 events trigger each other"),
        ("Late: at (1 - T) after (T > 2): X = 1", "delay of event Late is -1"),
        ("at (T > 2): X = sqrt(1 - T)", "sets X to no number"),
    ],
)
def test_events_that_make_no_sense_are_refused(model, events, cause):
    with pytest.raises(symscm.SymscmError, match=cause):
        symscm.simulate(model(f"{CLOCK}; {events}"), [3], method="ode")
