"""The equilibrium after the last event or switch in time."""

import pytest

import symscm
from symscm.queries.worlds import world_of

SWITCH = "A => B; on*A; B => A; off*B; A = 30; B = 0; on = 1; off = 1"
DECAY = "X => ; X; X = 0"


@pytest.mark.parametrize(
    ("text", "name", "expected", "time"),
    [
        (f"{SWITCH}; at (time > 5): on = 3", "B", 22.5, 5),
        (f"{SWITCH}; at (time >= 5): A = A + 10; at (time >= 7e6): A = A + 20", "B", 30, 7e6),
        (f"{SWITCH}; at 40 after (time >= 5): off = 2", "B", 10, 45),
        (f"{SWITCH}; at (B > 10): on = 4", "B", 24, 0.549306),
        (f"{SWITCH}; at (B > 20): on = 4", "B", 15, 0),
        (f"=> X; piecewise(k, time < 12, j); {DECAY}; k = 9; j = 4", "X", 4, 12),
        (f"=> X; 2 + 5*exp(-time); {DECAY}", "X", 2, None),
        ("=> X; 200*(time % 24 < 0.5)*(time < 240); X = 0", "X", 1000, 240),
        ("A => B; k*A; A = 9; B = 0; k = 1; at (B > 0.25): k = 0", "B", 0.25, None),
        # An event ends the growth, and another the doses, at times that no formula gives.
        ("X => 2 X; k*X; X = 1; k = 1; at (X > 100): k = 0", "X", 100, 4.60517),
        (
            "X => ; 0; X = 0; next = 1; at (time > next && next < 50): X = X + 2, next = next + 1",
            "X",
            98,
            49,
        ),
        ("=> X; (time < stop); X = 0; stop = 1e20; at (X > 3): stop = time + 2", "X", 5, 5),
    ],
)
def test_the_equilibrium_is_where_the_path_ends(model, text, name, expected, time):
    network = model(text)
    assert symscm.equilibrium(network)[name] == pytest.approx(expected, rel=1e-6)
    if time is not None:
        assert world_of(network).final.ending.time == pytest.approx(time, rel=1e-5)
    final = symscm.after_last_event(network)
    assert not final.events
    assert all(symscm.TIME not in formula.free_symbols for _, formula in final.formulas())
    assert symscm.equilibrium(final)[name] == pytest.approx(expected, rel=1e-6)


def test_do_acts_from_the_start_and_a_target_is_met_in_the_end(model):
    network = model(f"{SWITCH}; dose = 10; at (time >= 5): A = A + dose")
    assert symscm.equilibrium(network, {"dose": 50})["B"] == pytest.approx(40)
    assert symscm.equilibrium(network, {"B": symscm.Target(30, via="on")})["A"] == pytest.approx(10)


def test_the_final_network_keeps_its_symbols_and_has_whole_molecules(model):
    network = model(
        "A => B; piecewise(1, time < 2, on)*A; B => A; off*B; A = 30; B = 0; on = 3; off = 1; "
        "at (time >= 1): A = A + 10"
    )
    final = symscm.after_last_event(network)
    assert str(final.reactions[0].rate) == "A*on"
    amounts = [final.values[species] for species in final.changing]
    assert sum(amounts) == 40
    assert all(amount % 1 == 0 for amount in amounts)
    assert symscm.derive(final).blocks[0].mechanism.exact


def test_an_output_of_time_is_left_out_with_a_note(model):
    network = model(f"days := time/24; twice := 2*X; => X; 3; {DECAY}")
    with pytest.warns(symscm.SymscmWarning, match="days goes on following time"):
        assert symscm.equilibrium(network).to_dict() == pytest.approx({"X": 3, "twice": 6})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"Dose: => X; time % 24 < 1; {DECAY}", "reaction Dose goes on changing with time"),
        (f"Light: => X; 2 + sin(time); {DECAY}", "reaction Light goes on changing with time"),
        ("=> X; 1; X = 0; Reset: at (X > 4): X = 0", r"events \(Reset\) had not come to an end"),
        (f"{DECAY}; next = 1; Again: at (time > next): next = next + 1", r"\(Again\) had not come"),
        ("=> X; k; X = 0; k = 1; at (X > 4): k = 2", "X grows without bound"),
    ],
)
def test_what_never_ends_is_refused(model, text, cause):
    with pytest.raises(symscm.NoEquilibriumError, match=cause):
        symscm.equilibrium(model(text))
