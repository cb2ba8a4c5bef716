"""Outcomes of a path, and the questions in time that take them, against closed forms."""

import math

import numpy as np
import pytest
from scipy import stats

import symscm
from symscm import Area, Crosses, FirstCrossing, Peak, Scale, Schedule, SymscmError
from symscm.runtime.variation import log_sd

# With so many molecules, X(t) = k t in each cell, and k is log-normal.
RAMP = "=> X; k*u; k = 1e8; u = 1; X = 0"
SD = log_sd(0.3)
FACTOR = stats.lognorm(SD, scale=math.exp(-(SD**2) / 2))
READ = [0, 1, 2, 3, 4]


@pytest.fixture
def ramp(model):
    return model(RAMP).with_variation({"k": 0.3})


def test_each_outcome_of_a_known_course():
    times = np.array([1.0, 2, 4, 5])
    courses = np.array([[0, 4, 8, 2], [7, 1, 1, 1], [0, 5, 5, 0], [np.nan] * 4])
    expected = {
        Peak("X"): [8, 7, 5],
        Area("X"): [19, 7, 15],
        Crosses("X", above=5): [1, 1, 0],
        FirstCrossing("X", above=5): [2.5, 1, math.inf],
        FirstCrossing("X", below=4): [1, 1.5, 1],
    }
    for outcome, values in expected.items():
        assert outcome.values(courses, times) == pytest.approx([*values, np.nan], nan_ok=True)


def test_the_outcomes_of_a_population(ramp):
    answer = symscm.counterfactual(ramp, {}, {"k": Scale(0.5)}, 4000, seed=0, read=READ)
    crossing, crosses = FirstCrossing("X", above=2e8), Crosses("X", above=2e8)
    found = answer.outcomes(crossing, crosses, Area("X"))
    table = found.summary()
    ends = table.loc[(str(crossing), "factual"), ["low", "median", "high"]].tolist()
    assert ends == pytest.approx(2 / FACTOR.ppf([0.95, 0.5, 0.05]), rel=0.03)
    assert table.loc[(str(crosses), "counterfactual"), "mean"] == pytest.approx(
        FACTOR.sf(1), abs=0.03
    )
    assert table.loc[(str(crossing), "counterfactual"), "median"] == math.inf
    assert np.allclose(found.samples["Area(X)"], found.factual["Area(X)"] / 2, rtol=1e-3)
    never = np.isinf(found.factual[str(crossing)])
    assert never.any() and not found.effect[str(crossing)].where(never, 0).any()


def test_causation_of_a_crossing(ramp):
    """The drug doubles the slope from time 2, so X(4) is 6 k with it and 4 k without."""
    question = {"start": 2, "read": READ, "draws": 8000, "seed": 0}
    without, under = FACTOR.sf([5 / 4, 5 / 6])
    expected = [1 - without / under, (under - without) / (1 - without), under - without]
    for target, side in [
        (Crosses("X", above=5e8), {}),
        (Peak("X"), {"above": 5e8}),
        (FirstCrossing("X", above=5e8), {"below": 4.5}),
    ]:
        shares = symscm.causation(ramp, {"u": 2}, target, **side, **question)
        assert shares.tolist() == pytest.approx(expected, abs=0.025)


def test_a_cell_that_was_seen_under_the_treatment(ramp):
    """It read 6e8 under twice the rate from time 2, so untreated it would have read 4e8."""
    question = {"observed": {"X": 6e8}, "noise": 1e6, "time": 4, "read": READ, "seed": 0}
    question |= {"treated": True, "given": {"k": Scale(1.2)}, "draws": 200}
    for do, start in [({"k": Scale(2)}, 2), ({"u": Schedule({1: 2, 3: None})}, 0)]:
        for threshold, necessity in [(3.9e8, 0), (4.1e8, 1)]:
            shares = symscm.causation(
                ramp, do, Crosses("X", above=threshold), start=start, **question
            )
            assert shares["necessity"] == necessity


def test_rank_counts_a_crossing_that_never_comes_as_the_last_time(model):
    candidates = {
        "half": {"k": Scale(0.5)},
        "pause": {"u": Schedule({0: 0, 0.5: 1})},
        "stop": {"u": 0},
    }
    target = FirstCrossing("X", above=1e8)
    table = symscm.rank(model(RAMP), target, candidates, goal="raise", read=READ, draws=50, seed=0)
    assert table["effect"].to_dict() == pytest.approx(
        {"stop": 3, "half": 1, "pause": 0.5}, abs=1e-3
    )
    assert list(table.index) == ["stop", "half", "pause"]


def test_the_interval_of_a_populations_ic50_is_that_of_its_cells(model):
    """A pulse leaves X = k/(1 + D/K) in each cell, so the cell's own IC50 is its own K."""
    network = model("species $D = 0; => X; 1e8*(time < 1)/(1 + D/K); K = 2; X = 0")
    doses = {"D": Schedule({0: [0.5, 1, 2, 4, 8], 1: 0})}
    cells = network.with_variation({"K": 0.3})
    row = (
        symscm.dose_response(cells, doses, Peak("X"), draws=4000, seed=0, read=READ).ic50().iloc[0]
    )
    assert [row["low"], row["high"]] == pytest.approx(2 * FACTOR.ppf([0.05, 0.95]), rel=0.03)
    # A cell that read a third of the usual amount under a dose of 3 has K = 1.5.
    seen = {"observed": {"X": 1e8 / 3}, "noise": 1e5, "time": 2, "start": 0, "given": {"D": 3}}
    curve = symscm.dose_response(cells, {"D": [4, 6, 10]}, "X", seed=0, **seen)
    assert curve.ic50()[["low", "dose", "high"]].to_numpy() == pytest.approx(7.5, rel=0.01)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda n: Crosses("X"), "one threshold"),
        (lambda n: symscm.rank(n, Peak("X"), time=3), "outcome of a path.*read="),
        (lambda n: symscm.rank(n, "X", read=READ), "read at 5 times.*Peak"),
        (lambda n: symscm.rank(n, Peak("Y"), read=READ), "no species or output named 'Y'"),
        (lambda n: symscm.causation(n, {"u": 2}, Crosses("X", 1), above=2, read=READ), "Leave out"),
        (lambda n: symscm.counterfactual(n, {}, {"u": 2}, 9, read=READ).outcomes("X"), "Peak"),
    ],
)
def test_bad_outcomes(ramp, ask, message):
    with pytest.raises(SymscmError, match=message):
        ask(ramp)


def test_validate_draws_the_factors(model):
    cells = model("=> X; k; X => ; X; k = 400; X = 0").with_variation({"k": 0.3})
    result = symscm.validate(cells, runs=400)
    sds = result.laws.loc["X", ["process sd", "scm sd"]].tolist()
    assert sds == pytest.approx([math.sqrt(400 + 120**2)] * 2, rel=0.15)
    assert result.coverage.loc[("X", "auto"), "coverage"] == pytest.approx(0.9, abs=0.05)
