"""What `derive` refuses, and the generated laws that have no closed form."""

import pytest
import sympy
from scipy import stats

import symscm
from tests.oracles import assert_follows


def test_a_wide_chain_is_tabulated_around_its_mode(model):
    network = model("=> X; 20000; X => ; X^2/(X + 1e-9); X = 0")
    assert_follows(
        symscm.sample(network, 20_000, method="quantile", seed=0)["X"], stats.poisson(20000)
    )


def test_a_small_loop_has_a_closed_form():
    network = symscm.load("feedback")
    means = symscm.derive(network).mean
    values = {s: network.values[s] for s in network.parameters} | {sympy.Symbol("S"): 50}
    assert [float(means[name].subs(values)) for name in "ABC"] == pytest.approx(
        [35.252, 54.025, 54.557], abs=1e-3
    )


@pytest.mark.parametrize("do", [None, {"B": 30}, {"v_inh_A_C": 0.01}, {"S": 20}])
def test_a_feedback_block_matches_gillespie(do):
    network = symscm.load("feedback")
    process = symscm.sample(network, 10_000, do, "paths", seed=0)[list("ABC")]
    for method, spread in (("gaussian", 0.2), ("lna", 0.04)):
        derived = symscm.sample(network, 10_000, do, method, seed=1)[list("ABC")]
        assert derived.mean().tolist() == pytest.approx(process.mean().tolist(), rel=0.01)
        assert derived.std().tolist() == pytest.approx(process.std().tolist(), rel=spread)


def test_a_gaussian_pool_matches_gillespie_and_conserves(model):
    network = model(
        "E + S => C; 0.01*E*S; C => E + S; C; C => E + P; 0.5*C; P => S; 0.3*P; E = 150; S = 400; "
        "C = 0; P = 0"
    )
    process, derived = (
        symscm.sample(network, 10_000, method=method, seed=0) for method in ("paths", "gaussian")
    )
    assert derived.mean().tolist() == pytest.approx(process.mean().tolist(), rel=0.005)
    assert derived.cov().to_numpy() == pytest.approx(process.cov().to_numpy(), rel=0.06, abs=2.5)
    assert (derived["E"] + derived["C"]).to_numpy() == pytest.approx(150)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("X => 2 X; X; X = 1", "X grows without bound"),
        ("X => 2 X; X^2; X = 1", "X grows without bound"),
        ("=> X; 1; 2 X + Y => 3 X; X^2*Y; X => Y; 3*X; X => ; X; X = 1; Y = 1", "X, Y oscillate"),
        (
            "=> U; 90/(1 + (V/9)^2); => V; 90/(1 + (U/9)^2); U => ; U; V => ; V; U = 18; V = 18",
            "unstable state",
        ),
    ],
)
def test_a_missing_equilibrium_is_named(model, text, cause):
    with pytest.raises(symscm.NoEquilibriumError, match=cause):
        symscm.derive(model(text))


def test_species_that_die_out_are_zero(model):
    network = model("=> T; 100; T => ; T; T + V => 2 V; 0.001*T*V; V => ; V; T = 50; V = 20")
    assert symscm.equilibrium(network).tolist() == [pytest.approx(100), 0]
    for method in ("auto", "gaussian", "quantile"):
        cells = symscm.sample(network, 4000, method=method, seed=0)
        assert (cells["V"] == 0).all()
        assert cells["T"].var() == pytest.approx(100, rel=0.1)


def test_an_absent_species_does_not_invade(model):
    network = model("=> T; 100; T => ; T; T + V => 2 V; T*V; V => ; V; T = 50; V = 0")
    assert symscm.equilibrium(network).tolist() == [pytest.approx(100), 0]
