"""Schedules, knock-downs and factors in the simulators, against closed forms."""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import solve_ivp

import symscm
from symscm import Initial, Reservoir, Scale, Schedule, SymscmError, Target
from symscm.queries.modules import equations_of
from symscm.runtime.interventions import resolve, restarted
from symscm.runtime.simulator import Simulator
from symscm.runtime.simulator.runner import OdeRunner, Runner
from symscm.runtime.variation import log_sd
from tests.oracles import assert_follows

BIRTHS = "=> X; k; k = 10; X = 0"
DECAY = "X => ; k*X; k = 1; X = 0"
CYCLE = "K => Kp; a*K; Kp => K; Kp; a = 1; K = 101; Kp = 0"
# A kinase E and a phosphatase F on a substrate S, and a dimer of the kinase.
ENZYMES = """
    E + S => ES; 0.01*E*S; ES => E + P; ES; F + P => FP; 0.01*F*P; FP => F + S; FP
    2 E => E2; 0.01*E*(E - 1); E2 => 2 E; E2
    E = 60; S = 200; F = 40; P = 0; ES = 0; FP = 0; E2 = 0
"""
PULSES = Schedule(
    {1: 0, 2: Scale(3), 4: None}
)  # with k = 10, X is 10, 10, 40, 70, 80 at times 1 to 5


def ode(network, times, do, name="X", **options):
    return symscm.simulate(network, times, do=do, method="ode", **options)[name].to_numpy()[0]


def test_a_schedule_in_every_call(model):
    network, times, means = model(BIRTHS), [1, 2, 3, 4, 5], [10, 10, 40, 70, 80]
    do = {"k": PULSES}
    assert ode(network, times, do) == pytest.approx(means)
    paths = symscm.simulate(network, times, 4000, 0, do)["X"].to_numpy()
    assert_follows(paths[:, -1], stats.poisson(80))
    assert (paths[:, 0] == paths[:, 1]).all()
    summary = symscm.simulate(network, times, 4000, 0, do, summary=True)["X"].to_numpy()
    assert summary == pytest.approx(np.array([paths.mean(0), paths.std(0, ddof=1)]))
    firings = symscm.events(network, 5, 0, do, run=7)
    assert np.searchsorted(firings["time"], times).tolist() == paths[7].tolist()
    factual, other = symscm.twins(network, times, do, 4000, 0)["X"].to_numpy()
    assert_follows(factual[:, -1], stats.poisson(50))
    assert_follows(np.diff(other - factual)[:, 2], stats.poisson(20))
    assert not np.diff(other - factual)[:, 3].any()


def test_a_replay_follows_a_schedule(model):
    network = model(BIRTHS)
    path = symscm.events(network, 5, seed=1)
    other = symscm.twins(network, [5], {"k": PULSES}, 2000, 0, path=path)["X"][1]
    kept = (~path["time"].between(1, 2)).sum()
    assert_follows(other - kept, stats.poisson(40))


def test_do_acts_on_a_schedule_in_given(model):
    given, options = {"k": Schedule({0: 2, 2: 6})}, {"start": 1, "method": "ode"}
    for action, end in [(Scale(0.5), 6), (None, 22), (Schedule({2: 1, 2.5: Scale(1)}), 7.5)]:
        pair = symscm.twins(model(BIRTHS), [3], {"k": action}, given=given, **options)
        assert pair["X"].to_numpy().ravel() == pytest.approx([10, end])


def test_repeated_doses_holds_and_arrays(model):
    doses = {"X": Schedule({0: Initial(8), 1: Initial(8)}), "k": Schedule({1.5: 1})}
    assert ode(model(DECAY), [0.5, 1, 2], doses) == pytest.approx(8 * np.exp([-0.5, 0, -1]))
    assert ode(model(DECAY), [1, 3], {"X": Schedule({0: 8, 2: None})}) == pytest.approx(
        [8, 8 / math.e]
    )
    by_run = symscm.simulate(
        model(BIRTHS), [2], 3, do={"k": Schedule({1: [0, 1, 2]})}, method="ode"
    )
    assert by_run["X"].to_numpy().ravel() == pytest.approx([10, 11, 12])


def test_a_target_is_solved_once(model):
    network = model("=> X; k*u; X => ; X; k = 1; u = 1; X = 0")
    do = {"X": Target(5, via="k"), "u": Schedule({30: 2})}
    assert ode(network, [29, 60], do) == pytest.approx([5, 10])


def test_a_schedule_takes_units(model):
    network = model("compartment c = 4; species $D in c = 0; => X; D*c; X = 0")
    assert ode(network, [3], {"[D]": Schedule({0: 2, 1: "1 molecules", 2: None})}) == pytest.approx(
        9
    )


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda n: Schedule({}), "a value for each time"),
        (lambda n: Schedule({-1: 2}), "0 or more"),
        (lambda n: Schedule({0: Target(1, "k")}), "Give a number, Scale"),
        (lambda n: symscm.simulate(n, [1], do={"k": {0: 1}}), "use Schedule"),
        (lambda n: symscm.simulate(n, [1], do={"kk": Schedule({5: None})}), "Did you mean k"),
        (lambda n: symscm.simulate(n, [1], do={"k": Schedule({5: -1})}), "negative"),
        (lambda n: symscm.simulate(n, [9], do={"k": PULSES}, start=3), "same clock"),
        (lambda n: symscm.equilibrium(n, {"k": PULSES}), "k follows a Schedule.*read="),
        (lambda n: symscm.sample(n, 1, {"k": PULSES}), "k follows a Schedule.*read="),
    ],
)
def test_bad_schedules(model, ask, message):
    with pytest.raises(SymscmError, match=message):
        ask(model(DECAY))


@pytest.mark.parametrize("kind", [Runner, OdeRunner])
def test_runs_begin_in_a_given_state(model, kind):
    runner = kind(equations_of(model(CYCLE)), [0, 1], 2, 0, ["K", "Kp"])
    state = {"K": [20, 40], "Kp": [10, 60]}
    paths = runner.paths({"K": Initial(7)}, {"K": Scale(0.5)}, 0, True, state)
    assert paths[:, 0].tolist() == [[[20, 10], [10, 5]], [[40, 60], [20, 30]]]
    late = runner.paths(None, {"a": 9}, 5, True, state)
    assert (late[:, :, 0] == late[:, :, 1]).all()


@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("method", ["ssa", "ode"])
@pytest.mark.parametrize("factor", [0, 0.31, 2.5])
def test_a_knock_down_changes_one_total_and_no_other(model, method, start, factor):
    do = {"E": Schedule({start: Scale(factor), 5: None})}
    x = symscm.simulate(model(ENZYMES), [start, 4, 6], 50, 0, do, method)
    kinase = round(60 * factor) if method == "ssa" else 60 * factor
    assert np.allclose(x["E"] + x["ES"] + 2 * x["E2"], [kinase, kinase, 60])
    assert np.allclose(x["S"] + x["ES"] + x["P"] + x["FP"], 200)
    assert np.allclose(x["F"] + x["FP"], 40)
    assert x.to_array().min() > -1e-6


def test_a_knock_down_releases_what_a_complex_had_bound(model):
    pair = symscm.twins(model(ENZYMES), [3], {"F": Scale(0.25)}, start=3, method="ode")
    before, after = (pair.isel(world=at).to_array().squeeze().to_series() for at in (0, 1))
    assert after[["F", "FP"]].tolist() == pytest.approx((before[["F", "FP"]] / 4).tolist())
    assert after["P"] == pytest.approx(before["P"] + 0.75 * before["FP"])
    assert after["S"] == before["S"]


def test_a_knock_down_is_of_the_cells_own_total(model):
    for start in (0, 5):
        pair = symscm.twins(
            model(CYCLE), [30], {"K": Scale(0.5)}, 3000, 0, given={"K": Initial(40)}, start=start
        )
        assert_follows(pair["Kp"][1], stats.binom(20, 0.5))
    equations, do = equations_of(model(CYCLE)), {"K": Scale(30 / 101)}
    begun = restarted(equations, resolve(equations, do), do, {}, {"K": 34.0, "Kp": 67.0})
    assert (begun.values["K"], begun.values["Kp"]) == (10, 20)


@pytest.mark.parametrize(
    ("do", "message"),
    [
        ({"S": Scale(0.5), "P": Scale(0.5)}, "one total"),
        ({"S": Scale(0.5), "P": Reservoir(3)}, "supplied from outside"),
        ({"ES": Scale(0.5)}, "Scale [ES] or [ES] instead"),
        ({"S": Scale(-1)}, "negative"),
    ],
)
def test_bad_knock_downs(model, do, message):
    with pytest.raises(SymscmError, match=message):
        symscm.simulate(model(ENZYMES), [1], do=do)


def test_each_run_has_its_own_factors(model):
    network = model("=> X; k; k = 10*f; f = 1; X = 0")
    simulator = Simulator(replace(equations_of(network), variation={"f": 0.3}))
    options = {"do": {"k": PULSES}, "species": ["f", "X"]}
    factor, amount = simulator.simulate([5], 3000, 4, method="ode", **options)[:, 0].T
    sd = log_sd(0.3)
    assert stats.kstest(np.log(factor), stats.norm(-(sd**2) / 2, sd).cdf).pvalue > 1e-3
    assert amount == pytest.approx(80 * factor)
    factual, other = simulator.twins([5], 2000, 4, threads=2, **options)
    assert (factual[:, 0, 0] == factor[:2000]).all()
    assert (other[:, 0, 0] == factor[:2000]).all()
    scores = (other[:, 0, 1] - amount[:2000]) / np.sqrt(amount[:2000])
    assert (scores.mean(), scores.std()) == pytest.approx((0, 1), abs=0.08)
    exact = simulator.simulate([5], 2000, 4, **options)
    assert len(simulator.events(5, 4, options["do"], run=1500).times) == exact[1500, 0, 1]
    halved = simulator.simulate([0], 9, 4, {"f": Scale(0.5)}, species=["f"])
    assert halved.ravel() == pytest.approx(factor[:9] / 2)


def test_a_late_change_that_would_do_nothing_is_refused(model):
    network = model(CYCLE).with_variation({"K": 0.2, "a": 0.2})
    with pytest.raises(SymscmError, match="factor_K only sets the initial amount of K"):
        symscm.simulate(network, [2], do={"factor_K": 2}, start=1)
    paths = symscm.simulate(
        network, [0, 2], 5, 0, {"factor_a": 2}, start=1, species=["a", "factor_a"]
    )
    assert (paths["a"] == paths["factor_a"]).all()
    assert (paths["a"] == 2).to_numpy().tolist() == [[False, True]] * 5


def test_stages_match_a_solver_that_is_stopped_by_hand(model):
    network = model(
        "E + S => C; a*E*S; C => E + P; C; P => S; P; a = 0.1; E = 9; S = 30; C = 0; P = 0"
    )

    def follow(state, a, duration):
        def drift(_, x):
            binding = a * x[0] * x[1]
            return [x[2] - binding, x[3] - binding, binding - x[2], x[2] - x[3]]

        return solve_ivp(drift, (0, duration), state, rtol=1e-10, atol=1e-12).y[:, -1]

    e, s, c, p = follow(follow([9, 30, 0, 0], 0.1, 1), 0.03, 1)
    expected = follow(follow([e / 3, s + 2 * c / 3, c / 3, p], 0.03, 0.5), 0.1, 0.5)
    do = {"a": Schedule({1: Scale(0.3), 2.5: None}), "E": Schedule({2: Scale(1 / 3)})}
    end = symscm.simulate(network, [3], do=do, method="ode")
    assert [end[name].item() for name in "ESCP"] == pytest.approx(expected, rel=1e-5)


def test_an_executor_gives_the_same_cells(model):
    cells = model(BIRTHS).with_variation({"k": 0.3})
    with ThreadPoolExecutor(2) as executor:
        here, there = (
            symscm.simulate(cells, [5], 200, 0, {"k": PULSES}, executor=x) for x in (None, executor)
        )
    assert here.equals(there)
