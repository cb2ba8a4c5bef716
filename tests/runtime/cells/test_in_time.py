"""Counterfactuals in time, against closed forms and exact twins."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symscm
from symscm import Initial, Scale, Schedule, SymscmError, SymscmWarning

BIRTH_DEATH = "=> X; k; X => ; X; X = 0; k = {}"
POOLS = """
    A_off => A; on*A_off; A => A_off; A; B_off => B; A*B_off/300; B => B_off; B
    A_off = 600; A = 0; B_off = 900; B = 0; on = 1
"""


def distance(draws, law):
    """Kolmogorov's, from a sample or a SciPy distribution of counts."""
    draws = np.sort(np.ravel(draws))
    if not hasattr(law, "cdf"):
        return stats.ks_2samp(draws, np.ravel(law)).statistic
    points = np.unique(draws)
    return abs(draws.searchsorted(points, "right") / len(draws) - law.cdf(points)).max()


def convolved(first, second, most):
    chances = np.convolve(first.pmf(np.arange(most)), second.pmf(np.arange(most)))
    return stats.rv_discrete(values=(np.arange(len(chances)), chances / chances.sum()))


@pytest.mark.parametrize(("size", "method"), [(8, "master+paths"), (2000, "master+lna")])
def test_survivors_and_newcomers_after_a_reading(model, size, method):
    seen, survival = round(0.9 * size), np.exp(-1)
    network = model(BIRTH_DEATH.format(size))
    options = {"time": 2, "start": 2, "read": [2, 3], "seed": 0}
    answer = symscm.counterfactual(network, {"X": seen}, {"k": size / 4}, 8000, **options)
    assert answer.method == method
    assert (answer.samples["X"].sel(time=2) == seen).all()
    born = size * (1 - survival)
    law = convolved(stats.binom(seen, survival), stats.poisson(born / 4), 2 * size + 30)
    assert distance(answer.samples["X"].sel(time=3), law) < 0.025
    assert distance(-answer.effect["X"].sel(time=3), stats.poisson(0.75 * born)) < 0.025


@pytest.mark.parametrize("cells", [1, 12])  # the second has too many draws to go on one by one
def test_readings_on_both_sides_pin_the_time_between(model, cells):
    network = model("=> X; k; X = 0; k = 1000")
    observed = {"X": np.tile([980, 3050], (cells, 1))}
    answer = symscm.counterfactual(
        network, observed, {"k": 400}, 4000, "lna", 0, time=[1, 3], read=[2, 3, 4]
    )
    assert distance(answer.factual["X"].sel(time=2) - 980, stats.binom(2070, 0.5)) < 0.03
    assert distance(answer.samples["X"].sel(time=3), stats.binom(3050, 0.4)) < 0.03
    assert distance(answer.factual["X"].sel(time=4) - 3050, stats.poisson(1000)) < 0.03


@pytest.mark.parametrize(
    "do",
    [
        {"on": Schedule({1: Scale(0.2), 2: None})},
        {"A": Schedule({1: 50})},
        {"A_off": Schedule({1: Scale(0.5)})},
        {"A": Schedule({1.5: Initial(700)})},
    ],
    ids=["pulse", "hold", "knock-down", "dose"],
)
def test_linear_noise_follows_exact_twins_through_a_schedule(model, do):
    network, read = model(POOLS), [1.6, 3]
    answer = symscm.counterfactual(network, {}, do, 4000, "lna", 0, read=read)
    pair = symscm.twins(network, read, do, 4000, seed=1)
    for time in read:
        for name in ("A", "B"):
            factual, other = pair[name].sel(time=time).to_numpy()
            assert distance(answer.samples[name].sel(time=time), other) < 0.05
            assert distance(answer.effect[name].sel(time=time), other - factual) < 0.06
    assert (answer.samples["B"] + answer.samples["B_off"] == 900).all()


def test_a_cell_seen_at_rest_goes_on_from_there(model):
    network = model(BIRTH_DEATH.format(2000))
    answer = symscm.counterfactual(network, {"X": 2060}, {"k": 0}, 8000, seed=0, read=[0, 1])
    assert (answer.samples["X"].sel(time=0) == 2060).all()
    assert distance(answer.samples["X"].sel(time=1), stats.binom(2060, np.exp(-1))) < 0.025


def test_an_event_that_has_fired_does_not_fire_again_after_the_reading(model):
    network = model("X => ; g*X; X = 0; g = 1; at (time >= 1): X = X + 5000")
    for method in ("lna", "paths"):
        options = {"time": 2, "start": 2, "read": [3], "runs": 20_000}
        answer = symscm.counterfactual(network, {"X": 1850}, {"g": 2}, 3000, method, 0, **options)
        assert distance(answer.samples["X"], stats.binom(1850, np.exp(-2))) < 0.04


def test_a_small_effect_keeps_its_sign(model):
    network = model("=> X; k; X => ; X; => Y; X; Y => ; Y; X = 0; Y = 0; k = 1e5")
    answer = symscm.counterfactual(network, {}, {"k": 1e5 + 2}, 4000, "lna", 0, read=[4])
    assert (answer.effect["Y"] >= 0).all()
    assert distance(answer.effect["X"], stats.poisson(2 * (1 - np.exp(-4)))) < 0.03


@pytest.mark.parametrize(
    ("text", "time", "share"),
    [
        ("S => X; 2*S*X/2000; X => S; X; S = 1999; X = 1", 16, 0.5),  # half the epidemics die out
        (
            "=> X; 2000/(1 + (V/500)^2); X => ; X; => V; 2000/(1 + (X/500)^2); V => ; V; X = 3; V = 0",
            20,
            0.48,
        ),
    ],
    ids=["extinction", "border"],
)
def test_chance_that_decides_a_fate_is_left_to_exact_runs(model, text, time, share):
    answer = symscm.counterfactual(model(text), {}, {}, 400, seed=0, read=[time])
    assert answer.method == "paths"
    assert (answer.factual["X"] < 500).mean() == pytest.approx(share, abs=0.08)


def test_only_the_cell_that_may_die_out_is_left_to_exact_runs(model):
    network = model("S => X; 2*S*X/3000; X => S; X; S = 2999; X = 1")
    options = {"time": 6, "read": [20], "draws": 200, "seed": 0}
    answer = symscm.counterfactual(network, {"X": [900, 1]}, {}, **options)
    assert answer.methods[0].endswith("lna")
    assert answer.methods[1].endswith("paths")
    assert (answer.factual["X"] == 0).mean("draw").to_numpy().ravel() == pytest.approx(
        [0, 0.5], abs=0.11
    )


def test_what_no_method_gets_right_does_not_take_the_rest_with_it(model):
    network = model(
        """=> X; 1e9; X => ; X; Goff => G; 1e-10*X*Goff; G => Goff; 0.3*G; => M; 50*G; M => ; M
        X = 0; Goff = 1; G = 0; M = 0"""
    )
    with pytest.warns(SymscmWarning, match="M.* are NaN"):
        answer = symscm.counterfactual(network, {}, {}, 2000, seed=0, read=[5])
    assert answer.factual["M"].isnull().all()
    mean = 1e9 * (1 - np.exp(-5))
    assert distance(answer.factual["X"], stats.norm(mean, mean**0.5)) < 0.04
    with pytest.raises(SymscmError, match="far from Gaussian"):
        symscm.counterfactual(network, {}, {}, read=[5], species=["M"])


def test_a_cell_that_no_exact_run_resembles_goes_on_to_another_method(model):
    network = model(BIRTH_DEATH.format(20)).with_variation({"k": 0.3})
    observed = {"X": [[12, 17], [52, 71]]}
    answer = symscm.counterfactual(network, observed, {}, 200, seed=0, time=[1, 2], read=[2])
    assert answer.methods == ("paths", "lna")
    assert answer.samples["X"].mean("draw").to_numpy().ravel().tolist() == [17, 71]


def test_a_table_with_time_and_cell_is_the_same_question(model, tmp_path):
    network = model(BIRTH_DEATH.format(2000))
    rows = pd.DataFrame({"cell": ["b", "a", "b"], "time": [2, 1, 1], "X": [1750, 1240, 1290]})
    rows.to_csv(tmp_path / "cells.csv", index=False)
    options = {"seed": 0, "read": [1, 3], "draws": 50}
    arrays = {"X": [[1290, 1750], [1240, np.nan]]}
    expected = symscm.counterfactual(network, arrays, {"k": 900}, time=[1, 2], **options)
    for source in (rows, tmp_path / "cells.csv"):
        answer = symscm.counterfactual(network, source, {"k": 900}, **options)
        assert answer.samples["case"].to_numpy().tolist() == ["b", "a"]
        assert (answer.samples["X"].to_numpy() == expected.samples["X"].to_numpy()).all()
    assert sorted(answer.readings["amount"]) == [1240, 1290, 1750]
    assert answer.summary().index.names == ["case", "species", "time"]


@pytest.mark.parametrize(
    ("observed", "options", "message"),
    [
        ({"X": 900}, {"time": [1, 2]}, "needs a reading for each"),
        ({}, {"time": [1, 2]}, "Did you mean read="),
        ({"X": 900}, {"time": 1, "read": [3, 2]}, "increasing order"),
        ({"X": 900}, {"time": 1, "read": [float("nan")]}, "increasing order"),
        ({"X": 900}, {"time": 1, "start": 2}, "Give later times with read="),
        ({"X": 1e6}, {"time": 1, "method": "lna"}, "far from any that the model gives"),
        ({"X": 1400}, {"read": [1], "method": "lna"}, "far from any that the model gives"),
        ({"X": 900}, {"time": 1, "prior": symscm.Prior()}, "weighs no explanations"),
        ({"X": [900, 1200], "time": [1, 2]}, {}, "Add a column cell"),
        ({"X": [9, 12], "time": [1, 1], "cell": [0, 0]}, {}, "two rows for time 1"),
        ({"X": [1290, 1750]}, {"time": [1, 2], "method": "master"}, "one time only"),
    ],
)
def test_bad_questions_get_their_remedy(model, observed, options, message):
    with pytest.raises(SymscmError, match=message):
        symscm.counterfactual(model(BIRTH_DEATH.format(2000)), observed, {"k": 900}, **options)
