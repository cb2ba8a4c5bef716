"""A gradient of a counterfactual is right, or it is refused."""

import numpy as np
import pytest
import torch
from scipy import stats

import symscm
from symscm.queries.compiling import scm_of
from tests.runtime.scm.cascade import CELL, chance_of_k2


@pytest.fixture
def scm(mapk):
    return scm_of(mapk)


@pytest.mark.parametrize(
    ("source", "rate", "cell"),
    [
        ("mapk", "v_inh_K2", CELL),
        ("mapk_double", "v_inh_K2", {"K3": 50, "K2": 30, "K2p": 35, "K": 30, "Kp": 36}),
        ("feedback", "v_inh_B", {"S": 48, "A": 33, "B": 57, "C": 52}),
        ("A => B; v*A/(9 + A); B => A; 2*B/(9 + B); v = 1.5; A = 60; B = 0", "v", {"B": 18}),
        ("=> A; 9; A => B; A; B => ; v*B; v = 1.5; A = 0; B = 0", "v", {"A": 7, "B": 8}),
    ],
)
def test_counterfactuals_are_differentiable_in_the_rates(model, source, rate, cell):
    scm = scm_of(model(source) if "=>" in source else symscm.load(source))

    def outcome(before, after):
        return scm.counterfactual(cell, {rate: after}, 1, "gaussian", given={rate: before})[
            list(cell)[-1]
        ].sum()

    rates = [torch.tensor(value, dtype=torch.float64, requires_grad=True) for value in (1.5, 1.2)]
    assert torch.autograd.gradcheck(outcome, rates, eps=1e-5, atol=1e-5, rtol=1e-4)


def rate(value=0.1):
    return torch.tensor(value, dtype=torch.float64, requires_grad=True)


def moments_by_quadrature(activation, error):
    """The mean and variance of K2 under do(K3=25), given a reading of 60 for K2."""
    k3, noise = np.meshgrid(np.linspace(20, 80, 601), np.linspace(-8, 8, 801) if error else 0.0)
    before, after = chance_of_k2(k3, activation), chance_of_k2(25, activation)
    sd = np.sqrt(100 * before * (1 - before))
    if error:
        likelihood = stats.norm.pdf(noise) * stats.norm.pdf(60, 100 * before + sd * noise, error)
    else:
        noise, likelihood = (60 - 100 * before) / sd, stats.norm.pdf(60, 100 * before, sd)
    weights = stats.norm.pdf(k3, 50, 5) * likelihood
    k2 = 100 * after + noise * np.sqrt(100 * after * (1 - after))
    mean = np.average(k2, weights=weights)
    return np.array([mean, np.average((k2 - mean) ** 2, weights=weights)])


@pytest.mark.parametrize("error", [0.0, 3.0])
def test_the_gradient_counts_how_the_weights_change(scm, error):
    activation = rate()
    given = {"v_act_K2_K3": activation}
    k2 = scm.counterfactual(
        {"K2": 60}, {"K3": 25}, 200_000, "gaussian", 0, noise=error, given=given
    )["K2"]
    found = [
        torch.autograd.grad(x, activation, retain_graph=True)[0].item()
        for x in (k2.mean(), k2.var())
    ]
    expected = (
        moments_by_quadrature(0.1001, error) - moments_by_quadrature(0.0999, error)
    ) / 0.0002
    assert found[0] == pytest.approx(expected[0], rel=0.02)
    assert found[1] == pytest.approx(expected[1], abs=2)


def test_the_gradient_of_a_child_of_the_observed_species(scm):
    activation = rate()
    given = {"v_act_K2_K3": activation}
    answer = scm.counterfactual({"K2": 60}, {"K3": 25}, 100_000, "gaussian", 0, given=given)
    answer["K"].mean().backward()
    assert activation.grad.item() == pytest.approx(22.6, rel=0.03)


def test_a_statistic_whose_gradient_is_not_known_is_refused(scm):
    given = {"v_act_K2_K3": rate()}
    answer = scm.counterfactual({"K2": 60}, {"K3": 25}, 500, "gaussian", 0, given=given)
    with pytest.raises(symscm.SymscmError, match="only for means, variances"):
        answer["K"].quantile(0.9).backward()


@pytest.mark.parametrize(
    "options", [{}, {"method": "quantile"}, {"method": "gaussian", "inference": "svi"}]
)
def test_a_method_without_a_gradient_refuses_to_be_asked_for_one(scm, options):
    with pytest.raises(symscm.SymscmError, match="no gradient"):
        scm.counterfactual(CELL, {"K3": 25}, 10, given={"v_act_K2_K3": rate()}, **options)


def test_no_gradient_is_lost_on_the_way_to_the_data(scm):
    with pytest.raises(symscm.SymscmError, match="No gradient reaches"):
        scm.counterfactual({"K3": rate(50.0)}, {"v_inh_K2": rate(3.0)}, 10, "gaussian")
