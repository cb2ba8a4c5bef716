"""Samples and counterfactuals of scm.py."""

import numpy as np
import pytest
import torch
from scipy import stats

import symscm
from symscm.queries.compiling import scm_of
from tests.oracles import assert_follows
from tests.runtime.scm.cascade import CELL, chance_of_k2


@pytest.fixture
def scm(mapk):
    return scm_of(mapk)


def exact_partial_law():
    """K2 under do(K3=25), given only K2 = 58, by enumeration."""
    law = np.zeros(101)
    cuts = np.append(0, stats.binom.cdf(np.arange(101), 100, chance_of_k2(25)))
    for k3 in range(1, 101):
        low, high = stats.binom.cdf([57, 58], 100, chance_of_k2(k3))
        law += stats.binom.pmf(k3, 100, 0.5) * np.diff(cuts.clip(low, high))
    return law / law.sum()


def test_a_partial_observation_by_importance_sampling(scm):
    answer = scm.counterfactual({"K2": 58}, {"K3": 25}, 20_000, "quantile", seed=0)
    found = np.bincount(answer["K2"].numpy().ravel().astype(int), minlength=101) / 20_000
    assert abs(found - exact_partial_law()).sum() / 2 < 0.02
    assert 20_000 < answer.effective_size.item() < 40_000


@pytest.mark.parametrize("inference", ["importance", "svi"])
def test_a_noisy_observation(scm, inference):
    k3 = scm.abduct(
        {"K3": [60, np.nan]}, 4000, "gaussian", 0, noise=5, inference=inference, steps=600
    ).factual["K3"]
    assert k3.mean(-1).tolist() == pytest.approx([55, 50], abs=0.7)
    assert k3.std(-1).tolist() == pytest.approx([12.5**0.5, 5], rel=0.15)


def test_a_noisy_count(scm):
    counts = np.arange(101)
    law = stats.binom.pmf(counts, 100, 0.5) * stats.norm.pdf(61.5, counts, 0.8)
    draws = scm.abduct({"K3": 61.5}, 20_000, seed=0, noise=0.8).factual["K3"].numpy().ravel()
    assert (
        abs(np.bincount(draws.astype(int), minlength=101) / 20_000 - law / law.sum()).sum() / 2
        < 0.02
    )


def test_cells_are_batched_with_their_own_interventions(scm):
    cells = {"K3": [50, 50, 50], "K2": [71, 62, 71], "K_off": [12, 7, 12]}
    answer = scm.counterfactual(cells, {"K3": torch.tensor([25, 25, 50])}, 2, "gaussian")
    assert answer["K"][:, 0].tolist() == pytest.approx([85.014213, 89.551982, 88])


@pytest.mark.parametrize("draws", [1, 2])
def test_few_draws_still_weigh_the_hidden_parent(scm, draws):
    counts = np.arange(101)
    law = stats.binom.pmf(counts, 100, 0.5) * stats.binom.pmf(62, 100, chance_of_k2(counts))
    k3 = scm.abduct({"K2": np.full(2000, 62)}, draws, seed=0).factual["K3"][:, 0]
    assert_follows(k3, dict(enumerate(law / law.sum())))


@pytest.mark.parametrize("method", ["auto", "quantile", "gaussian"])
def test_one_seed_gives_the_draws_of_the_library(mapk, scm, method):
    cells = symscm.sample(mapk, 50, {"K3": 25}, method, seed=3)
    assert scm.sample(50, {"K3": 25}, method, seed=3)["K"].tolist() == cells["K"].tolist()
    expected = symscm.counterfactual(mapk, {"K2": 65}, {"K3": 25}, 50, method, seed=3)
    answer = scm.counterfactual({"K2": 65}, {"K3": 25}, 50, method, seed=3)
    assert answer["K"].tolist() == expected.samples["K"].values.tolist()
    assert answer.factual["K"].tolist() == expected.factual["K"].values.tolist()


def test_the_default_method_takes_a_value_of_do_for_each_cell(scm):
    answer = scm.counterfactual(CELL, {"v_inh_K2": torch.tensor([20.0, 2.0, 20.0])}, 300, seed=0)
    assert answer["K2"].mean(-1).tolist() == pytest.approx([20, 71, 20], abs=1)
    assert (answer["K2"][1] == 71).all() and (answer.factual["K2"] == 71).all()


def test_the_default_method_answers_for_a_bursty_gene():
    scm = scm_of(symscm.load("telegraph"))
    counts = scm.sample(40_000, seed=0)["M"]
    assert counts.var().item() == pytest.approx(220, rel=0.03)
    assert (counts == 0).double().mean().item() == pytest.approx(0.033, abs=0.004)
    treated = scm.counterfactual({"M": 20}, {"on": 2}, 20_000, seed=0)["M"].numpy()
    assert treated.mean() == pytest.approx(28.9, abs=0.3)
    assert np.quantile(treated, [0.05, 0.95]) == pytest.approx([20, 47], abs=1)
