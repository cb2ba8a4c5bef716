import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symscm
from symscm import SymscmError, SymscmWarning
from symscm.queries.scoring import coverage, crps
from tests import calibration
from tests.oracles import assert_alike, assert_follows

METHODS = ["auto", "lna", "paths", "quantile", "gaussian"]
IGF_CELL = {"SOS": 44, "Ras": 50, "PI3K": 66, "AKT": 55, "Raf": 38, "Mek": 80, "Erk": 88}
FEW = "G0 => G; a*G0; G => G0; G; => Y; 3*G; Y => ; Y; a = 1; G0 = 2; G = 0; Y = 0"
TOGGLE = (
    "=> U; 200/(1 + (V/20)^2); => V; b/(1 + (U/20)^2); U => ; U; V => ; V; b = 200; U = 150; V = 0"
)


@pytest.mark.parametrize("method", METHODS)
def test_an_empty_do_returns_the_observation(igf, method):
    answer = symscm.counterfactual(igf, IGF_CELL, {}, 50, method, seed=0)
    assert answer.samples["Erk"].dims == ("case", "draw")
    assert all((answer.samples[name] == amount).all() for name, amount in IGF_CELL.items())


@pytest.mark.parametrize("method", METHODS)
def test_what_cannot_be_reached_keeps_its_value(igf, method):
    cells = pd.DataFrame(
        [IGF_CELL, IGF_CELL | {"Ras": np.nan, "Mek": np.nan}], index=["whole", "partial"]
    )
    answer = symscm.counterfactual(igf, cells, {"AKT": 20}, 200, method, seed=0)
    assert answer.samples["case"].to_numpy().tolist() == ["whole", "partial"]
    assert all((answer.effect[name] == 0).all() for name in ("SOS", "Ras", "PI3K"))
    assert (answer.samples["PI3K"] == 66).all() and (answer.samples["AKT"] == 20).all()
    assert answer.factual["Ras"].sel(case="partial").std() > 1
    assert answer.summary().loc[("whole", "Raf"), "effect"] == pytest.approx(14, abs=1.5)


@pytest.mark.parametrize("method", METHODS)
def test_measurement_noise_shrinks_towards_the_model(mapk, method):
    k3 = symscm.counterfactual(mapk, {"K3": 58}, {"K2": 30}, 4000, method, seed=0, noise=5).factual[
        "K3"
    ]
    assert (k3.mean(), k3.std()) == pytest.approx((54, 12.5**0.5), abs=0.5)


@pytest.mark.parametrize("method", METHODS)
def test_an_observed_input_is_the_cells_own_condition(mapk, method):
    answer = symscm.counterfactual(
        mapk, {"E1": [1, 3], "K3": [50, 75]}, {"E1": 1}, 2000, method, seed=0
    )
    assert answer.effect["K3"].mean("draw").to_numpy() == pytest.approx([0, -25], abs=0.7)


@pytest.mark.parametrize("method", METHODS)
def test_outputs_can_be_observed_and_asked_about(model, method):
    network = model("Y0 => Y; a*Y0; Y => Y0; Y; a = 1; Y0 = 400; Y = 0; share := Y/(Y + Y0)")
    answer = symscm.counterfactual(network, {"share": 0.525}, {"a": 3}, 1000, method, seed=0)
    assert answer.factual["Y"].mean() == pytest.approx(210, abs=0.3)
    assert answer.samples["share"].to_numpy() == pytest.approx(answer.samples["Y"].to_numpy() / 400)


@pytest.mark.parametrize("method", ["lna", "paths"])
def test_draws_are_whole_bounded_and_conserved(model, method):
    network = model(
        "2 A => B; k*A*(A - 1); B => 2 A; B; B + C => D; B*C; D => B + C; 2*D; k = 0.1; A = 15; "
        "B = 0; C = 4; D = 0"
    )
    cells = symscm.counterfactual(
        network, {"A": 5.3, "C": 1}, {"k": 2}, 3000, method, seed=0, noise={"A": 1}
    ).samples
    values = cells.to_dataarray().to_numpy()
    assert (values % 1 == 0).all() and (values >= 0).all()
    assert (cells["A"] + 2 * cells["B"] + 2 * cells["D"] == 15).all() and (
        cells["C"] + cells["D"] == 4
    ).all()


def test_scores():
    draws = stats.norm.ppf(np.linspace(0.0005, 0.9995, 1000))
    assert crps(draws, np.array(0.0)) == pytest.approx(
        2 * stats.norm.pdf(0) - np.pi**-0.5, abs=1e-3
    )
    assert coverage(np.tile(draws, (1000, 1)), 2 * draws) == pytest.approx(
        2 * stats.norm.cdf(1.645 / 2) - 1, abs=0.005
    )
    assert coverage(np.zeros((1, 9)), np.zeros(1)) == pytest.approx(0.9)


@pytest.mark.parametrize(("case", "gain"), [("mapk", 0.15), ("igf", 0.35)])
def test_the_default_is_calibrated_where_the_papers_scm_is_not(case, gain):
    scores = calibration.score_paper_case(case, ["auto", "quantile"], 4000)
    assert 0.87 <= scores["auto"]["coverage"] <= 0.93
    assert scores["quantile"]["coverage"] < 0.6
    assert scores["auto"]["crps"] < (1 - gain) * scores["quantile"]["crps"]


@pytest.mark.parametrize("seed", range(4))
def test_the_default_is_calibrated_on_random_networks(seed):
    assert 0.85 <= calibration.score_random_network(seed, 1000)["coverage"] <= 0.95


def test_a_wrong_rate_is_named_and_does_little_harm(mapk):
    wrong = mapk.with_parameters({"v_act_K2_K3": 0.5})
    answer = symscm.counterfactual(
        wrong, {"K3": 50, "K2": 71, "K": 88}, {"K3": 25}, 4000, seed=0, prior=symscm.Prior(totals=0)
    )
    assert answer.at_odds == ({"K2_off => K2": pytest.approx(0.2, rel=0.1)},)
    assert "K2_off => K2" in repr(answer)
    assert answer.effect["K"].mean() == pytest.approx(84.746 - 87.719, abs=0.3)


@pytest.mark.parametrize(("method", "used"), [("auto", "master"), ("paths", "paths")])
def test_few_molecules_are_conditioned_on_exactly(model, method, used):
    network = model(FEW)
    answer = symscm.counterfactual(network, {"G": 2, "Y": 4}, {"a": 0.2}, 1500, method, seed=0)
    assert answer.method == used
    pair = symscm.twins(network, [15], {"a": 0.2}, 100_000, seed=1)
    factual, other = (pair.isel(world=world) for world in (0, 1))
    assert_alike(
        answer.samples["Y"], other["Y"].to_numpy()[(factual["G"] == 2) & (factual["Y"] == 4)]
    )


def test_one_rare_cell_does_not_sink_a_batch(model):
    network, cells = model(FEW), {"G": [1, 1], "Y": [3, 24]}
    answer = symscm.counterfactual(network, cells, {"a": 0.2}, seed=0)
    assert not answer.at_odds[0] and answer.at_odds[1] and answer.samples["Y"].notnull().all()
    with pytest.raises(SymscmError, match="Too few simulated runs resemble cell 1"):
        symscm.counterfactual(network, cells, {"a": 0.2}, method="paths", runs=50_000)


def test_a_cell_that_no_method_supports_is_left_open(model):
    network = model("=> X; k; k = 1; X = 0; at (X > 1000): k = 0")
    with pytest.warns(SymscmWarning, match="NaN"):
        timed = symscm.counterfactual(network, {"X": [5, 60]}, {"k": 0.2}, time=5)
    assert timed.samples["X"].isnull().all("draw").to_numpy().tolist() == [False, True]


def test_paths_need_no_equilibrium(model):
    network = model("=> X; k; k = 10; X = 0")
    answer = symscm.counterfactual(network, {"X": 31}, {"k": 4}, 2000, seed=0, time=3)
    assert_follows(answer.samples["X"], stats.binom(31, 0.4))
    with pytest.raises(SymscmError, match="describes an equilibrium"):
        symscm.counterfactual(network, {"X": 31}, {"k": 4}, method="quantile", time=3)


def test_an_epidemic_ends_where_chance_takes_it(model):
    network = model("S + I => 2 I; b*S*I; I => R; I; b = 0.02; S = 99; I = 1; R = 0")
    for method in ("auto", "paths"):
        cells = symscm.sample(network, 4000, method=method, seed=0)
        assert (cells["I"] == 0).all()
        assert_follows(cells["R"] == 1, {True: 1 / 2.98, False: 1.98 / 2.98})
    with pytest.raises(symscm.NoEquilibriumError, match="path"):
        symscm.sample(network, 1, method="gaussian")


def test_several_stable_states_are_named_and_never_mixed(model):
    network = model(TOGGLE)
    with pytest.warns(SymscmWarning, match="several stable states"):
        assert symscm.equilibrium(network)["U"] == pytest.approx(198, abs=0.1)
    ask = functools.partial(  # at b = 150 and below, the second state would not be permanent
        symscm.counterfactual, network, {"U": [195, 2], "V": [2, 201]}, {"b": 180}, 500
    )
    answers = [ask(seed=0)]
    for method in ("lna", "gaussian"):
        with pytest.warns(SymscmWarning, match="several stable states"):
            answers.append(ask(method, seed=0))
    for answer in answers:
        assert answer.samples["V"].mean("draw").to_numpy() == pytest.approx([1.8, 178], abs=4)


def test_necessity_and_sufficiency_match_their_closed_form(model):
    network = model("Y0 => Y; a*Y0; Y => Y0; Y; a = 1; Y0 = 20; Y = 0")
    without, under = stats.binom.sf(12, 20, [0.5, 0.75])
    shares = symscm.causation(network, {"a": 3}, "Y", above=12, draws=40_000, seed=0)
    assert shares.tolist() == pytest.approx(
        [1 - without / under, (under - without) / (1 - without), under - without], abs=0.01
    )
    untreated, under = symscm.twins(network, [9], {"a": 3}, 100_000, seed=1)["Y"].to_numpy()
    treated = symscm.causation(
        network, {"a": 3}, "Y", above=10, observed={"Y": 14}, treated=True, method="paths", seed=0
    )
    assert treated["necessity"] == pytest.approx((untreated[under == 14] <= 10).mean(), abs=0.02)


def test_mediation_matches_the_nested_equilibria(igf):
    do, before = {"Ras": 13}, symscm.equilibrium(igf)
    total = symscm.equilibrium(igf, do)["Erk"] - before["Erk"]
    direct = symscm.equilibrium(igf, do | {"AKT": before["AKT"]})["Erk"] - before["Erk"]
    effects = symscm.mediation(igf, do, ["PI3K", "AKT"], "Erk", draws=40_000, seed=0)["effect"]
    assert effects.tolist() == pytest.approx([total, direct, total - direct], abs=0.04)
    through_raf = symscm.mediation(igf, do, "Raf", "Erk", IGF_CELL, seed=0)
    assert through_raf.loc["direct"].tolist() == pytest.approx([0, 0, 0], abs=1e-3)


def test_rank_weighs_side_effects(igf):
    candidates = {"SOS": {"SOS": 1}, "Mek": {"Mek": 35}, "none": {}}
    assert list(symscm.rank(igf, "Erk", candidates, IGF_CELL, seed=0).index) == [
        "SOS",
        "Mek",
        "none",
    ]
    assert symscm.rank(igf, "Erk", candidates, spare=["PI3K", "Ras"], seed=0).index[0] == "Mek"
    best = symscm.rank(igf, "Erk", seed=0, method="lna").index[:2]
    assert set(best) == {"v_act_Erk_Mek / 10", "total Mek / 10"}


def test_validate_finds_where_the_scm_is_off(igf):
    result = symscm.validate(igf, {"Ras": 13})
    assert "no parent fluctuates" in result.verdicts["SOS"]
    assert "off in" in result.verdicts["Ras"] and "parent SOS" in result.verdicts["Ras"]
    assert (
        result.coverage.loc[("Erk", "auto"), "coverage"]
        > 0.84
        > 0.6
        > result.coverage.loc[("Erk", "quantile"), "coverage"]
    )
    assert result.effects.loc["SOS", "coupled sd"] == 0 < result.effects.loc["SOS", "same seed sd"]
    assert "<table" in result._repr_html_()


def test_validate_passes_an_exact_law(model):
    result = symscm.validate(model("Y0 => Y; a*Y0; Y => Y0; Y; a = 1; Y0 = 20; Y = 0"))
    assert result.verdicts.tolist() == ["agrees with the process; no parent fluctuates"]


def test_a_reset_at_a_later_time_is_not_mistaken_for_no_change(model):
    network = model("=> X; piecewise(10, time < 9, 0); X = 0")
    answer = symscm.counterfactual(
        network, {"X": 30.5}, {"X": symscm.Initial(0)}, seed=0, time=3, start=2, noise=2
    )
    assert answer.samples["X"].mean() == pytest.approx(10.1, abs=0.5)


def test_the_scm_keeps_the_state_that_a_passing_pulse_leaves(model):
    network = model(TOGGLE + "; P => ; P/5; U => ; P*U/10; P = 100")
    with pytest.warns(SymscmWarning, match="several stable states"):
        cells = symscm.sample(network, 500, method="gaussian", seed=0)
    assert cells["V"].mean() == pytest.approx(198, abs=3)


def test_the_observed_stable_state_is_found_in_any_unit(model):
    tiny = TOGGLE.replace("200", "2e-4").replace("20)", "2e-5)").replace("150", "1.5e-4")
    with pytest.warns(SymscmWarning, match="several stable states"):
        answer = symscm.counterfactual(model(tiny), {"V": [2e-6, 2e-4]}, {}, 9, "gaussian", seed=0)
    assert len(answer.outcome.verdicts) == 2


def test_cells_with_different_gaps_and_inputs_keep_their_rows(mapk):
    cells = pd.DataFrame({"E1": [1, 3, 1, 3], "K3": [50, np.nan, 41, 70], "K2": [71, 80, 60, 75]})
    answer = symscm.counterfactual(mapk, cells, {"v_inh_K": 2}, 40_000, "gaussian", seed=0)
    assert answer.factual["K3"].mean("draw").to_numpy() == pytest.approx([50, 75, 41, 70], abs=0.5)
    assert (answer.factual["K3"].std("draw") > 0).to_numpy().tolist() == [0, 1, 0, 0]
    assert (answer.samples["K2"].to_numpy() == cells[["K2"]].to_numpy()).all()
    chance = cells["K2"].to_numpy() / (cells["K2"].to_numpy() + 20)
    assert answer.samples["K"].mean("draw").to_numpy() == pytest.approx(100 * chance, abs=0.1)


def test_each_cell_of_a_file_may_have_its_own_condition(mapk, tmp_path):
    path = tmp_path / "cells.csv"
    path.write_text("K3,do_v_inh_K3\n50,\n25,0.3\n50,0.1\n")
    answer = symscm.counterfactual(mapk, path, {"v_inh_K3": None}, 9, "gaussian")
    assert answer.samples["K3"].mean("draw").to_numpy() == pytest.approx([50, 50, 50])


def test_rank_does_not_offer_to_shrink_the_cell(model):
    network = model("compartment c = 2; species X in c = 1; => X; c*k; X => ; c*d*X; k = 50; d = 1")
    assert list(symscm.rank(network, "X", seed=0).index) == ["k / 10", "d / 10"]


@pytest.mark.parametrize("method", ["lna", "paths"])
def test_a_reading_between_two_counts_does_not_bias_the_effect(mapk, method):
    cells = {"K3": 50, "K2": 71, "K": [87.45, 87.55]}
    answer = symscm.counterfactual(mapk, cells, {"K3": 25}, 4000, method, seed=0)
    below, above = answer.effect["K"].mean("draw").to_numpy()
    assert below == pytest.approx(above, abs=0.15)
    assert (answer.factual["K"] + answer.factual["K_off"]).to_numpy() == pytest.approx(100)
    assert (answer.samples["K"] % 1 == 0).all()
