"""Which laws are net rates, whichever arrow they are written with."""

import pytest
import sympy
from scipy import stats

import symscm
from symscm import Network, Reaction
from tests.oracles import assert_follows

A, B, X, Z, a, b, K = sympy.symbols("A B X Z a b K")
DECAY = Reaction(X, None, X)


def rates(reactants, products, law, reversible, others=(), total=10):
    reactions = [Reaction(reactants, products, law, "J", reversible), *others]
    network = Network("n", reactions, {A: 20, B: 0, X: 0, Z: 0}, {a: 2, b: 0.5, K: total})
    return [step.rate for step in network.steps if step.name.startswith("J")]


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize(
    ("reactants", "products", "forward", "backward"),
    [
        (None, X, a, b * X),
        (None, X, a / (1 + A), b * X),
        (X, None, b * X, a),
        (A, B, a * A, b * B),
        (2 * A, B, a * A * (A - 1), b * B),
        (None, X, a * X, b * X**2),
    ],
)
def test_net_rates_are_split(reactants, products, forward, backward, reversible):
    assert rates(reactants, products, forward - backward, reversible) == [forward, backward]


@pytest.mark.parametrize("reversible", [True, False])
@pytest.mark.parametrize(
    "law",
    [
        a * (K - X),
        a * X * (X - 1),
        a * X * (X - 1) * (X - 2),
        a * (1 - X**2 / (K**2 + X**2)),
        a - a * X / (K + X),
    ],
)
def test_laws_that_no_count_turns_negative_stay_whole(law, reversible):
    assert rates(None, X, law, reversible, [DECAY]) == [law]


@pytest.mark.parametrize(
    ("law", "others"),
    [
        (a * (K - X), []),
        (a * K - a * X, [DECAY]),
        (a * X * (1 - X / K), [DECAY]),
        (a * X - a * X**2 / K, [DECAY]),
        (a * (K - X - Z), [Reaction(X, Z, X), Reaction(Z, X, Z)]),
        (a * (1 - b * X / (K + X)), [DECAY]),
    ],
)
def test_a_one_way_law_that_stops_by_itself_stays_whole(law, others):
    assert rates(None, X, law, False, others) == [law]


def test_a_total_that_is_not_whole_is_overshot():
    assert rates(None, X, a * (K - X), False, [DECAY], total=10.5) == [a * K, a * X]


@pytest.mark.parametrize("arrow", ["=>", "->"])
def test_a_net_rate_has_the_noise_of_both_directions(model, arrow):
    network = model(f"{arrow} rna; make - lose*rna; make = 21.3; lose = 0.47; rna = 0")
    assert_follows(symscm.sample(network, 5000, seed=0)["rna"], stats.poisson(21.3 / 0.47))
    answer = symscm.counterfactual(network, {"rna": 50}, {"make": 10}, 4000, seed=0)
    assert answer.samples["rna"].mean() == pytest.approx(50 * 10 / 21.3, abs=0.25)


def test_a_law_that_a_modifier_makes_negative_at_the_start_is_split():
    others = [DECAY, Reaction(A, B, A)]
    assert rates(None, X, X * (a - b * A), False, others) == [a * X, b * A * X]
    assert rates(None, X, X * (a - b * B), False, others) == [X * (a - b * B)]


def test_a_total_that_another_reaction_passes_stops_nothing():
    law, others = a * X * (K - X - Z), [Reaction(X, Z, X), Reaction(None, Z, Z * (K - X - Z))]
    assert rates(None, X, law, False, others) == [law]
    assert len(rates(None, X, law, False, [*others, Reaction(None, Z, a)])) == 2
