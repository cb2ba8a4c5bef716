import functools

import numpy as np
import pytest
from scipy import stats

import symscm
from symscm import Prior, Scale, SymscmError

GENE = "=> X; k; X => ; g*X; k = 1000; g = 1; X = 0"
CELL = {"K3": 50, "K2": 71, "K": 88}


def mean_of(answer, name):
    return answer.samples[name].mean().item()


def test_an_ordinary_cell_is_answered_by_the_model_alone(mapk):
    answer = symscm.counterfactual(mapk, CELL, {"K3": 25}, seed=0)
    trusting = symscm.counterfactual(mapk, CELL, {"K3": 25}, seed=0, prior=Prior(0, 0))
    assert answer.explanations.empty and answer.samples.equals(trusting.samples)


@pytest.mark.parametrize(
    ("doubted", "do", "mean"),
    [("k", {"k": 500}, 500), ("k", {"k": Scale(0.5)}, 1000), ("g", {"k": 500}, 1000)],
)
def test_a_value_is_that_value_and_scale_multiplies_the_cells_own(model, doubted, do, mean):
    prior = Prior(rates={doubted: 0.1})
    answer = symscm.counterfactual(model(GENE), {"X": 2000}, do, 4000, seed=0, prior=prior)
    assert mean_of(answer, "X") == pytest.approx(mean, rel=0.01)
    assert answer.explanations.loc[doubted].tolist() == pytest.approx(
        [1, 2 if doubted == "k" else 0.5], rel=0.01
    )


def test_weights_follow_the_prior_where_the_cell_cannot_tell(model):
    prior = Prior(rates={"k": 0.09, "g": 0.03})
    answer = symscm.counterfactual(model(GENE), {"X": 2000}, {"k": 500}, seed=0, prior=prior)
    assert answer.explanations["weight"].to_dict() == pytest.approx(
        {"k": 0.75, "g": 0.25}, abs=0.01
    )


def test_a_rate_that_is_a_plain_number_can_be_doubted(model):
    answer = symscm.counterfactual(
        model("=> X; 1000; X => ; g*X; g = 1; X = 0"), {"X": 2000}, {"g": 2}, seed=0
    )
    low, high = answer.summary().loc["X", ["low", "high"]]
    assert low < 520 and high > 980


def test_the_inactive_form_settles_the_total(mapk):
    answer = symscm.counterfactual(mapk, CELL | {"K": 132, "K_off": 18}, {"K3": 25}, seed=0)
    assert answer.explanations.loc["total of K"].tolist() == pytest.approx([1, 1.5])
    assert (answer.samples["K"] + answer.samples["K_off"] == 150).all()


@pytest.mark.parametrize("options", [{"prior": Prior(totals=0)}, {"method": "quantile"}, {}])
def test_a_count_that_no_explanation_allows_is_refused(mapk, options):
    with pytest.raises(SymscmError, match="impossible.*total of 100"):
        symscm.counterfactual(mapk, {"K": 130 if options else 900}, {"K3": 25}, **options)


def test_two_changes_at_once(model):
    network = model(GENE + "; => Y; c*X; Y => ; d*Y; c = 1; d = 1; Y = 0")
    answer = symscm.counterfactual(network, {"X": 1500, "Y": 700}, {"g": Scale(2)}, seed=0)
    assert list(answer.explanations.index) == ["several rates and totals"]
    assert [mean_of(answer, name) for name in "XY"] == pytest.approx([750, 350], rel=0.03)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Prior(rates=0.7, totals=0.7), "less than 1"),
        (lambda: Prior(spread=0), "positive"),
        (lambda: Prior(rates={"v_inh_k": 0.1}), "Did you mean v_inh_K"),
        (lambda: 0.1, "Give a Prior"),
    ],
)
def test_bad_priors(mapk, make, message):
    with pytest.raises(SymscmError, match=message):
        symscm.counterfactual(mapk, CELL, {"K3": 25}, prior=make())


def poisson_cells(mean, count, above=0.0):
    """Evenly spaced quantiles of a Poisson count, from a given one up."""
    return stats.poisson.ppf(above + (1 - above) * (np.arange(count) + 0.5) / count, mean)


def test_a_batch_shows_a_change_that_none_of_its_cells_does(model):
    cells, prior = poisson_cells(1030, 60), Prior(rates={"k": 0.1})
    answer = symscm.counterfactual(model(GENE), {"X": cells}, {"k": 500}, seed=0, prior=prior)
    assert mean_of(answer, "X") == pytest.approx(500, abs=2)  # as the model stands, 515
    assert answer.explanations["factor"].tolist() == pytest.approx([1.03] * 60, abs=0.003)


def test_an_outlier_neither_shares_that_change_nor_hides_it(model):
    cells, prior = np.append(poisson_cells(1030, 60), 2000), Prior(rates={"k": 0.1})
    answer = symscm.counterfactual(model(GENE), {"X": cells}, {"k": 500}, 100, seed=0, prior=prior)
    assert answer.explanations["factor"].tolist() == pytest.approx([1.03] * 60 + [2], rel=0.01)


@pytest.mark.parametrize(
    "cells",
    [
        poisson_cells(1000, 60),
        poisson_cells(1000, 60, above=0.6)[:-3],
        np.full(60, 1040),
        poisson_cells(1030, 12)[:-1],
    ],
    ids=["true", "picked", "copied", "few"],
)
def test_other_batches_share_no_change(model, cells):
    answer = symscm.counterfactual(model(GENE), {"X": cells}, {"k": 500}, seed=0)
    assert answer.explanations.empty


def test_a_change_in_some_cells_is_theirs_alone(model):
    cells = np.append(poisson_cells(1000, 40), poisson_cells(1300, 10))
    answer = symscm.counterfactual(model(GENE), {"X": cells}, {"k": 500}, 100, seed=0)
    assert answer.explanations.index.unique("case").tolist() == list(range(40, 50))


def test_among_many_ordinary_cells_it_takes_more_to_surprise(model):
    cells = np.append(poisson_cells(1000, 2000), [1125, 1250])
    ask = functools.partial(symscm.counterfactual, model(GENE), do={"k": 500}, draws=20, seed=0)
    assert not ask({"X": 1125}).explanations.empty
    assert ask({"X": cells}).explanations.index.unique("case").tolist() == [2001]
