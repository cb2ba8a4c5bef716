"""The paper's networks, against values that were worked out independently."""

import pytest
import sympy

import symscm
from tests.corpora import SHARED
from tests.oracles import assert_follows, needs_corpora

MAPK, IGF = ["K3", "K2", "K"], ["SOS", "Ras", "PI3K", "AKT", "Raf", "Mek", "Erk"]
THIRD = {"v_act_K3_E1": symscm.Scale(1 / 3)}


@pytest.mark.parametrize(
    ("name", "do", "species", "amounts"),
    [
        ("mapk", None, MAPK, [50, 71.429, 87.719]),
        ("mapk", THIRD, MAPK, [25, 55.556, 84.746]),
        ("mapk", {"K3": symscm.Target(25, via="v_act_K3_E1")}, MAPK, [25, 55.556, 84.746]),
        ("mapk", {"K3": 25}, MAPK, [25, 55.556, 84.746]),
        ("mapk2", None, MAPK, [40, 72.727, 90.652]),
        ("mapk2", THIRD, MAPK, [18.182, 54.795, 87.960]),
        ("mapk3", None, MAPK, [25, 71.429, 84.270]),
        ("mapk3", THIRD, MAPK, [10, 50, 78.947]),
        ("igf", None, IGF, [45.652, 47.727, 64.216, 56.223, 35.631, 78.085, 88.647]),
        (
            "igf",
            {"v_act_Ras_SOS": 0.01 / 6},
            IGF,
            [45.652, 13.208, 52.475, 51.208, 13.989, 58.314, 85.362],
        ),
        ("feedback", None, list("SABC"), [50, 35.252, 54.025, 54.557]),
    ],
)
def test_equilibria(name, do, species, amounts):
    from symscm.queries.compiling import scm_of

    network, wanted = symscm.load(name), pytest.approx(amounts, abs=6e-4)
    assert symscm.equilibrium(network, do)[species].tolist() == wanted
    assert [scm_of(network).means(do)[s].item() for s in species] == wanted
    path = symscm.simulate(network, [500], do=do, method="ode")
    assert [path[s].item() for s in species] == wanted


@pytest.mark.parametrize(
    ("name", "seen", "do", "target", "law", "point"),
    [
        (
            "switch",
            {"X1": 34, "X2": 45, "Y": 56},
            {"X1": 50},
            "Y",
            {65: 0.548029, 66: 0.451971},
            65.702973,
        ),
        (
            "mapk",
            {"K3": 50, "K2": 71, "K": 88},
            {"K3": 25},
            "K",
            {84: 0.069275, 85: 0.897461, 86: 0.033263},
            85.014213,
        ),
        ("mapk", {"K3": 50, "K2": 62, "K": 93}, {"K3": 25}, "K", None, 89.551982),
        (
            "mapk",
            {"K3": 50, "K2": 99},
            {"K3": 25},
            "K2",
            {89: 0.370799, 90: 0.565845, 91: 0.063356},
            None,
        ),
        ("mapk", {"K3": 50, "K2": 20}, {"K3": 25}, "K2", {6: 1}, None),
    ],
)
def test_counterfactuals(name, seen, do, target, law, point):
    network = symscm.load(name)
    if law:
        assert_follows(
            symscm.counterfactual(network, seen, do, 200_000, "quantile", seed=0).samples[target],
            law,
        )
    if point:
        assert symscm.counterfactual(network, seen, do, 3, "gaussian").samples[
            target
        ].to_numpy() == pytest.approx(point, abs=1e-6)


def test_theta_is_the_papers_equation_20(igf):
    a, b, c, ras, akt = sympy.symbols("v_act_Raf_Ras v_inh_Raf_AKT v_inh_Raf Ras AKT")
    derivation = symscm.derive(igf)
    assert sympy.cancel(derivation.theta["Raf"] - a * ras / (a * ras + b * akt + c)) == 0
    assert sympy.cancel(derivation.mean["Raf"] - 100 * derivation.theta["Raf"]) == 0
    assert dict(derivation.graph.pred["Raf"]) == {"Ras": {"sign": 1}, "AKT": {"sign": -1}}


@needs_corpora
@pytest.mark.parametrize("name", ["switch", "mapk", "igf", "feedback"])
def test_bundled_examples_equal_their_antimony_files(name):
    bundled, typed = symscm.load(name), symscm.load(SHARED / "networks" / f"{name}.ant")
    assert (bundled.name, bundled.values, bundled.reactions) == (
        typed.name,
        typed.values,
        typed.reactions,
    )
