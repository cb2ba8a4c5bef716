import itertools
import shutil
import subprocess

import numpy as np
import pytest
import sympy
import torch
from hypothesis import given, strategies as st
from scipy import stats

import symscm
from symscm import Network, Reaction
from symscm.queries.compiling import scm_of
from tests.oracles import assert_follows, master_equation

rates = st.floats(0.3, 3).map(lambda rate: round(rate, 2))
A, B, C, D, E = STATES = sympy.symbols("A B C D E")


def assert_matches_master_equation(network, family, cap=60):
    """The generated model gives every state the probability that the master equation does."""
    import pyro

    assert [block.mechanism.family for block in symscm.derive(network).blocks] == [family]
    names, states, chances = master_equation(network, cap)
    data = dict(zip(names, torch.tensor(states.T, dtype=torch.float64), strict=True))
    trace = pyro.poutine.trace(pyro.condition(scm_of(network).generative_model, data)).get_trace()
    trace.compute_log_prob()
    derived = sum(site["log_prob"] for site in trace.nodes.values() if "log_prob" in site).exp()
    assert derived.numpy() == pytest.approx(chances, abs=1e-7)
    marginal = dict(enumerate(np.bincount(states[:, 0], chances.clip(0))))
    assert_follows(symscm.sample(network, 4000, method="quantile", seed=0)[names[0]], marginal)
    return dict(zip(names, chances @ states, strict=True))


def first_order(edges, values):
    return [
        Reaction(old, new, value * (old or 1))
        for (old, new), value in zip(edges, values, strict=False)
    ]


@given(
    st.integers(2, 4),
    st.integers(1, 6),
    st.lists(rates, min_size=12, max_size=12),
    st.randoms(use_true_random=False),
)
def test_closed_first_order_pools(count, total, values, random):
    states = STATES[:count]
    cycle = list(zip(states, states[1:] + states[:1], strict=True))
    edges = cycle + [edge for edge in itertools.permutations(states, 2) if random.random() < 0.4]
    network = Network("closed", first_order(edges, values), dict.fromkeys(states, 0) | {A: total})
    means = assert_matches_master_equation(network, "Binomial" if count == 2 else "Multinomial")
    assert {name: float(symscm.derive(network).mean[name]) for name in means} == pytest.approx(
        means
    )


@given(
    st.lists(rates, min_size=6, max_size=6),
    st.sets(st.sampled_from([(B, A), (A, None), (None, B)])),
)
def test_open_first_order_pools(values, more):
    edges = [(None, A), (A, B), (B, None), *sorted(more, key=str)]
    values = [
        value / 3 if old is None else value + 0.5
        for (old, _), value in zip(edges, values, strict=False)
    ]
    network = Network("open", first_order(edges, values), {A: 0, B: 2})
    means = assert_matches_master_equation(network, "Poisson", cap=30)
    assert {name: float(symscm.derive(network).mean[name]) for name in means} == pytest.approx(
        means
    )


@given(
    st.sampled_from(["switch", "binding", "dimer", "autoregulation"]),
    st.integers(2, 12),
    rates,
    rates,
    rates,
)
def test_one_dimensional_pools(kind, total, a, b, k):
    reactions, species = {
        "switch": (
            [Reaction(A, B, a * A / (k + A)), Reaction(B, A, b * B / (k + B))],
            {A: total, B: 0},
        ),
        "binding": (
            [Reaction(A + B, C, a * A * B), Reaction(C, A + B, b * C)],
            {A: total, B: 5, C: 1},
        ),
        "dimer": ([Reaction(2 * A, B, a * A**2), Reaction(B, 2 * A, b * B)], {A: total, B: 0}),
        "autoregulation": (
            [Reaction(None, A, total * a / (1 + (A / k) ** 2)), Reaction(A, None, b * A)],
            {A: 0},
        ),
    }[kind]
    network = Network(kind, reactions, species)
    means = assert_matches_master_equation(network, "birth-death")
    assert scm_of(network).means()["A"].item() == pytest.approx(means["A"])
    if kind != "autoregulation":
        assert float(symscm.derive(network).mean["A"].doit()) == pytest.approx(means["A"])


def test_a_pool_past_the_bound_is_solved_numerically_and_says_so():
    edges = list(itertools.permutations(STATES, 2))
    network = Network(
        "dense", first_order(edges, np.linspace(0.2, 3, 20)), dict.fromkeys(STATES, 0) | {A: 3}
    )
    assert_matches_master_equation(network, "Multinomial")
    assert "numerically" in str(symscm.derive(network))


def test_a_wide_chain_is_tabulated_around_its_mode(model):
    network = model("=> X; 20000; X => ; X^2/(X + 1e-9); X = 0")
    assert_follows(
        symscm.sample(network, 20_000, method="quantile", seed=0)["X"], stats.poisson(20000)
    )


def test_hill_terms_and_many_regulators(model):
    network = model(
        "Y0 => Y; a*P^n/(K^n + P^n)*Y0; Y0 => Y; b*Q*Y0; Y => Y0; (c + R)*Y; Y0 = 9; Y = 0; "
        "P = 2; Q = 1; R = 1; a = 1; b = 1; c = 1; K = 1; n = 2.5"
    )
    a, b, c, k, n, p, q, r = sympy.symbols("a b c K n P Q R")
    on = a * p**n / (k**n + p**n) + b * q
    assert sympy.simplify(symscm.derive(network).theta["Y"] - on / (on + c + r)) == 0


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


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("name", ["igf", "feedback", "mapk_double", "others"])
def test_latex_compiles(name, tmp_path):
    x, y, z, k = (sympy.Symbol(text) for text in (r"\input{x}%", "β_é$#", "a__b^~", "k_1_"))
    reactions = [
        Reaction(None, x, 9 / (1 + x**2)),
        Reaction(x, None, k),
        Reaction(x, None, x),
        Reaction(None, y, x),
        Reaction(y, None, y),
        Reaction(None, 2 * z, k),
        Reaction(z, None, z),
    ]
    network = (
        Network(r"odd_\end{document}", reactions, {x: 0, y: 0, z: 0}, {k: 1})
        if name == "others"
        else symscm.load(name)
    )
    (tmp_path / "page.tex").write_text(symscm.derive(network).latex(document=True), "ascii")
    log = subprocess.run(
        ["pdflatex", "-halt-on-error", "page.tex"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
    )
    assert log.returncode == 0, log.stdout[-2000:]
    assert "Overfull" not in log.stdout
