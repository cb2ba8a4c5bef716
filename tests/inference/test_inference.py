"""Every data set here comes from the Gillespie simulator, not from the model that is fitted."""

import numpy as np
import pandas as pd
import pytest
import sympy

import symscm
from symscm import Measurement, Scale, SymscmError
from symscm.io.examples import switches
from tests.inference.experiments import (
    STRATEGIES,
    confounded,
    identification,
    process_cells,
    started_off,
    true_value,
    without_edge,
)

MAPK_RATIOS = ["v_act_K3_E1 / v_inh_K3", "v_act_K2_K3 / v_inh_K2", "v_act_K_K2 / v_inh_K"]


def assert_recovers(fitted, network, labels):
    summary = fitted.summary(level=0.9999)
    for label in labels:
        assert summary.loc[label, "low"] < true_value(network, label) < summary.loc[label, "high"]


def test_ratios_are_recovered_and_rates_are_not_claimed(mapk):
    fitted = symscm.fit(started_off(mapk, 0), process_cells(mapk, 1000, 0))
    summary = fitted.summary()
    assert list(summary.dropna().index) == MAPK_RATIOS
    assert summary.loc["v_inh_K", "status"] == "only in combination"
    assert_recovers(fitted, mapk, MAPK_RATIOS)
    assert symscm.equilibrium(fitted.network, {"K3": 25})["K"] == pytest.approx(84.746, abs=0.4)


def test_the_joint_likelihood_avoids_the_factorised_bias(igf):
    fitted = symscm.fit(started_off(igf, 1), process_cells(igf, 20_000, 0))
    summary = fitted.summary()["estimate"]
    assert summary["v_act_PI3K_Ras / v_inh_PI3K"] == pytest.approx(
        0.02, rel=0.15
    )  # factorised: 0.0129
    assert summary["v_inh_Raf_AKT / v_act_Raf_Ras"] == pytest.approx(1, rel=0.2)  # factorised: 0.53
    assert summary["(37*v_act_SOS_EGFR + 5*v_act_SOS_IGFR) / v_inh_SOS"] == pytest.approx(
        0.84, rel=0.01
    )
    assert "v_act_SOS_EGFR / v_inh_SOS" not in summary


def test_perturbations_reveal_what_observation_cannot(igf):
    parts = [
        process_cells(igf, 500, seed, do).assign(**{f"do_{k}": v for k, v in do.items()})
        for seed, do in enumerate([{}, {"EGFR": 0}, {"Ras": 13}])
    ]
    cells = pd.concat(parts).drop(columns="Mek")
    cells.iloc[::3, 0] = np.nan
    fitted = symscm.fit(started_off(igf, 2), cells)
    assert_recovers(
        fitted,
        igf,
        ["v_act_SOS_EGFR / v_inh_SOS", "v_act_SOS_IGFR / v_inh_SOS", "v_act_PI3K_Ras / v_inh_PI3K"],
    )


def test_each_measurement_has_its_own_scale_and_noise(mapk):
    random = np.random.default_rng(0)
    cells = pd.concat(
        [
            process_cells(mapk, 3000, seed, {"E1": dose}).assign(E1=dose)
            for seed, dose in enumerate([0.3, 1])
        ]
    )
    cells["glow"] = 30 * cells.pop("K2") * random.lognormal(0, 0.1, len(cells))
    cells["blot"] = 0.5 * cells["K"] + random.normal(0, 2, len(cells))
    fitted = symscm.fit(
        started_off(mapk, 0),
        cells,
        measurements={"glow": Measurement("K2", log=True), "blot": Measurement("K")},
    )
    found = fitted.summary()["estimate"]
    names = ["scale of glow", "noise of glow", "scale of blot", "noise of blot", *MAPK_RATIOS]
    assert found[names].tolist() == pytest.approx([30, 0.1, 0.5, 2, 1, 0.05, 0.1], rel=0.1)


def test_nuts_agrees_with_the_default(mapk):
    cells, free = process_cells(mapk, 1000, 0), ["v_act_K3_E1", "v_act_K_K2"]
    quick, sampled = (
        symscm.fit(mapk, cells, 0, free=free, method=method, draws=200).summary()
        for method in ("laplace", "nuts")
    )
    width = quick["high"] - quick["low"]
    for column in ("estimate", "low", "high"):
        assert ((quick[column] - sampled[column]).abs() < 0.2 * width).all()


def test_uncertainty_is_carried_into_counterfactuals(mapk, tmp_path):
    fitted, do = (
        symscm.fit(started_off(mapk, 0), process_cells(mapk, 40, 0), 0),
        {"v_act_K3_E1": Scale(1 / 3)},
    )
    answer = fitted.counterfactual({}, do, 20_000, seed=0)
    by_rate_set = answer.factual["K3"].to_numpy().reshape(25, -1).mean(-1)
    assert by_rate_set.std() == pytest.approx(5 / 40**0.5, rel=0.4)
    assert answer.effect["K3"].mean() == pytest.approx(-25, abs=1)
    with pytest.raises(SymscmError, match="Use Scale"):
        fitted.counterfactual({}, {"v_act_K3_E1": 0.03})
    saved = symscm.load(symscm.save(fitted.network, tmp_path / "fitted.xml"))
    assert symscm.equilibrium(saved).tolist() == pytest.approx(
        symscm.equilibrium(fitted.network).tolist()
    )


def test_data_that_contradict_conservation_are_refused(mapk):
    cells = process_cells(mapk, 200, 0)
    assert_recovers(symscm.fit(mapk, cells.assign(K_off=100 - cells["K"])), mapk, MAPK_RATIOS)
    with pytest.raises(SymscmError, match="Column K contradicts"):
        symscm.fit(mapk, cells.assign(K_off=120 - cells["K"]))


def test_memory_does_not_reject_the_true_network_but_a_missing_edge_does(igf):
    slow = {name: ({"P": 0.01}, {"": 0.5}) for name in "AB"}
    remembering = switches("remembering", {"S": 1}, {"P": ({"S": 0.5}, {"": 0.5}), **slow})
    result = symscm.check(remembering, process_cells(remembering, 20_000, 0))
    assert not result.rejected
    assert result.tests.loc["A independent of B given P", "observed"] > 5 / 20_000**0.5
    cells = process_cells(igf, 2000, 0)
    assert not symscm.check(igf, cells).rejected
    wrong = symscm.check(without_edge(igf, "AKT", "Raf"), cells)
    assert wrong.rejected and "Raf" in wrong.tests.index[0]
    assert (
        symscm.check(igf.with_parameters({"v_inh_Mek": 0.6}), cells[:500], free=[]).tests.index[0]
        == "law of Mek given Raf"
    )


def test_compare_ranks_candidates_and_names_a_telling_experiment(igf):
    table = symscm.compare(
        {"cut": without_edge(igf, "AKT", "Raf"), "true": igf}, process_cells(igf, 4000, 0)
    )
    assert table["verdict"].to_dict() == {"true": "best", "cut": "worse"}
    forward, backward = (
        switches(a + b, {"S": 1}, {a: ({"S": 0.1}, {"": 0.1}), b: ({a: 0.02}, {"": 1})})
        for a, b in ("AB", "BA")
    )
    table = symscm.compare([forward, backward], process_cells(forward, 500, 0))
    assert "cannot be told from the best; do(" in table["verdict"].iloc[1]


def test_single_edge_changes_find_the_missing_edge(mapk):
    cut = mapk.replace(
        reactions=[
            *mapk.reactions[:4],
            symscm.Reaction(
                *sympy.symbols("K_off K"), sympy.Symbol("K_off") * sympy.Symbol("v_act_K_K2")
            ),
            mapk.reactions[5],
        ]
    )
    table = symscm.score_edges(
        cut.with_parameters({"v_act_K_K2": 7}), process_cells(mapk, 20_000, 0)
    )
    assert table.index[0] == "add K2 -> K" and table["bic"].iloc[0] < -6
    assert table.loc["drop K3 -> K2"].isna()["bic"] or table.loc["drop K3 -> K2", "bic"] > 6


def test_each_strategy_recovers_an_effect_that_regression_misses():
    table = identification(confounded(8), "X", "Y", STRATEGIES.values(), 20_000)
    assert [label.split()[1] for label in table.index] == list(STRATEGIES)
    assert (table["measured bias"].abs() < (table["regression"] - table["truth"]).abs() / 3).all()


def test_the_bias_from_memory_is_predicted_and_flagged(igf):
    row = identification(igf, "AKT", "Raf", [["Ras"]], 20_000).iloc[0]
    assert row["flagged"] and row["measured bias"] > 0.1
    assert row["predicted bias"] == pytest.approx(row["measured bias"], abs=0.025)


def test_what_is_not_identifiable_says_what_to_measure():
    found = symscm.identify(confounded(8), "X", "Y", measured=[])
    assert not found.identifiable and found.would_help == ("U", "Z", "M")
    with pytest.raises(SymscmError, match="Measure U or Z or M"):
        _ = found.estimand
    assert "loop of A, B, C" in symscm.identify(symscm.load("feedback"), "A", "C").explanation


def test_estimand_and_path_coefficients(igf):
    assert (
        symscm.identify(confounded(8), "X", "Y", ["U"]).estimand
        == r"P(Y \mid do(X)) = \sum_{U} P(Y \mid X, U)\, P(U)"
    )
    found, amounts = symscm.identify(igf, "Ras", "Erk"), symscm.equilibrium(igf)
    assert set(found.paths) == {
        ("Ras", "Raf", "Mek", "Erk"),
        ("Ras", "PI3K", "AKT", "Raf", "Mek", "Erk"),
    }
    low, high = (
        symscm.equilibrium(igf, {"Ras": amounts["Ras"] + step})["Erk"] for step in (-0.01, 0.01)
    )
    values = igf.values | {species: amounts[species.name] for species in igf.species}
    assert [float(found.total_effect.subs(values)), found.model_effect] == pytest.approx(
        [(high - low) / 0.02] * 2, rel=1e-5
    )
