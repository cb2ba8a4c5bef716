"""Blocks without a closed form, against the master equation and closed forms."""

import numpy as np
import pyro
import pytest
import torch
from scipy import stats

import symscm
from symscm.queries.compiling import scm_of
from tests.oracles import assert_follows, master_equation
from tests.runtime.scm.cascade import tensors


def test_a_chain_abducts_outside_its_first_table(model):
    scm = scm_of(model("=> X; k; X => ; X^2/(X + 1e-9); k = 5; X = 0"))
    counts = scm.counterfactual({"X": 90}, {"k": 7}, 500, "quantile", seed=0)["X"].numpy()
    tail = stats.poisson.logsf(np.arange(200), 7)
    low, high = (np.argmax(tail <= stats.poisson.logsf(count, 5)) for count in (89, 90))
    assert low <= counts.min() and counts.max() <= high


TWO_STAGE = "=> M; 4; M => ; 4*M; => P; k*M; P => ; P; M = 0; P = 0; k = 9"


@pytest.mark.parametrize(
    "text",
    [
        TWO_STAGE,
        "Goff => G; Goff; G => Goff; 2*G; => M; 15*G; M => ; M; Goff = 1; G = 0; M = 0",
        "=> A; 5; A => 2 A; 0.5*A; A => ; A; A = 0",
        "=> A; 1; A => ; A; => B; 1; B => ; B; A + B => C; A*B; C => A + B; C; A = 0; B = 0; C = 0",
        "A + B => C; 0.1*A*B; C => A + B; C; A = 12; B = 7; C = 0",
    ],
)
def test_counts_follow_the_master_equation(model, text):
    network = model(text)
    names, states, chances = master_equation(network, cap=12 if "C = 0" in text else 90)
    cells = scm_of(network).sample(20_000, method="quantile", seed=0)
    weights = 1000 ** np.arange(len(names))  # a number for each state
    drawn = np.stack([cells[name].numpy() for name in names], -1) @ weights
    assert_follows(drawn, dict(zip((states @ weights).tolist(), chances.clip(1e-300), strict=True)))


@pytest.mark.parametrize("cell", [{"M": 0, "P": 9}, {"M": 1, "P": 75}, {"M": 16, "P": 9}])
def test_no_cell_of_a_joint_distribution_is_impossible(model, cell):
    scm = scm_of(model(TWO_STAGE))
    answer = scm.counterfactual(cell, {"k": 9.001}, 200, "quantile", seed=0)
    assert answer["P"].median() == cell["P"]


def test_the_master_equation_has_a_likelihood_with_a_gradient(model):
    network, cell = model(TWO_STAGE), tensors({"M": 2, "P": 13})

    def exact(rate):
        names, states, chances = master_equation(network.with_parameters({"k": rate}))
        return np.log(chances[(states == [cell[name].item() for name in names]).all(-1)].item())

    rate = torch.tensor(9.0, dtype=torch.float64, requires_grad=True)
    conditioned = pyro.condition(scm_of(network).generative_model, cell)
    likelihood = pyro.poutine.trace(conditioned).get_trace({"k": rate}).log_prob_sum()
    likelihood.backward()
    assert likelihood.item() == pytest.approx(exact(9), rel=1e-5)
    assert rate.grad.item() == pytest.approx((exact(9.01) - exact(8.99)) / 0.02, rel=1e-3)


def test_a_closed_form_gives_way_to_its_solver_where_it_does_not_hold():
    gene = symscm.load("telegraph")
    names, states, chances = master_equation(
        gene.replace(species={"Goff": 2, "G": 0, "M": 0}), cap=200
    )
    law = np.bincount(states[:, names.index("M")], chances.clip(1e-300))
    cells = scm_of(gene).sample(10_000, {"Goff": symscm.Initial(2)}, "quantile", seed=0)
    assert_follows(cells["M"], dict(enumerate(law)))


def test_the_gaussian_method_has_the_exact_moments_of_a_bursty_gene():
    counts = scm_of(symscm.load("telegraph")).sample(40_000, method="gaussian", seed=0)["M"]
    assert (counts.mean().item(), counts.var().item()) == pytest.approx((20, 220), rel=0.03)


def test_a_gaussian_block_gives_counts_within_its_totals():
    cells = scm_of(symscm.load("feedback")).sample(3000, {"v_inh_B": 200}, "quantile", seed=0)
    table = torch.stack(list(cells.values()))
    assert (table % 1 == 0).all() and table.min() == 0 and table.max() == 100


def test_where_nothing_fires_a_pool_stays_as_it_started(model):
    scm = scm_of(model("A => B; u*A; B => A; u*B; X => ; u*X; A = 7; B = 3; X = 4; u = 1"))
    cells = scm.sample(3, {"u": torch.tensor([0.0, 0.0, 1.0])}, "quantile", seed=0)
    assert cells["B"][:2].tolist() == [3, 3] and cells["X"].tolist() == [4, 4, 0]


def test_the_gaussian_method_has_the_exact_moments_behind_a_threshold(model):
    network = model(
        "=> X; k; X => ; X; => Y; piecewise(10, X > 6, 0); Y => ; Y; X = 0; Y = 0; k = 5"
    )
    rate = torch.tensor(5.0, dtype=torch.float64, requires_grad=True)
    mean = scm_of(network).means({"k": rate})["Y"]
    mean.backward()
    assert mean.item() == pytest.approx(10 * stats.poisson.sf(6, 5), rel=1e-4)
    assert rate.grad.item() == pytest.approx(10 * stats.poisson.pmf(6, 5), rel=1e-3)


def test_a_hold_that_cuts_a_joint_block_apart_restores_its_exact_laws():
    cells = scm_of(symscm.load("mapk_double")).sample(8000, {"K2pp": 5}, "quantile", seed=0)
    assert_follows(cells["Kpp"], stats.binom(100, 0.15**2 / (1 + 0.15 + 0.15**2)))


def test_continuous_variables_have_no_noise_and_pass_gradients_on(model):
    scm = scm_of(
        model("u' = a - 0.5*u; w' = -2*u - w; => X; -w; X => ; 4*X; u = 0; w = 0; X = 0; a = 30")
    )
    cells = scm.sample(4000, method="quantile", seed=0)
    assert (cells["u"].numpy(), cells["w"].numpy()) == (pytest.approx(60), pytest.approx(-120))
    assert_follows(cells["X"], stats.poisson(30))
    assert scm.means({"u": 10})["X"].item() == pytest.approx(5)

    def mean(supply):
        sites = pyro.poutine.trace(scm.pyro_model.generative_model)
        return sites.get_trace(scm.pyro_model.Parameters(a=supply)).nodes["X"]["fn"].mean

    supply = torch.tensor(30.0, requires_grad=True)
    mean(supply).backward()
    assert supply.grad.item() == pytest.approx(1)


def test_the_scm_of_a_network_with_events_is_that_after_the_last_one(model):
    text = """=> X; k; X => ; X*X/(X + 1e-9); => Y; 7*(time > 2); Y => ; Y; X = 0; Y = 0; k = 1
    dose = 12; at (time > 5): k = dose"""
    scm = scm_of(model(text))
    assert_follows(scm.sample(4000, {"dose": 4}, "quantile", seed=0)["X"], stats.poisson(4))
    assert scm.means({"dose": 4})["X"].item() == pytest.approx(4)
    with pyro.plate("cells", 4000):
        cells = scm.pyro_model.generative_model()
    assert_follows(cells["X"], stats.poisson(12))
    assert_follows(cells["Y"], stats.poisson(7))
    assert not hasattr(scm.pyro_model.DEFAULTS, "dose")


def test_a_chain_stops_without_a_catalyst_that_its_law_does_not_read(model):
    scm = scm_of(model("=> E; 90; E => ; E; E => E + X; 6; X => ; X^2/(X + 1e-9); E = 1; X = 0"))
    assert [scm.means({"E": amount})["X"].item() for amount in (0, 2)] == pytest.approx([0, 6])


def test_rates_that_are_plain_numbers_keep_their_precision(model):
    assert scm_of(model("=> X; 10; X => ; 3*X; X = 0")).means()["X"].item() == 10 / 3


def test_states_that_molecules_leave_for_good_are_empty(model):
    scm = scm_of(model("A => B; A; B => C; B; A => D; 2*A; D => C; D; A = 9; B = 1; C = 0; D = 1"))
    assert {name: x.item() for name, x in scm.means().items()} == {"A": 0, "B": 0, "C": 11, "D": 0}
    assert scm.pyro_model.generative_model()["C"] == 11
