"""Every data set here comes from the Gillespie simulator, not from the model that is fitted."""

import pytest

import symscm
from symscm import SymscmError
from tests.inference.experiments import (
    STRATEGIES,
    confounded,
    identification,
    late_starts,
    process_cells,
)


def test_each_strategy_recovers_an_effect_that_regression_misses():
    table = identification(confounded(50), "X", "Y", STRATEGIES.values(), 50_000, late_starts(50))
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


def test_cells_that_all_share_an_intervention_are_not_observational(igf):
    cells = process_cells(igf, 300, 0, {"SOS": 20})
    with pytest.raises(SymscmError, match="Every cell is under an intervention, on SOS"):
        symscm.identify(igf, "AKT", "Raf", data=cells.assign(do_SOS=20))


def test_a_shared_input_level_is_the_setting_of_observed_cells(mapk):
    cells = process_cells(mapk, 2000, 0, {"E1": 0.25}).assign(E1=0.25)
    found = symscm.identify(mapk, "K3", "K2", data=cells)
    # The slope of 100 K3 / (K3 + 20) at K3 = 20, where the network's own input would give 0.41.
    assert found.model_effect == pytest.approx(1.25)
