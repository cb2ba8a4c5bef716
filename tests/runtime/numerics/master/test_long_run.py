"""The long-run distribution, against closed forms and the oracle's own master equation."""

import numpy as np
import pytest
from scipy import special, stats

from symscm import NoEquilibriumError, SymscmError
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.master import (
    Limits,
    TooManyStatesError,
    equilibrium,
    estimated_states,
)
from symscm.runtime.observations import read_observations
from tests.oracles import master_equation

BIRTH_DEATH = "=> X; k; X => ; X; X = 0; k = 100"
TELEGRAPH = """Goff => G; on*Goff; G => Goff; off*G; => M; k*G; M => ; M
    Goff = 1; G = 0; M = 0; on = 1; off = 2; k = 60"""
THREE_POISSONS = """=> A; 6; A => B; A; B => C; 2*B; C => ; C; A = 0; B = 0; C = 0"""


def cells(noise=0.0, **columns):
    return read_observations(list(columns), columns, noise)


def marginal(found, name, world=0):
    return np.bincount(found.amounts(world)[name].astype(int), found.probabilities)


def distance(probabilities, law):
    """The total variation from a function of counts, which may have more of them."""
    return (probabilities - law(np.arange(len(probabilities)))).clip(0).sum()


@pytest.mark.parametrize("tolerance", [1e-2, 1e-6, 1e-10])
def test_the_error_is_a_bound(chain, tolerance):
    found = equilibrium(chain(BIRTH_DEATH), tolerance=tolerance)
    assert found.error <= tolerance
    # A millionth of the cells have only just started, which is part of the resolvent.
    assert distance(marginal(found, "X"), stats.poisson(100).pmf) <= found.error + 1e-6


@pytest.mark.parametrize(
    "text",
    [
        "2 A => B; A*(A-1); B => 2 A; B; A = 4; B = 0",
        "=> 2 X; 5; X => ; X; X = 0",
        "=> X; 3; 2 X => ; X^2; X = 0",
        "=> X; 1; X => ; 2; X = 0",
        "=> A; 3; => B; 2; A + B => ; A*B; A => ; A; B => ; B; A = 0; B = 0",
        TELEGRAPH.replace("60", "15"),
    ],
)
def test_it_agrees_with_the_oracle(chain, model, text):
    found = equilibrium(chain(text))
    names, states, chances = master_equation(model(text))
    for name, counts in zip(names, states.T, strict=True):
        own, exact = marginal(found, name), np.bincount(counts, chances, 1000)
        assert distance(own, exact.take) < 2e-5


def test_far_tails_are_right_on_both_sides(chain):
    counts = [0, 3, 30, 100, 250, 450]
    seen = cells(X=counts)
    logs = equilibrium(chain(BIRTH_DEATH), seen).log_likelihood(seen)
    assert logs == pytest.approx(stats.poisson(100).logpmf(counts), abs=1e-4)


def test_cells_on_their_way_do_not_pass_for_rare_ones(chain):
    text = "=> X; 0.01 + 30*X/(0.3 + X); X => ; X; X = 2"
    counts = np.arange(200)
    ratios = np.log(0.01 + 30 * counts / (0.3 + counts)) - np.log(counts + 1)
    exact = np.append(0, ratios.cumsum())
    seen = cells(X=[2, 30])
    logs = equilibrium(chain(text), seen).log_likelihood(seen)
    assert logs == pytest.approx(exact[[2, 30]] - special.logsumexp(exact), abs=1e-3)


def test_hidden_species_are_summed_out_of_noisy_and_missing_readings(chain):
    seen = cells({"M": 2.0}, M=[20.4, np.nan, 20.4, np.nan], G=[np.nan, 1, 0, np.nan])
    logs = equilibrium(chain(TELEGRAPH), seen).log_likelihood(seen)
    counts, shares = np.arange(150)[:, None], (np.arange(4000) + 0.5) / 4000
    read = stats.norm.pdf(20.4, counts, 2) * stats.poisson.pmf(counts, 60 * shares)
    either, off = ((read.sum(0) * stats.beta.pdf(shares, 1, b)).mean() for b in (2, 3))
    assert np.exp(logs) == pytest.approx([either, 1 / 3, off * 2 / 3, 1], rel=1e-4)


def test_extinction_is_an_outcome_with_a_chance(chain):
    found = equilibrium(chain("S => I; b*S*I/1000; I => S; I; S = 999; I = 1; b = 2"))
    odds = np.cumprod(1000 / (2 * (1000 - np.arange(1, 500))))
    assert marginal(found, "I")[0] == pytest.approx(odds.sum() / (1 + odds.sum()), abs=1e-4)


@pytest.mark.parametrize(("leak", "chance"), [(1e-4, 0.99), (1e-9, 0.001)])
def test_a_state_that_is_hardly_ever_left_is_permanent(chain, leak, chance):
    text = f"=> X; {leak} + 1000*X/(1 + X); X => ; X; X = 0"
    assert marginal(equilibrium(chain(text)), "X")[500:].sum() == pytest.approx(chance, rel=0.02)


def test_a_basin_that_the_rate_equations_miss_is_found(chain):
    found = equilibrium(chain("=> X; piecewise(300, X > 29, 10); X => ; X; X = 0"))
    assert 0.5 < marginal(found, "X")[200:].sum() < 0.9


def test_the_way_up_is_left_out_where_only_the_end_matters(chain):
    found = equilibrium(chain("=> X; 20000; X => ; X; X = 0"))
    assert found.states.min() > 18_000
    assert distance(marginal(found, "X"), stats.poisson(20000).pmf) < 1e-5


def test_the_choice_between_ends_survives_great_stiffness(chain):
    text = """A => B; 1e9*A; B => A; 1e9*B; A => C; A; B => D; 3*B; A = 6; B = 0; C = 0; D = 0"""
    assert distance(marginal(equilibrium(chain(text)), "C"), stats.binom(6, 0.25).pmf) < 1e-5


def test_three_dimensions_keep_their_tails(chain):
    seen = cells(A=[6, 25], B=[3, 0], C=[6, 20])
    found = equilibrium(chain(THREE_POISSONS), seen)
    exact = stats.poisson([6, 3, 6]).logpmf(seen.table("ABC")).sum(-1)
    assert found.log_likelihood(seen) == pytest.approx(exact, abs=1e-4)


def test_only_what_the_names_depend_on_is_followed(chain):
    text = TELEGRAPH + "; => P; 1e6*M; P => ; P; P = 0"
    assert list(chain(text, names=["M"]).rows[0]) == ["Goff", "G", "M"]
    assert list(chain(text, {"M": 3}, names=["P"]).rows[0]) == ["P"]


def test_a_held_state_pushes_molecules_on(chain):
    text = "A => B; A; B => A; B; B => C; B; C => B; 2*C; A = 30; B = 0; C = 0"
    found = equilibrium(chain(text, {"B": 6}))
    assert marginal(found, "B")[6] == pytest.approx(1)
    assert distance(marginal(found, "C"), stats.binom(24, 1 / 3).pmf) < 1e-5


def test_twins_differ_by_the_extra_births(chain):
    found = equilibrium(chain(BIRTH_DEATH, {}, {"k": 104}))
    effects = (found.amounts(1)["X"] - found.amounts(0)["X"]).astype(int)
    extra = np.bincount(effects, found.probabilities)
    assert distance(extra, stats.poisson(4).pmf) <= found.error <= 1e-3


def test_twins_are_right_given_a_very_rare_cell(chain):
    found = equilibrium(chain(BIRTH_DEATH, {"k": 20}, {"k": 10}), cells(X=[120]))
    given = found.probabilities * (found.amounts(0)["X"] == 120)
    law = np.bincount(found.amounts(1)["X"].astype(int), given / given.sum())
    assert distance(law, stats.binom(120, 0.5).pmf) <= found.error <= 1e-3


def test_other_rates_reuse_the_states_and_know_when_they_cannot(chain):
    found = equilibrium(chain(BIRTH_DEATH), tolerance=1e-12)
    near, far = (found.under([resolve(found.chain.equations, {"k": k})]) for k in (105, 200))
    assert near.states is found.states
    assert distance(marginal(near, "X"), stats.poisson(105).pmf) < 1e-5
    assert near.error < 1e-5 < 0.9 < far.error


@pytest.mark.parametrize("text", [BIRTH_DEATH, TELEGRAPH, THREE_POISSONS])
def test_the_size_is_estimated_within_a_small_factor(chain, text):
    assert 1 / 4 < equilibrium(chain(text)).projection.size / estimated_states(chain(text)) < 4


@pytest.mark.parametrize("limits", [Limits(states=100), Limits(work=1e5)])
def test_it_gives_up_at_its_limits(chain, limits):
    with pytest.raises(TooManyStatesError, match="Goff, G, M needs more than"):
        equilibrium(chain(TELEGRAPH), limits=limits)


@pytest.mark.parametrize("source", [1, 2])
def test_growth_without_bound_is_refused(chain, source):
    with pytest.raises(NoEquilibriumError, match="X grows without bound"):
        equilibrium(chain(f"=> X; {source}; X => ; 1; X = 0"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Make: => X; 10*cos(X); X => ; X; X = 0", "rate of reaction Make is negative"),
        (BIRTH_DEATH + "; Drop: at (X > 50): k = 2", "events, such as Drop"),
        ("Make: => X; 5*(time < 3); X => ; X; X = 0", "time changes a rate, as in reaction Make"),
        ("Half: => 0.5 X; 5; X => ; X; X = 0", "Half does not change X by a fixed whole number"),
        ("u' = 1 - u; u = 0; => X; u; X => ; X; X = 0", "u follows a rate rule"),
    ],
)
def test_what_is_no_chain_of_counts_is_refused_by_name(chain, text, cause):
    with pytest.raises(SymscmError, match=cause):
        equilibrium(chain(text))
