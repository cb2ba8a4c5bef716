import pytest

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
