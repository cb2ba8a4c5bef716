"""Units and display names, in questions and in results."""

import numpy as np
import pandas as pd
import pytest

import symscm
from symscm import SymscmError, SymscmWarning
from symscm.presentation.arguments import quantity
from symscm.presentation.cli import main
from symscm.queries.units import read_cells_table
from tests import corpora

# In micromolar, in 10 femtolitres. The product settles at a fifth of the drug.
CELL = """
unit substance = 1e-6 mole; unit volume = litre; compartment c = 1e-14
species $D in c, P in c
=> P; c*k*D; P => ; c*P
k = 0.2; D = 0.5; P = 0
D is "Drug"; P is "Protein (active)"; k is "gain"
"""
PER_NANOMOLAR = 6.02214076


@pytest.mark.parametrize(
    "do",
    [
        {"D": "200 nM"},
        {"Drug": "0.2µM"},
        {"D": "0.2 own"},
        {"[D]": 0.2},
        {"Drug (nM)": 200},
        {"[Drug] [M]": 2e-7},
        {"gain": 0.08},
        {"Drug": symscm.Scale(0.4)},
        {"Protein (active)": symscm.Target("40 nM", via="gain")},
        {"Protein (active) (nM)": symscm.Target(40, via="k")},
    ],
)
def test_ways_to_say_one_intervention(model, do):
    assert symscm.equilibrium(model(CELL), do)["P"] == pytest.approx(40 * PER_NANOMOLAR)


@pytest.mark.parametrize("molecules_per_unit", [None, 1, 1e19])
def test_a_concentration_does_not_depend_on_the_counting(model, molecules_per_unit):
    for _, network in corpora.with_round_trip(model(CELL, molecules_per_unit=molecules_per_unit)):
        amounts = symscm.equilibrium(network, {"D": "200 nM"})
        assert symscm.in_units(network, amounts).to_dict() == pytest.approx({"D": 0.2, "P": 0.04})
        named = symscm.in_units(network, amounts, "nM", labels=True)
        assert named.to_dict() == pytest.approx({"Drug": 200, "Protein (active)": 40})


def test_every_kind_of_result_converts(model):
    network = model(CELL)
    paths = symscm.sweep(
        network, {"D (nM)": [100, 200]}, [30], method="ode", species=["Protein (active)"]
    )
    assert np.ravel(symscm.in_units(network, paths, "nM")["P"]) == pytest.approx([20, 40], 1e-5)
    cells = symscm.in_units(network, symscm.sample(network, 2000, seed=0), "nM")
    assert cells["P"].mean() == pytest.approx(100, abs=0.4)
    assert cells["P"].var() == pytest.approx(100 / PER_NANOMOLAR, rel=0.12)
    answer = symscm.counterfactual(network, {"P": "104 nM"}, {"D": "250 nM"}, 2000, seed=0)
    row = symscm.in_units(network, answer, "nM", labels=True).summary().loc["Protein (active)"]
    assert [row["factual"], row["mean"]] == pytest.approx([104, 52], abs=0.3)


def test_a_volume_that_changes(model):
    network = model("compartment c = 2; c' = 1; species S in c = 6; S => ; 0")
    paths = symscm.simulate(network, [0, 2], do={"[S]": symscm.Initial(10)}, method="ode")
    assert np.ravel(symscm.in_units(network, paths)["S"]) == pytest.approx([10, 5])
    with pytest.raises(SymscmError, match="changes with time"):
        symscm.simulate(network, [1], do={"[S]": 3}, method="ode")


def test_headers_with_units_and_display_names(model, tmp_path):
    network = model(CELL)
    (tmp_path / "cells.csv").write_text("Day 3\n[P],do_Drug (nM)\n0.1,500\n")
    table = read_cells_table(network, tmp_path / "cells.csv", ["P", "D", "do_D"])
    assert table.iloc[0].to_dict() == pytest.approx({"P": 602, "do_D": 500 * PER_NANOMOLAR})
    for cells in (tmp_path / "cells.csv", pd.DataFrame({"Protein (active) (nM)": [100]})):
        answer = symscm.counterfactual(network, cells, {}, 10, seed=0)
        assert (answer.factual["P"] == 602).all()


@pytest.mark.parametrize(
    ("text", "do", "message"),
    [
        (CELL, {"D": "5 furlongs"}, "no unit 'furlongs'"),
        (CELL, {"k": "5 nM"}, "k is no species"),
        (CELL, {"D": 1, "Drug": 2}, "D is given twice"),
        (CELL, {"D": "5 nM", "c": 2e-14}, "changes a volume"),
        (CELL.replace("Protein (active)", "Drug"), {"Drug": 1}, "display name of D, P"),
        ("=> P; D; P => ; P; species $D = 1; P = 0", {"D": "5 nM"}, "how many litres D"),
    ],
)
def test_refusals(model, text, do, message):
    with pytest.raises(SymscmError, match=message):
        symscm.equilibrium(model(text), do)


def test_a_result_under_another_volume_is_not_misread(model):
    network = model(CELL)
    with pytest.raises(SymscmError, match="changed a volume"):
        symscm.in_units(network, symscm.equilibrium(network, {"c": 2e-14}), "nM")


SWITCH = "unit substance = 1e-21 mole; A => B; A; B => A; B; A = 1; B = 0"


@pytest.mark.parametrize("method", ["auto", "paths", "quantile"])
def test_a_hold_that_rounds_to_no_molecule_is_not_taken_as_zero(model, method):
    try:
        cells = symscm.sample(model(SWITCH), 5, {"B": 0.3}, method, seed=0)
    except SymscmError as refusal:
        assert "B is held at 0.3 molecules" in str(refusal)
    else:
        assert (cells["B"] == 0.3).all()


def test_a_start_that_rounds_to_no_molecule_is_not_taken_silently(model):
    with pytest.warns(SymscmWarning, match="start of B is under half a molecule"):
        symscm.simulate(model(SWITCH), [1], do={"B": symscm.Initial(0.3)})
    seed = "unit substance = 1e-21 mole; A => 2 A; A; A = 1e-4"
    with pytest.raises(SymscmError, match="A starts at 0.06"):
        symscm.simulate(model(seed), [1])


def test_the_command_line(tmp_path):
    (tmp_path / "cell.ant").write_text(CELL)
    words = ["equilibrium", str(tmp_path / "cell.ant"), "--do", "Drug=200nM"]
    assert main([*words, "--results-in", "nM", "--labels", "-o", str(tmp_path / "out.csv")]) == 0
    found = pd.read_csv(tmp_path / "out.csv", index_col=0).iloc[:, 0].to_dict()
    assert found == pytest.approx({"Drug": 200, "Protein (active)": 40})


def test_an_exponent_is_no_unit():
    texts = ["1E5", "1.5E-3", "2e3", "1_000", "1E5nM", "5. uM"]
    assert [quantity(text, "") for text in texts] == [1e5, 1.5e-3, 2e3, 1000, "1E5nM", "5. uM"]


def test_a_fit_reads_a_column_of_concentrations(model):
    network = model(CELL)
    counts = np.random.default_rng(0).poisson(150 * PER_NANOMOLAR, 400)
    fitted = symscm.fit(network, pd.DataFrame({"[P]": counts / PER_NANOMOLAR / 1000}), seed=0)
    assert float(fitted.network.parameters["k"]) == pytest.approx(0.3, rel=0.01)


def test_a_held_reactant_under_one_molecule_still_acts(model):
    network = model("unit substance = 1e-21 mole; => A; 1; A => B; 100*A; A = 0; B = 0")
    made = symscm.simulate(network, [1], 2000, 0, {"A": 0.3})["B"]
    assert float(made.mean()) == pytest.approx(30, abs=0.6)
