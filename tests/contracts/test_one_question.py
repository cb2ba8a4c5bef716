"""One question, in every form of `do`, through the library, the command line and both modules."""

import json

import numpy as np
import pytest

import symscm
from symscm import Initial, Reservoir, Scale, Target
from symscm.presentation.cli import main
from tests.packages import import_file

# K3 is Binomial(T, a/(a + b)) with a = b = 0.1, and K2's activation is K3/20 times its deactivation.
UNDER_A_DRUG = {"K3": Target(25, via="v_act_K3_E1")}
QUESTIONS = {
    "hold": ({}, {"K3": 25}, "--do K3=25", 25),
    "rate": ({}, {"v_inh_K3": 0.3}, "--do v_inh_K3=0.3", 25),
    "input": ({}, {"E1": 3}, "--do E1=3", 75),
    "scale": ({}, {"v_inh_K3": Scale(4)}, "--scale v_inh_K3=4", 20),
    "target": ({}, {"K3": Target(40, "v_inh_K3")}, "--target K3=40@v_inh_K3", 40),
    "initial": ({}, {"K3_off": Initial(60)}, "--initial K3_off=60", 30),
    "on top of a rate": (
        {"v_inh_K3": 0.3},
        {"v_inh_K3": Scale(3)},
        "--given v_inh_K3=0.3 --scale v_inh_K3=3",
        10,
    ),
    "on top of a target": (
        UNDER_A_DRUG,
        {"v_inh_K3": 0.3},
        "--given K3=25@v_act_K3_E1 --do v_inh_K3=0.3",
        10,
    ),
    "a second target": (
        UNDER_A_DRUG,
        {"K3": Target(60, "v_act_K3_E1")},
        "--given K3=25@v_act_K3_E1 --target K3=60@v_act_K3_E1",
        60,
    ),
    "a target lifted": (UNDER_A_DRUG, {"K3": None}, "--given K3=25@v_act_K3_E1 --lift K3", 50),
    "a hold lifted": ({"K3": 25}, {"K3": None}, "--given K3=25 --lift K3", 50),
}


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = symscm.generate(symscm.load("mapk"), tmp_path_factory.mktemp("generated"))
    return import_file(folder / "scm.py"), import_file(folder / "gillespie.py")


def command_line(capsys, arguments):
    options = f"--json --seed 0 --draws 4000 --species K3 {arguments}"
    assert main(["counterfactual", "mapk", *options.split()]) == 0
    printed = json.loads(capsys.readouterr().out)
    return next(row["mean"] for row in printed["rows"] if row["species"] == "K3")


@pytest.mark.parametrize("form", QUESTIONS)
def test_every_entry_point_agrees(mapk, package, capsys, form):
    (given, do, arguments, expected), (scm, gillespie) = QUESTIONS[form], package
    means = {"command line": command_line(capsys, arguments)}
    for method in ("auto", "lna", "quantile", "gaussian"):
        library = symscm.counterfactual(mapk, {}, do, 100, method, 0, given=given)
        standalone = scm.counterfactual({}, do, 100, method, 0, given=given)
        assert np.array_equal(library.samples["K"], standalone["K"].numpy())
        many = symscm.counterfactual(mapk, {}, do, 4000, method, 0, given=given, species=["K3"])
        means[method] = many.samples["K3"].mean().item()
    _, twin = gillespie.twins([60], 2000, 0, do, given, species=["K3"])
    assert np.array_equal(twin[..., 0], symscm.twins(mapk, [60], do, 2000, 0, given=given)["K3"][1])
    means["gillespie.py"] = twin.mean()
    assert means == pytest.approx(dict.fromkeys(means, expected), abs=0.45)


def test_a_reservoir_agrees_too(mapk, package, capsys):
    do, gillespie = {"K3_off": Reservoir(30)}, package[1]
    means = [
        command_line(capsys, "--reservoir K3_off=30"),
        gillespie.simulate([80], 2000, 0, do, species=["K3"]).mean(),
        *(symscm.sample(mapk, 4000, do, method, 0)["K3"].mean() for method in ("auto", "quantile")),
    ]
    assert means == pytest.approx([30] * 4, abs=0.45)


def test_an_observed_cell_under_a_target(mapk, package):
    ask = {"observed": {"K3": 25}, "do": {"v_inh_K3": 0.3}, "given": UNDER_A_DRUG, "seed": 0}
    ask["species"] = ["K3"]
    means = symscm.counterfactual(mapk, **ask).samples["K3"], package[0].counterfactual(**ask)["K3"]
    assert [mean.mean().item() for mean in means] == pytest.approx([10, 10], abs=0.3)


def test_a_target_is_about_the_deterministic_equilibrium(model, tmp_path):
    network, do = model("=> X; k; X => ; 2*X/(1 + X); k = 1; X = 0"), {"X": Target(2, via="k")}
    scm = import_file(symscm.generate(network, tmp_path) / "scm.py")
    means = (
        symscm.sample(network, 20_000, do, "quantile", 0)["X"],
        scm.sample(20_000, do, "quantile", 0)["X"],
    )
    assert [mean.mean().item() for mean in means] == pytest.approx([4, 4], abs=0.1)


def test_forms_and_refusals_pass_between_the_library_and_a_package(mapk, package):
    scm, gillespie = package
    assert symscm.equilibrium(mapk, {"E1": scm.Scale(3)})["K3"] == pytest.approx(75)
    assert gillespie.equilibrium({"E1": Scale(3)})["K3"] == pytest.approx(75)
    with pytest.raises(symscm.SymscmError, match="Did you mean K3"):
        gillespie.equilibrium({"k3": 1})


def test_a_target_that_cannot_be_solved_is_refused_plainly(tmp_path, capsys):
    path = tmp_path / "queue.ant"
    path.write_text("=> X; k; X => ; 2; => Y; a; Y => ; Y; k = 1; a = 5; X = 0; Y = 0")
    assert main(["simulate", str(path), "--until", "5", "--target", "Y=3@a"]) == 1
    assert capsys.readouterr().err.startswith("symscm: The rate equations take X below zero")
