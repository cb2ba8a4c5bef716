"""Small inputs that other tools get wrong, one test for each kind of fault."""

import math

import numpy as np
import pytest
import sympy
from scipy import stats

import symscm
from symscm import SymscmError
from tests.oracles import assert_follows, fit_probability

RUNS = 10_000


def final(network, name, time, **options):
    return symscm.simulate(network, [time], RUNS, seed=1, **options)[name].to_numpy()[:, 0]


EXACT_LAWS = {
    "no factor is added": (
        "2 A => B; A*(A-1); B => 2 A; B; A = 4; B = 0",
        "B",
        {0: 1 / 25, 1: 12 / 25, 2: 12 / 25},
    ),
    "no firing without reactants": ("2 A => B; A^2; A = 3; B = 0", "A", {1: 1}),
    "pairs leave none over": ("2 A => B; A*(A - 1); A = 4; B = 0", "A", {0: 1}),
    "a reversible law is split": (
        "A -> B; kf*(A - B/Keq); kf = 1; Keq = 1; A = 10; B = 0",
        "B",
        stats.binom(10, 0.5),
    ),
    "the paper's hazard": (
        "=> Y; a*(T - Y); Y => ; b*Y; a = 1; b = 1; T = 10; Y = 0",
        "Y",
        stats.binom(10, 0.5),
    ),
    "the paper's hazard, marked reversible": (
        "-> Y; a*(T - Y); Y -> ; b*Y; a = 1; b = 1; T = 10; Y = 0",
        "Y",
        stats.binom(10, 0.5),
    ),
    "an exchange is split": ("-> Y; a - b*Y; a = 6; b = 2; Y = 0", "Y", stats.poisson(3)),
    "a constant factor is not split": (
        "A -> B; (1 - u)*A; B -> A; B/2; u = 0.5; A = 10; B = 0",
        "B",
        stats.binom(10, 0.5),
    ),
    "one way, marked reversible": ("A -> B; k*A; k = 1; A = 5; B = 0", "B", {5: 1}),
    "laws that are not products": ("=> X; 4; X => ; X; X = 0", "X", stats.poisson(4)),
    "compartment size": (
        "compartment c = 5; species X in c; => X; c*2; X => ; c*X; X = 2",
        "X",
        stats.poisson(10),
    ),
    "moles": (
        "unit substance = 1e-21 mole; => X; 1; X => ; X; X = 0",
        "X",
        stats.poisson(602.214076),
    ),
    "nothing left to fire": ("A => B; a*A; B => A; b*B; a = 0; b = 0; A = 7; B = 3", "A", {7: 1}),
    "a constant sink": ("=> X; 1; X => ; 2; X = 0", "X", stats.geom(0.5, loc=-1)),
    "a missing catalyst": (
        "E + S => E + P; S; P => S; P; E => ; E; E = 0; S = 5; P = 0",
        "P",
        {0: 1},
    ),
}


@pytest.mark.parametrize("case", EXACT_LAWS)
def test_simulated_and_derived_laws(model, case):
    text, name, law = EXACT_LAWS[case]
    network = model(text)
    symscm.derive(network)
    assert_follows(final(network, name, 60), law)
    assert_follows(symscm.sample(network, RUNS, method="quantile", seed=2)[name], law)
    assert_follows(symscm.sample(network, RUNS, seed=3)[name], law)


def test_the_fit_test_can_fail():
    assert fit_probability(stats.poisson(4.2).rvs(RUNS, random_state=0), stats.poisson(4)) < 1e-6
    assert fit_probability(stats.binom(10, 0.5).rvs(RUNS, random_state=0), stats.poisson(5)) < 1e-6


def test_a_constant_sink_stops_at_zero(model):
    network = model("X => ; 1; X = 3")
    assert_follows(final(network, "X", 2) == 0, {True: 0.3233, False: 0.6767})
    assert symscm.derive(network).mean["X"] == 0
    assert (symscm.sample(network, 10)["X"] == 0).all()


@pytest.mark.parametrize(
    "text",
    [
        "P1: => P; exp(A); species $A = 1000; P = 0",
        "P1: A => P; A*(2.5 - P); A = 9; P = 0",
        "P1: => P; P/P0; P = 0; P0 = 0",
    ],
)
def test_a_bad_rate_names_its_reaction(model, text):
    with pytest.raises(SymscmError, match="reaction P1"):
        symscm.simulate(model(text), [100])


def test_time_in_a_rule_is_followed(model):
    network = model("u := 2*time; J: => X; u; X = 0")
    assert_follows(final(network, "X", 3), stats.poisson(9))
    assert symscm.simulate(network, [3], method="ode")["X"].item() == pytest.approx(9)


def test_a_concentration_starts_as_a_count(model):
    assert final(model(EXACT_LAWS["compartment size"][0]), "X", 0).tolist() == [10] * RUNS


def test_a_count_that_is_no_integer(model):
    network = model("A => B; A; A = 2.5; B = 0")
    with pytest.raises(SymscmError, match=r"A starts at 2\.5.*molecules_per_unit"):
        symscm.simulate(network, [1])
    assert symscm.derive(network).mean["B"] == 2.5
    assert symscm.simulate(network, [1], method="ode")["A"].item() == pytest.approx(2.5 / math.e)


def test_names_that_python_or_sympy_own(model):
    network = model(
        "S => I; beta*E*S; I => S; lambda*N*np*t*I; S = 10; I = 0; E = 2; beta = 1.5; lambda = 1; "
        "N = 1; np = 1; t = 1"
    )
    assert_follows(final(network, "I", 20), stats.binom(10, 0.75))
    assert_follows(final(network, "I", 20, do={"lambda": 3}), stats.binom(10, 0.5))
    assert_follows(symscm.sample(network, RUNS, {"lambda": 3}, seed=0)["I"], stats.binom(10, 0.5))


@pytest.mark.parametrize(
    "names", ["gamma torch model time", "exp where theta Binomial", "run draw T_draw case"]
)
def test_owned_names_through_sympy_and_sbml(names, tmp_path):
    off, on, a, b = sympy.symbols(names)
    reactions = [
        symscm.Reaction(off, on, a * off),
        symscm.Reaction(on, off, b * on * sympy.exp(a - 3)),
    ]
    built = symscm.Network("owned", reactions, {off: 10, on: 0}, {a: 3, b: 1})
    for network in (built, symscm.load(symscm.save(built, tmp_path / "owned.xml"))):
        assert_follows(final(network, on.name, 20), stats.binom(10, 0.75))
        assert_follows(
            symscm.sample(network, RUNS, {b: 3}, "quantile", seed=0)[on.name], stats.binom(10, 0.5)
        )
        assert (
            symscm.counterfactual(network, {on: 4}, {}, method="lna").summary().loc[on.name, "mean"]
            == 4
        )


def test_an_event_is_not_ignored(model):
    network = model("=> X; k; X => ; X; k = 10; X = 0; E1: at (time > 5): k = 2")
    assert_follows(final(network, "X", 20), stats.poisson(2))
    assert_follows(symscm.sample(network, RUNS, method="quantile", seed=0)["X"], stats.poisson(2))
    assert "after the last event" in " ".join(str(symscm.derive(network)).split())


def test_an_event_may_change_which_species_is_the_most_plentiful(model):
    network = model(
        "A + B => C; k*A*B; C => A + B; C; A = 900; B = 1000; C = 0; k = 0; at (time > 1): k = 0.1; "
        "at (time > 20): k = 0.01"
    )
    cells = symscm.sample(network, 2000, method="gaussian", seed=0)
    assert np.allclose(cells["A"] + cells["C"], 900) and np.allclose(cells["B"] + cells["C"], 1000)
    assert cells["C"].mean() == pytest.approx(1000 - 1e5**0.5, abs=2)


def test_the_grid_does_not_change_the_answer(model):
    network = model("X => ; X; X = 1")
    coarse, fine = (
        symscm.simulate(network, np.linspace(0, 1, points), RUNS, seed=5)["X"][:, -1]
        for points in (2, 101)
    )
    assert (coarse == fine).all()
    assert_follows(fine, {1: 0.3679, 0: 0.6321})


def test_there_is_no_hidden_step_limit(model):
    counts = symscm.simulate(model("=> X; 1000000; X = 0"), [2], 64, seed=0)["X"][:, 0]
    assert stats.kstest(counts, stats.norm(2e6, 2e6**0.5).cdf).pvalue > 1e-4


def test_random_state_is_not_shared(model):
    network = model("=> X; 100; X = 0")
    assert_follows(final(network, "X", 1), stats.poisson(100))
    times = np.linspace(0, 1, 21)
    one, many, next_seed = (
        symscm.simulate(network, times, 3000, seed, threads=n)["X"].to_numpy()
        for seed, n in ((7, 1), (7, 5), (8, 1))
    )
    assert (one == many).all()
    assert len(np.unique(np.concatenate([one, next_seed]), axis=0)) == 6000


def test_a_root_that_is_no_equilibrium(model):
    text = "=> X; k; X => ; 2*X/(1 + X); k = {}; X = 0"
    stable, growing = model(text.format(1)), model(text.format(3))
    assert symscm.equilibrium(stable)["X"] == pytest.approx(1)
    questions = [lambda: symscm.derive(growing), lambda: symscm.equilibrium(stable, {"k": 3})]
    for method in ("auto", "quantile", "gaussian", "lna", "paths"):
        questions.append(lambda method=method: symscm.sample(stable, 5, {"k": 3}, method))
        questions.append(
            lambda method=method: symscm.counterfactual(stable, {"X": 1}, {"k": 3}, method=method)
        )
    for question in questions:
        with pytest.raises(symscm.NoEquilibriumError, match="X grows without bound"):
            question()


@pytest.mark.parametrize(
    ("text", "mean", "variance"),
    [("=> X; 1; X => 2 X; 0.5*X; X => ; X; X = 0", 2, 4), ("=> 2 X; 5; X => ; X; X = 0", 10, 15)],
)
def test_first_order_but_not_poisson(model, text, mean, variance):
    network = model(text)
    for counts in (
        final(network, "X", 40),
        *(symscm.sample(network, RUNS, method=m, seed=0)["X"] for m in ("auto", "quantile")),
    ):
        assert counts.mean() == pytest.approx(mean, abs=4 * (variance / RUNS) ** 0.5)
        assert counts.var() == pytest.approx(variance, rel=0.1)


def test_a_fast_parent_of_one_molecule(model):
    network = model(
        "G0 => G; 1000*G0; G => G0; 1000*G; Y0 => Y; 10*G*Y0; Y => Y0; Y; G0 = 1; G = 0; "
        "Y0 = 100; Y = 0"
    )
    assert symscm.sample(network, 2000, seed=0)["Y"].mean() == pytest.approx(83.3, abs=0.4)
    assert symscm.sample(network, RUNS, method="quantile", seed=0)["Y"].mean() == pytest.approx(
        83.3, abs=0.4
    )


def test_one_seed_is_not_one_world(model):
    network = model("=> A; ka; A => ; A; => B; 5; B => ; B; ka = 5; A = 0; B = 0")
    pair = symscm.twins(network, np.arange(20), {"ka": 10}, 200, seed=0)
    factual, other = pair.sel(world="factual"), pair.sel(world="counterfactual")
    assert (factual["B"].to_numpy() == other["B"].to_numpy()).all()
    assert (factual["A"].to_numpy() != other["A"].to_numpy()).any()


TWO_MOLECULES = "Y0 => Y; X*Y0; Y => Y0; b*Y; species $X = 1; b = 1; Y0 = 2; Y = 0"


@pytest.mark.parametrize(
    ("seen", "dose", "law"), [(1, 3, {1: 3 / 8, 2: 5 / 8}), (0, 0, {0: 1}), (2, 3, {2: 1})]
)
def test_abduction_is_not_skipped_and_stays_in_range(model, seen, dose, law):
    answer = symscm.counterfactual(
        model(TWO_MOLECULES), {"Y": seen}, {"X": dose}, RUNS, "quantile", seed=0
    )
    assert_follows(answer.samples["Y"], law)


@pytest.mark.parametrize("method", ["auto", "quantile", "gaussian", "lna", "paths"])
@pytest.mark.parametrize(
    ("seen", "do", "message"),
    [
        (1, {"x": 3}, "Did you mean X"),
        (1, {"Y": 5}, "above the total"),
        (1, {"b": -1}, "negative rate"),
        (30, {"X": 3}, "impossible"),
    ],
)
def test_a_bad_target_is_not_ignored(model, method, seen, do, message):
    with pytest.raises(SymscmError, match=message):
        symscm.counterfactual(model(TWO_MOLECULES), {"Y": seen}, do, method=method)
