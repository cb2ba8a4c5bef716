"""The generated scm.py, as users import it."""

import itertools

import mpmath
import numpy as np
import pyro
import pytest
import torch
from chirho.counterfactual.handlers import MultiWorldCounterfactual
from chirho.indexed.ops import IndexSet, gather
from chirho.interventional.handlers import do as chirho_do
from chirho.observational.handlers import condition as chirho_condition
from hypothesis import given, strategies as st
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_median
from scipy import special, stats

import symscm
from symscm.queries.compiling import scm_of
from symscm.runtime.scm.counts import BinomialCount, PoissonCount
from tests.oracles import assert_follows
from tests.packages import import_file

CELL = {"K3": 50.0, "K2": 71.0, "K": 88.0}


def tensors(values):
    return {name: torch.tensor(value, dtype=torch.float64) for name, value in values.items()}


@pytest.fixture(scope="module")
def scm(tmp_path_factory):
    return import_file(
        symscm.generate(symscm.load("mapk"), tmp_path_factory.mktemp("generated")) / "scm.py"
    )


@pytest.fixture(autouse=True)
def seeded():
    pyro.set_rng_seed(0)
    pyro.clear_param_store()


def chance_of_k2(k3):
    return k3 / (k3 + 20)


@pytest.mark.parametrize("name", ["generative_model", "structural_model"])
def test_pyro_do_on_the_count_models(scm, name):
    with pyro.plate("cells", 8000):
        cells = pyro.do(getattr(scm, name), tensors({"K3": 25}))()
    assert list(cells) == list(scm.SPECIES)
    assert_follows(cells["K2"], stats.binom(100, chance_of_k2(25)))
    assert cells["K3_off"] == 75


def test_predictive_and_do_on_an_input(scm):
    draws = Predictive(pyro.do(scm.model, tensors({"E1": 3})), num_samples=8000, parallel=True)()
    assert stats.kstest(draws["K3"].ravel(), stats.norm(75, 18.75**0.5).cdf).pvalue > 1e-4


def k3_given_k2(k2):
    """The posterior mean and sd in the Gaussian SCM, by quadrature."""
    k3 = np.linspace(20, 80, 2001)
    theta = chance_of_k2(k3)
    weights = stats.norm.pdf(k3, 50, 5) * stats.norm.pdf(
        k2, 100 * theta, np.sqrt(100 * theta * (1 - theta))
    )
    mean = np.average(k3, weights=weights)
    return mean, np.average((k3 - mean) ** 2, weights=weights) ** 0.5


def test_svi_and_nuts_find_the_posterior(scm):
    conditioned, (mean, sd) = (
        pyro.condition(scm.model, tensors({"K2": 58, "K": 85})),
        k3_given_k2(58),
    )
    guide = AutoNormal(conditioned, init_loc_fn=init_to_median, init_scale=3.0)
    svi = SVI(
        conditioned,
        guide,
        pyro.optim.ClippedAdam({"lr": 0.3, "lrd": 0.99}),
        Trace_ELBO(8, 0, vectorize_particles=True),
    )
    for _ in range(400):
        svi.step()
    assert guide.median()["K3"].item() == pytest.approx(mean, abs=0.6)
    chain = MCMC(NUTS(conditioned), 400, 100, disable_progbar=True)
    chain.run()
    draws = chain.get_samples()["K3"]
    assert (draws.mean().item(), draws.std().item()) == pytest.approx((mean, sd), abs=1.2)


def worlds(scm, observed, name):
    with (
        MultiWorldCounterfactual(first_available_dim=-2),
        chirho_do(actions=tensors({"K3": 25})),
        chirho_condition(data=tensors(observed)),
        pyro.plate("cells", 500, dim=-1),
    ):
        amounts = scm.model()
        return [gather(amounts[name], IndexSet(K3={world})).squeeze() for world in (0, 1)]


def test_chirho_gives_the_counterfactual(scm):
    assert worlds(scm, CELL, "K")[1].numpy() == pytest.approx(85.014213)


def test_chirho_shares_the_noise_of_unobserved_sites(scm):
    factual, other = worlds(scm, {"K3": 50}, "K2")
    assert np.corrcoef(factual, other)[0, 1] == pytest.approx(1)


@pytest.mark.parametrize(
    ("name", "data"),
    [("model", {"K_off": 3}), ("generative_model", {"K_off": 3}), ("structural_model", {"K": 3})],
)
def test_conditioning_never_silently_does_nothing(scm, name, data):
    with pytest.raises(scm.SymscmError, match="would do nothing"):
        pyro.condition(getattr(scm, name), tensors(data))()


def test_a_handler_cannot_silently_condition_where_it_should_cut_a_loop():
    scm = scm_of(symscm.load("feedback"))
    for handler in (pyro.do(data=tensors({"B": 20})), chirho_do(actions=tensors({"B": 20}))):
        with pytest.raises(symscm.SymscmError, match="do={'B'"), handler:
            scm.model()
    assert scm.model({"B": 20})["B"] == 20


def exact_partial_law():
    """K2 under do(K3=25), given only K2 = 58, by enumeration."""
    law = np.zeros(101)
    cuts = np.append(0, stats.binom.cdf(np.arange(101), 100, chance_of_k2(25)))
    for k3 in range(1, 101):
        low, high = stats.binom.cdf([57, 58], 100, chance_of_k2(k3))
        law += stats.binom.pmf(k3, 100, 0.5) * np.diff(cuts.clip(low, high))
    return law / law.sum()


def test_a_partial_observation_by_importance_sampling(scm):
    answer = scm.counterfactual({"K2": 58}, {"K3": 25}, 20_000, seed=0)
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


@given(st.sampled_from([1, 7, 100, 10**6, 10**12]), st.floats(1e-9, 1 - 1e-9))
def test_binomial_quantiles_match_scipy(total, chance):
    noise = torch.randn(300, dtype=torch.float64) * 1.5
    counts = BinomialCount(*tensors({"n": total, "p": chance}).values()).assign(noise).numpy()
    low, high = stats.binom.cdf([counts - 1, counts], total, chance)
    assert (
        (low - 1e-7 <= special.ndtr(noise.numpy())) & (special.ndtr(noise.numpy()) <= high + 1e-7)
    ).all()


@pytest.mark.parametrize(
    ("family", "count"),
    list(itertools.product(["binomial", "poisson"], [0, 3, 900, 2999, 6000, 9000])),
)
def test_abduction_is_exact_far_out_in_the_tails(family, count):
    count_tensor, n, p, mean = tensors({"k": count, "n": 9000, "p": 1 / 3, "m": 3000}).values()
    law = BinomialCount(n, p) if family == "binomial" else PoissonCount(mean)
    noise, log_chance = law.abduct(count_tensor, torch.zeros(200), np.random.default_rng(0))
    assert (law.assign(noise) == count).all()
    if family == "binomial":
        exact = (
            mpmath.binomial(9000, count) * mpmath.mpf(2) ** (9000 - count) / mpmath.mpf(3) ** 9000
        )
    else:
        exact = mpmath.exp(-3000) * mpmath.mpf(3000) ** count / mpmath.factorial(count)
    assert log_chance.item() == pytest.approx(float(mpmath.log(exact)), rel=1e-8)


def test_a_chain_abducts_outside_its_first_table(model):
    scm = scm_of(model("=> X; k; X => ; X^2/(X + 1e-9); k = 5; X = 0"))
    counts = scm.counterfactual({"X": 90}, {"k": 7}, 500, seed=0)["X"].numpy()
    tail = stats.poisson.logsf(np.arange(200), 7)
    low, high = (np.argmax(tail <= stats.poisson.logsf(count, 5)) for count in (89, 90))
    assert low <= counts.min() and counts.max() <= high


@pytest.mark.parametrize("draws", [1, 2])
def test_few_draws_still_weigh_the_hidden_parent(scm, draws):
    counts = np.arange(101)
    law = stats.binom.pmf(counts, 100, 0.5) * stats.binom.pmf(62, 100, chance_of_k2(counts))
    k3 = scm.abduct({"K2": np.full(2000, 62)}, draws, seed=0).factual["K3"][:, 0]
    assert_follows(k3, dict(enumerate(law / law.sum())))
