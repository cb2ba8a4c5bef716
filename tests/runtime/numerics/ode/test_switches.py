"""Every switch in a rate is found, however long the quiet before it."""

import numpy as np
import pytest

import symscm


def path(network, times, name="X", **options):
    return symscm.simulate(network, times, method="ode", **options)[name].to_numpy()[0]


def test_sixty_daily_infusions_add_up(model):
    network = model(
        "hour := time - 24*floor(time/24); => Given; 200*(hour >= 9)*(hour < 9.5); Given = 0"
    )
    assert path(network, [120, 720, 1440], "Given") == pytest.approx([500, 3000, 6000], rel=1e-10)


@pytest.mark.parametrize(
    ("rate", "total"),
    [
        ("time % 24 < 1", 42),
        ("ceil(time/100)", 5500),
        ("piecewise(1e6, time > 700 && time < 700.000001, 0)", 1),
        ("(time - 500)^2 < 1e-6", 2e-3),
        ("sin(time) > 0.9999", 159 * 2 * np.arccos(0.9999)),
        ("max(0, 1 - abs(time - 800))", 1),
        ("sqrt(max(0, 1 - (time - 800)^2))", np.pi / 2),
        ("sqrt(time)", 1000**1.5 / 1.5),
        ("(time/1000)^9", 100),
        ("exp(-(time - 500)^2)", np.sqrt(np.pi)),
        ("tanh(50*(time - 600)) - tanh(50*(time - 601))", 2),
        ("1/(1 + (100*(time - 600))^8)", 0.02 * (np.pi / 8) / np.sin(np.pi / 8)),
        ("piecewise(sqrt(4 - time), time <= 4, 0)", 16 / 3),
        ("piecewise(5, time == 2, 0)", 0),
        ("floor(time/300) == 2", 300),
    ],
)
def test_a_pulse_is_never_stepped_over(model, rate, total):
    """From a large amount, the tails of a smooth pulse are lost in the tolerance."""
    network, starts = model(f"=> X; {rate}; X = 0"), np.array([0, total])
    paths = symscm.simulate(network, [1000], 2, do={"X": symscm.Initial(starts)}, method="ode")
    assert paths["X"][:, 0].to_numpy() == pytest.approx(starts + total, rel=1e-6, abs=1e-12)


def test_a_threshold_that_a_species_barely_crosses(model):
    """u = t (2 - t) is a polynomial, so the error estimate alone would allow any step."""
    network = model("u' = 2 - 2*time; u = 0; => X; u > 1 - 1e-8; X = 0")
    assert path(network, [50]) == pytest.approx(2e-4, rel=1e-4)


def test_a_branch_has_no_value_beyond_its_switch(model):
    network = model("X => ; piecewise(1 + sqrt(X - 1), X >= 1, 1); X = 2")
    reached = 2 - 2 * np.log(2)
    assert path(network, [reached + 0.5]) == pytest.approx(0.5, rel=1e-5)


def test_sides_that_stay_equal_do_not_stall_the_search(model):
    network = model("A => ; A; B => ; B; A = 5; B = 5; => X; 1 + (A > B); X = 0")
    assert path(network, [10]) == pytest.approx(10)


def test_a_kink_between_sides_that_differ_by_rounding_does_not_chatter(model):
    network = model("A => ; 0.3*A; B => ; 0.1*B + 0.2*B; A = 5; B = 5; => X; min(A, B); X = 0")
    assert path(network, [10]) == pytest.approx(5 * (1 - np.exp(-3)) / 0.3)


def test_an_answer_depends_neither_on_the_grid_nor_on_other_cells(model):
    network = model("=> X; k*(time % 3 < 1); X => ; X^2; X = 0; k = 2; at (X > 1): X = 0.2")
    alone = path(network, [7.7])
    assert alone == path(network, np.r_[np.linspace(0, 7.6, 50), 7.7, 500])[50]
    doses = np.r_[np.linspace(0.5, 4, 150), 2]
    swept = symscm.simulate(network, [7.7], 151, do={"k": doses}, method="ode", threads=2)["X"]
    assert alone == swept[-1].item()
    assert path(network, [7.7], do={"k": doses[40]}) == swept[40].item()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("=> X; 1; X => ; 2*(X > 0.5); X = 0", "time 0.5, where a rate or an event switches back"),
        ("=> X; X^2; X = 1", "past time 1: the network explodes"),
        ("R: => X; log(1 - time); X = 0", "time 1"),
        ("R: => X; 1/X; X = 0", r"rate of reaction R is inf at time 0 \(X = 0\)"),
    ],
)
def test_a_path_that_cannot_be_followed_is_refused(model, text, cause):
    with pytest.raises(symscm.SymscmError, match=cause):
        path(model(text), [2])


@pytest.mark.parametrize("tolerance", [0, 1, "tight", float("nan")])
def test_a_tolerance_out_of_range_is_refused(model, tolerance):
    with pytest.raises(symscm.SymscmError, match="tolerance is"):
        path(model("=> X; 1; X = 0"), [1], tolerance=tolerance)
