"""Few molecules, switches, extinction and surprising cells, all under default settings.

The right values come from closed forms, or from the master equation as tests/oracles.py solves it.
"""

import numpy as np
import pytest
from scipy import stats

import symscm
from symscm import Prior, Scale, SymscmError, SymscmWarning
from tests.corpora import CORPORA
from tests.oracles import assert_follows, master_equation, needs_corpora

pytestmark = pytest.mark.filterwarnings("error::symscm.SymscmWarning")

SLOW_GENE = (
    "Goff => G; on*Goff; G => Goff; off*G; => M; k*G; M => ; M; Goff = 1; G = 0; M = 0; "
    "on = 0.1; off = 0.3; k = 20"
)
BIRTH_DEATH = "=> X; k; X => ; X; X = 0; k = 100"
EPIDEMIC = "S => I; b*S*I/1000; I => S; I; S = 999; I = 1; b = 2"
SELF_ACTIVATING = "Goff => G; (0.001 + P)*Goff; G => Goff; G; => P; r*G; P => ; P; "
SCHLOEGL = "=> X; 0.15*X*(X-1); X => ; 0.0015*X*(X-1)*(X-2); => X; k; X => ; 3.5*X; X = 0; k = 20"
POISSON = stats.poisson(100).pmf(np.arange(300))


def draws_of(answer, name):
    return answer.samples[name].to_numpy().ravel()


def marginal(network, name, cap):
    names, states, chances = master_equation(network, cap)
    return dict(enumerate(np.bincount(states[:, names.index(name)], chances.clip(1e-300))))


def test_an_epidemic_dies_out_half_the_time(model):
    infected = symscm.sample(model(EPIDEMIC), 8000, seed=0)["I"]
    assert (infected == 0).mean() == pytest.approx(0.5, abs=0.02)
    assert infected[infected > 0].mean() == pytest.approx(499, abs=2)


def test_a_lower_rate_causes_some_extinctions(model):
    chances = symscm.causation(model(EPIDEMIC), {"b": 1.5}, "I", below=1, seed=0)
    assert chances["both"] == pytest.approx(1 / 1.5 - 1 / 2, abs=0.015)


@pytest.mark.parametrize(
    ("law", "rate"),
    [
        ("piecewise(100, X > 110, 0)", lambda x: 100 * (x > 110)),
        ("10 + 10*max(X - 105, 0)", lambda x: 10 + 10 * (x - 105).clip(0)),
    ],
)
def test_a_threshold_within_the_fluctuations(model, law, rate):
    cells = symscm.sample(model(f"{BIRTH_DEATH}; => Y; {law}; Y => ; 0.1*Y; Y = 0"), 4000, seed=0)
    assert cells["Y"].mean() == pytest.approx(10 * POISSON @ rate(np.arange(300)), rel=0.025)


def test_an_observed_threshold(model):
    network = model(f"{BIRTH_DEATH}; hi := piecewise(1, X > 110, 0)")
    answer = symscm.counterfactual(network, {"hi": 1}, {}, 4000, seed=0)
    assert_follows(draws_of(answer, "X"), dict(enumerate(POISSON[111:] / POISSON[111:].sum(), 111)))


@pytest.mark.parametrize(
    "start", ["r = 20; Goff = 1; G = 0; P = 0", "r = 8; Goff = 0; G = 1; P = 20"]
)
def test_a_gene_that_switches_far_more_slowly_than_it_relaxes(model, start):
    network = model(SELF_ACTIVATING + start)
    assert_follows(symscm.sample(network, 8000, seed=0)["P"], marginal(network, "P", 70))


@pytest.mark.parametrize("method", ["auto", "paths"])
def test_two_stable_states_mix(model, method):
    network = model(SCHLOEGL)
    assert_follows(
        symscm.sample(network, 2000, method=method, seed=0)["X"], marginal(network, "X", 200)
    )


def test_a_start_on_the_border_goes_either_way(model):
    toggle = "=> U; 5000/(1 + (V/1000)^2); U => ; U; => V; 5000/(1 + (U/1000)^2); V => ; V"
    cells = symscm.sample(model(toggle + "; U = 1; V = 0"), 400, seed=0)
    assert (cells["U"] > cells["V"]).mean() == pytest.approx(0.5, abs=0.09)
    assert (abs(cells["U"] - cells["V"]) > 4000).all()


@pytest.mark.parametrize(("start", "mean"), [(None, 1051), (0, 101.7)])
def test_a_cell_keeps_the_state_that_it_was_seen_in(model, start, mean):
    network = model("=> X; s + 1000*X^4/(X^4 + 500^4); X => ; X; X = 0; s = 250")
    answer = symscm.counterfactual(network, {"X": 1223}, {"s": 100}, seed=0, start=start)
    assert draws_of(answer, "X").mean() == pytest.approx(mean, rel=0.02)


def test_a_fast_part_does_not_degrade_a_slow_one(model):
    fast = "; A => B; 1e6*A; B => A; 1e6*B; A = 1000; B = 0"
    cells = symscm.sample(model(SLOW_GENE + fast), 8000, seed=0)
    assert_follows(cells["M"], marginal(model(SLOW_GENE, "alone"), "M", 70))
    assert cells["B"].var() == pytest.approx(250, rel=0.08)


def test_a_costly_child_does_not_degrade_its_parent(model):
    network = model(SLOW_GENE + "; => P; 1e8*M; P => ; P; P = 0")
    law = marginal(model(SLOW_GENE, "alone"), "M", 70)
    assert_follows(symscm.sample(network, 4000, seed=0, species=["M"])["M"], law)
    with pytest.warns(SymscmWarning, match="draws of P are NaN.*would take too long"):
        cells = symscm.sample(network, 4000, seed=0)
    assert_follows(cells["M"], law)
    with pytest.raises(SymscmError, match="would take too long"):
        symscm.sample(network, 4000, species=["P"])


def test_more_activation_never_lowers_a_rare_cell(model):
    ask = model(SLOW_GENE), {"M": 35}, {"on": 0.3}, 4000
    assert draws_of(symscm.counterfactual(*ask, seed=0), "M").min() >= 35
    trusting = symscm.counterfactual(*ask, seed=0, prior=Prior(rates=0, totals=0))
    assert trusting.summary().loc["M", ["mean", "low", "high"]].tolist() == pytest.approx(
        [35.1, 35, 36], abs=0.06
    )


def test_mediation_with_few_molecules(model):
    parts = symscm.mediation(model(SLOW_GENE), {"on": 0.3}, "G", "M", {"M": 20}, 8000, seed=0)
    effect, low, high = parts.loc["total"]
    assert (effect, low) == pytest.approx((0.38, 0), abs=0.05)
    assert high in (
        2,
        3,
    )  # an effect of 2 or less has a chance of 0.950, which is the quantile itself
    assert parts.loc["direct"].tolist() == [0, 0, 0]


def test_ten_genes_cost_ten_times_one(model):
    genes = (
        f"F{n} => G{n}; on{n}*F{n}; G{n} => F{n}; 0.3*G{n}; => M{n}; 20*G{n}; M{n} => ; M{n}; "
        f"F{n} = 1; G{n} = 0; M{n} = 0; on{n} = 0.1"
        for n in range(10)
    )
    cell = {f"M{n}": count for n, count in enumerate([20, 0, 0, 3, 17, 0, 1, 0, 22, 9])}
    effect = symscm.counterfactual(model("\n".join(genes)), cell, {"on0": 0.3}, 4000, seed=0).effect
    assert effect["M0"].min() == 0 and effect["M0"].mean() == pytest.approx(0.38, abs=0.07)
    assert (effect["M4"] == 0).all()


def test_a_queue_that_the_rate_equations_take_below_zero(model):
    answer = symscm.counterfactual(
        model("=> X; k; X => ; 10; k = 8; X = 0"), {"X": 0}, {"k": 9}, 20_000, seed=0
    )
    assert answer.summary().loc["X", ["mean", "low", "high"]].tolist() == pytest.approx(
        [3, 0, 15], abs=1, rel=0
    )
    assert draws_of(answer, "X").mean() == pytest.approx(3.0, abs=0.15)


@pytest.mark.parametrize("method", ["auto", "lna"])
def test_a_tiny_effect_keeps_its_sign(model, method):
    answer = symscm.counterfactual(model(BIRTH_DEATH), {"X": 100}, {"k": 101}, 4000, method, seed=0)
    assert draws_of(answer, "X").min() == 100
    assert (
        stats.ks_2samp(
            draws_of(answer, "X") - 100, stats.poisson(1).ppf(np.arange(0.5, 9999) / 1e4)
        ).statistic
        < 0.05
    )


@pytest.mark.parametrize("method", ["auto", "lna"])
def test_holding_a_species_at_its_mean_still_parts_the_worlds(model, method):
    network = model("=> X; 4000; X => ; 200*X; => Y; 5*X; Y => ; Y; X = 0; Y = 0")
    answer = symscm.counterfactual(network, {}, {"X": 20}, 4000, method, seed=0)
    assert answer.effect["Y"].std() == pytest.approx(3.6, abs=0.2)


def test_the_interval_holds_every_leading_explanation(mapk):
    wrong, cell = mapk.with_parameters({"v_act_K2_K3": 0.5}), {"K3": 50, "K2": 71, "K": 88}
    answer = symscm.counterfactual(wrong, cell, {"v_act_K2_K3": 0.1}, 4000, seed=0)
    low, high = answer.summary().loc["K2", ["low", "high"]]
    assert low <= 33 and high >= 71
    assert set(answer.explanations.index[:3]) == {"v_act_K2_K3", "v_inh_K2", "total of K2"}
    assert "total of K2" in repr(answer)


@needs_corpora
def test_a_cell_with_less_of_one_protein():
    network = symscm.load(CORPORA / "biomodels-dynamic" / "BIOMD0000000048.xml")
    answer = symscm.counterfactual(network, {"ShP": 84412}, {"v3_k3f": Scale(0.1)}, seed=0)
    assert "total of Shc" in answer.explanations.index[:5]
    low, high = answer.summary().loc["ShP", ["effect_low", "effect_high"]]
    assert low < -9759 < high
