"""Each family is recognised from structure, and its law is that of the master equation."""

import itertools

import numpy as np
import pytest
import sympy
from hypothesis import given, settings, strategies as st
from scipy import special, stats

import symscm
from symscm import Network, Reaction
from symscm.derivation import SteadyStateSummary, derive_laws
from symscm.derivation.hypergeometric import hypergeometric_term
from symscm.derivation.mechanism import Solver, written_out
from tests.oracles import master_equation

rates = st.floats(0.3, 3).map(lambda rate: round(rate, 2))
A, B, C, D, E = STATES = sympy.symbols("A B C D E")
few = settings(max_examples=6)
CHANCES = {
    "Binomial": stats.binom.pmf,
    "Poisson": stats.poisson.pmf,
    "NegativeBinomial": lambda count, shape, ratio: stats.nbinom.pmf(count, shape, 1 - ratio),
}


def only_mechanism(network, family):
    """The law of a network of one block, which structure alone decides."""
    derivation = derive_laws(network, SteadyStateSummary())
    (block,) = derivation.scm_blocks
    assert block.mechanism.family == family
    return derivation, block.mechanism


def constants(derivation, mechanism):
    known = dict(derivation.network.values)
    known |= {total: law.xreplace(known) for total, law in derivation.totals.items()}
    known = {symbol: x for symbol, x in known.items() if symbol not in mechanism.species}
    for quantity in mechanism.quantities:
        known[quantity.symbol] = quantity.formula.xreplace(quantity.intermediates).xreplace(known)
    assert all(condition.xreplace(known) for condition in mechanism.conditions)
    return known


def arguments(site, known, counts):
    formulas = [argument.xreplace(known) for argument in site.arguments]
    return sympy.lambdify(list(counts), formulas)(*counts.values())


def solved(network, cap):
    names, states, chances = master_equation(network, cap)
    return dict(zip(sympy.symbols(names), states.T, strict=True)), chances


def assert_sites_match(network, family, cap=60):
    """The sites give every state its probability, and `mean` is the mean."""
    derivation, mechanism = only_mechanism(network, family)
    known, (counts, chances) = constants(derivation, mechanism), solved(network, cap)
    derived = [
        CHANCES[site.distribution](counts[site.variable], *arguments(site, known, counts))
        for site in mechanism.sites
    ]
    assert np.prod(derived, axis=0) == pytest.approx(chances, abs=1e-7)
    for species in mechanism.species:
        mean = float(derivation.mean[species].xreplace(known))
        assert mean == pytest.approx(chances @ counts[species], rel=1e-5)


def first_order(edges, values):
    pairs = zip(edges, values, strict=False)
    return [Reaction(old, new, value * (old or 1)) for (old, new), value in pairs]


@given(
    st.integers(2, 4),
    st.integers(1, 6),
    st.lists(rates, min_size=16, max_size=16),
    st.randoms(use_true_random=False),
)
def test_closed_first_order_pools(count, total, values, random):
    states = STATES[:count]
    cycle = list(zip(states, states[1:] + states[:1], strict=True))
    edges = cycle + [edge for edge in itertools.permutations(states, 2) if random.random() < 0.4]
    network = Network("closed", first_order(edges, values), dict.fromkeys(states, 0) | {A: total})
    assert_sites_match(network, "Binomial" if count == 2 else "Multinomial")


@few
@given(
    st.lists(rates, min_size=6, max_size=6),
    st.sets(st.sampled_from([(B, A), (A, None), (None, B)])),
)
def test_open_first_order_pools(values, more):
    edges = [(None, A), (A, B), (B, None), *sorted(more, key=str)]
    pairs = zip(edges, values, strict=False)
    values = [value / 3 if old is None else value + 0.5 for (old, _), value in pairs]
    assert_sites_match(Network("open", first_order(edges, values), {A: 0, B: 2}), "Poisson", 30)


@given(
    st.sampled_from(["copying", "saturating", "constant sink"]), rates, rates, st.floats(0.1, 0.6)
)
def test_negative_binomial_counts(kind, a, b, load):
    k = sympy.Symbol("k")
    reactions = {
        "copying": [
            Reaction(None, A, a),
            Reaction(A, 2 * A, load * k * A),
            Reaction(A, None, k * A),
        ],
        "saturating": [Reaction(None, A, load * k), Reaction(A, None, k * A / (a + A))],
        "constant sink": [Reaction(None, A, load * k), Reaction(A, None, k)],
    }[kind]
    assert_sites_match(Network(kind, reactions, {A: 0}, {k: b}), "negative binomial", 150)


def test_a_chain_whose_ratio_cancels_to_a_poisson():
    reactions = [Reaction(None, A, 3 * (A + 2)), Reaction(A, None, A * (A + 1))]
    assert_sites_match(Network("crowded", reactions, {A: 0}), "Poisson")


@given(st.sampled_from(["switch", "binding", "dimer"]), st.integers(2, 12), rates, rates, rates)
def test_birth_death_chains(kind, total, a, b, k):
    reactions, start = {
        "switch": (
            [Reaction(A, B, a * A / (k + A)), Reaction(B, A, b * B / (k + B))],
            {A: total, B: 0},
        ),
        "binding": (
            [Reaction(A + B, C, a * A * B), Reaction(C, A + B, b * C)],
            {A: total, B: 5, C: 1},
        ),
        "dimer": ([Reaction(2 * A, B, a * A**2), Reaction(B, 2 * A, b * B)], {A: total, B: 0}),
    }[kind]
    network = Network(kind, reactions, start)
    derivation, _ = only_mechanism(network, "birth-death")
    counts, chances = solved(network, 60)
    assert float(derivation.mean[A].doit()) == pytest.approx(chances @ counts[A])


@pytest.mark.parametrize(
    ("up", "down", "name"),
    [
        ((9 - A) * (A + 2), A * (12 - A), "beta-binomial"),
        (2 * (9 - A) * (12 - A), A * (A + 3), "Fisher's noncentral"),
        (2 * (9 - A) / (11.5 - A), 3 * A / (0.5 + A), "order (2, 1)"),
        (5 + 0 * A, A**2, "order (0, 1)"),
    ],
)
def test_a_rational_chain_is_a_hypergeometric_term(up, down, name):
    term = hypergeometric_term(up / down.subs(A, A + 1), A)
    assert name in term.name
    network = Network("chain", [Reaction(None, A, up), Reaction(A, None, down)], {A: 0})
    counts, chances = solved(network, 9 if up.has(A) else 30)
    weights = [
        term.argument**n
        * sympy.prod(sympy.rf(a, n) for a in term.upper)
        / sympy.prod(sympy.rf(b, n) for b in (*term.lower, 1))
        for n in map(int, counts[A])
    ]
    assert np.array(weights, float) / float(sum(weights)) == pytest.approx(chances, abs=1e-9)


@few
@given(rates, rates, st.floats(1, 12), st.sampled_from([0, 0.7]), rates, st.booleans())
def test_the_telegraph_gene(on, off, make, leak, decay, product_first):
    reactions = [
        *first_order([(B, A), (A, B), (C, None)], [on, off, decay]),
        Reaction(None, C, decay * (make * A + leak * B)),
    ]
    network = Network(
        "gene", reactions, {C: 0, B: 1, A: 0} if product_first else {A: 0, B: 1, C: 0}
    )
    derivation, mechanism = only_mechanism(network, "Beta-Poisson")
    known, (counts, chances) = constants(derivation, mechanism), solved(network, 50)
    gene, activity, product = mechanism.sites
    derived = stats.binom.pmf(counts[gene.variable], *arguments(gene, known, counts))
    for at, shapes in enumerate(zip(*arguments(activity, known, counts), strict=True)):
        nodes, weights = special.roots_jacobi(40, shapes[1] - 1, shapes[0] - 1)
        (means,) = arguments(product, known, {activity.variable: (nodes + 1) / 2})
        derived[at] *= weights @ stats.poisson.pmf(counts[C][at], means) / weights.sum()
    assert derived == pytest.approx(chances, abs=1e-8)


@few
@given(
    st.sampled_from(["binding", "dimer", "cycle"]),
    st.lists(st.floats(0.7, 1.3), min_size=5, max_size=5),
)
def test_complex_balance_gives_independent_poissons(kind, values):
    a, b, c, d, e = (round(value, 2) for value in values)
    supply = [Reaction(None, A, 0.6 * a), Reaction(A, None, b * A)]
    reactions = {
        "binding": [
            *first_order([(None, B), (B, None)], [0.5, c]),
            Reaction(A + B, C, d * A * B),
            Reaction(C, A + B, 2 * e * C),
        ],
        "dimer": [Reaction(2 * A, B, c * A * (A - 1)), Reaction(B, 2 * A, d * B)],
        "cycle": [
            Reaction(2 * A, B, c * (A**2 - A)),
            Reaction(B, C, 2 * d * B),
            Reaction(C, 2 * A, 2 * e * C),
        ],
    }[kind]
    network = Network(
        kind, supply + reactions, dict.fromkeys(STATES[: 2 if kind == "dimer" else 3], 0)
    )
    assert_sites_match(network, "product-Poisson", 11)


@few
@given(rates, rates, rates, rates, st.integers(2, 6))
def test_complex_balance_with_totals(a, b, c, d, total):
    reactions = [
        Reaction(A + B, C, a * A * B),
        Reaction(C, D, b * C),
        Reaction(D, A + B, c * D),
        Reaction(C, A + B, d * C),
    ]
    network = Network("bound", reactions, {A: total, B: 4, C: 0, D: 0})
    derivation, mechanism = only_mechanism(network, "product-Poisson")
    assert not mechanism.sites and mechanism.solver is Solver.MASTER
    known, (counts, chances) = constants(derivation, mechanism), solved(network, 60)
    amounts = zip(network.pools[0].species, mechanism.quantities, strict=True)
    weights = np.prod([stats.poisson.pmf(counts[s], float(known[q.symbol])) for s, q in amounts], 0)
    assert weights / weights.sum() == pytest.approx(chances, abs=1e-9)


@pytest.mark.parametrize(
    ("more", "family"),
    [
        ("=> C; 1; C => ; C", "product-Poisson"),  # of deficiency one, and balanced by its rates
        ("=> C; 2; C => ; C", "master-equation"),
        ("C => ; C", "master-equation"),
    ],
)
def test_balance_is_claimed_only_where_it_holds(model, more, family):
    network = model(
        f"=> A; 1; A => ; A; => B; 1; B => ; B; A + B => C; A*B; C => A + B; C; {more}; "
        "A = 0; B = 0; C = 0"
    )
    (block,) = symscm.derive(network).blocks
    assert (block.mechanism.family, block.mechanism.sites) == (family, ())


def test_counts_that_keep_their_parity_are_not_independent_poissons():
    pairs = [Reaction(None, 2 * A, 1), Reaction(2 * A, None, A * (A - 1))]
    reactions = pairs + first_order([(A, B), (B, A)], [1, 1])
    _, mechanism = only_mechanism(Network("pairs", reactions, {A: 0, B: 0}), "product-Poisson")
    assert not mechanism.sites


@given(rates, rates, rates, rates, st.integers(5, 300))
def test_the_goldbeter_koshland_function(a, b, first, second, total):
    reactions = [Reaction(B, A, a * B / (first + B)), Reaction(A, B, b * A / (second + A))]
    network = Network("switch", reactions, {A: 0, B: total})
    derivation, mechanism = only_mechanism(network, "birth-death")
    root = written_out(mechanism.root)[A].xreplace(constants(derivation, mechanism))
    assert 0 < root < total
    assert float(reactions[0].rate.subs(B, total - root)) == pytest.approx(
        float(reactions[1].rate.subs(A, root))
    )
    assert "Goldbeter and Koshland" in " ".join(str(derivation).split())


def proofreading(steps, total, on, forward, off):
    free, *bound = sympy.symbols(f"R C:{steps + 1}")
    edges = [(free, bound[0]), *itertools.pairwise(bound), *((state, free) for state in bound)]
    values = [on, *[forward] * steps, *[off] * len(bound)]
    return Network(
        "proofreading", first_order(edges, values), dict.fromkeys(bound, 0) | {free: total}
    )


@few
@given(st.integers(1, 3), st.integers(1, 4), rates, rates, rates)
def test_proofreading_matches_the_master_equation(steps, total, on, forward, off):
    assert_sites_match(proofreading(steps, total, on, forward, off), "Multinomial")


@pytest.mark.parametrize("steps", [2, 15])
def test_proofreading_is_occupancy_times_a_power(steps):
    total, on, forward, off = sympy.symbols("T k_on k_p k_off")
    theta = symscm.derive(proofreading(steps, total, on, forward, off)).theta[f"C{steps}"]
    assert theta == on / (on + off) * (forward / (forward + off)) ** steps


def test_a_pool_past_the_bound_is_solved_numerically_and_says_so():
    reactions = first_order(list(itertools.permutations(STATES, 2)), np.linspace(0.2, 3, 20))
    network = Network("dense", reactions, dict.fromkeys(STATES, 0) | {A: 3})
    derivation = symscm.derive(network)
    assert "numerically" in str(derivation)
    counts, chances = solved(network, 60)
    assert float(derivation.stationary.mean[B]) == pytest.approx(chances @ counts[B])


def test_hill_terms_and_many_regulators(model):
    network = model(
        "Y0 => Y; a*P^n/(K^n + P^n)*Y0; Y0 => Y; b*Q*Y0; Y => Y0; (c + R)*Y; Y0 = 9; Y = 0; "
        "P = 2; Q = 1; R = 1; a = 1; b = 1; c = 1; K = 1; n = 2.5"
    )
    a, b, c, k, n, p, q, r = sympy.symbols("a b c K n P Q R")
    on = a * p**n / (k**n + p**n) + b * q
    assert sympy.simplify(symscm.derive(network).theta["Y"] - on / (on + c + r)) == 0
