"""The Pyro models of scm.py, under the handlers of Pyro and ChiRho."""

import numpy as np
import pyro
import pytest
import torch
from chirho.counterfactual.handlers import MultiWorldCounterfactual
from chirho.indexed.handlers import IndexPlatesMessenger
from chirho.indexed.ops import IndexSet, gather
from chirho.interventional.handlers import do as chirho_do
from chirho.observational.handlers import condition as chirho_condition
from chirho.observational.handlers.predictive import BatchedLatents
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO
from pyro.infer.autoguide import AutoNormal, init_to_median
from scipy import stats

import symscm
from symscm.queries.compiling import scm_of
from tests.oracles import assert_follows
from tests.runtime.scm.cascade import CELL, chance_of_k, chance_of_k2, gaussian_step, tensors


@pytest.fixture
def scm(mapk):
    return scm_of(mapk)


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


def test_nuts_with_a_prior_on_a_rate_survives_rates_that_underflow(scm):
    cells = scm.sample(200, method="gaussian", seed=0)

    def with_prior():
        rate = pyro.sample("v_act_K2_K3", pyro.distributions.LogNormal(-1.5, 1.0))
        with pyro.plate("cells", 200):
            scm.model({"v_act_K2_K3": rate})

    conditioned = pyro.condition(with_prior, {name: cells[name] for name in CELL})
    chain = MCMC(NUTS(conditioned), 60, 40, disable_progbar=True)
    chain.run()
    rates = chain.get_samples()["v_act_K2_K3"]
    # Each cell tells the logarithm of the rate with a variance of 1 / (T theta (1 - theta)).
    assert rates.mean().item() == pytest.approx(0.1, abs=4 * 0.1 / (200 * 20) ** 0.5)
    assert 0.0008 < rates.std().item() < 0.003


def worlds(model, observed, actions, cells=500):
    """The amounts in the factual world, and in the one with every action."""
    with (
        MultiWorldCounterfactual(first_available_dim=-2),
        chirho_do(actions=actions),
        chirho_condition(data=observed),
        pyro.plate("cells", cells, dim=-1),
    ):
        amounts = model()
        chosen = [IndexSet(**{name: {world} for name in actions}) for world in (0, 1)]
        return [{k: gather(x, world).squeeze() for k, x in amounts.items()} for world in chosen]


def test_chirho_gives_the_counterfactual(scm):
    _, other = worlds(scm.model, tensors(CELL), tensors({"K3": 25}))
    assert other["K"].numpy() == pytest.approx(85.014213)


def test_chirho_gives_the_quantile_counterfactual_of_counts(scm):
    _, other = worlds(scm.generative_model, tensors(CELL), tensors({"K3": 25}), 5000)
    assert_follows(other["K"], {84: 0.069275, 85: 0.897461, 86: 0.033263})


@pytest.mark.parametrize("name", ["model", "generative_model"])
@pytest.mark.parametrize("observed", [CELL, {"K3": 50.0}])
def test_a_null_intervention_in_chirho_changes_nothing(scm, name, observed):
    factual, other = worlds(getattr(scm, name), tensors(observed), tensors({"K3": 50}))
    for species in CELL:
        assert other[species].numpy() == pytest.approx(factual[species].numpy())
        assert (factual[species] == observed.get(species, factual[species])).all()


def test_chirho_shares_the_noise_of_unobserved_sites(scm):
    factual, other = worlds(scm.model, tensors({"K3": 50}), tensors({"K3": 25}))
    expected = gaussian_step(factual["K2"], chance_of_k2(50), chance_of_k2(25))
    assert other["K2"].numpy() == pytest.approx(expected.numpy())
    assert stats.kstest(factual["K2"], stats.norm(500 / 7, (1000 / 49) ** 0.5).cdf).pvalue > 1e-4


def test_a_trace_under_chirho_shows_both_worlds(scm):
    with (
        pyro.poutine.trace() as tracer,
        MultiWorldCounterfactual(),
        chirho_do(actions=tensors({"K3": 25})),
    ):
        amounts = chirho_condition(data=tensors({"K3": 50, "K": 88}))(scm.model)()
    for name in ("K2", "K"):
        assert tracer.trace.nodes[name]["value"].equal(amounts[name]) and amounts[name].numel() == 2
    k2 = amounts["K2"].ravel()[0].item()
    chances = np.array([0.5, chance_of_k2(50), chance_of_k(k2)])
    density = stats.norm.logpdf([50, k2, 88], 100 * chances, np.sqrt(100 * chances * (1 - chances)))
    assert tracer.trace.log_prob_sum().item() == pytest.approx(density.sum())


def test_two_chirho_interventions_keep_the_world_in_which_only_the_first_acts(scm):
    actions = {"K3": torch.tensor(25.0), "K2": lambda amount: amount + 5}
    with (
        MultiWorldCounterfactual(),
        chirho_do(actions=actions),
        chirho_condition(data=tensors(CELL)),
    ):
        amounts = scm.model()
        first, both = (gather(amounts["K2"], IndexSet(K3={1}, K2={at})).item() for at in (0, 1))
    assert first == pytest.approx(gaussian_step(71, chance_of_k2(50), chance_of_k2(25)))
    assert both == pytest.approx(first + 5)


@pytest.mark.parametrize("fitted_in_both_worlds", [False, True])
def test_a_guide_replayed_under_chirho_gives_the_counterfactual(scm, fitted_in_both_worlds):
    observed, actions = tensors({"K3": 50, "K": 88}), tensors({"K3": 25})
    conditioned = chirho_condition(data=observed)(scm.model)

    def in_both_worlds():
        with MultiWorldCounterfactual(first_available_dim=-2), chirho_do(actions=actions):
            amounts = conditioned()
            return {name: gather(amounts[name], IndexSet(K3={1})).item() for name in CELL}

    guide = AutoNormal(
        in_both_worlds if fitted_in_both_worlds else conditioned, init_loc_fn=init_to_median
    )
    SVI(guide.model, guide, pyro.optim.Adam({}), Trace_ELBO()).step()
    drawn = pyro.poutine.trace(guide).get_trace()
    other, k2 = (
        pyro.poutine.replay(in_both_worlds, trace=drawn)(),
        drawn.nodes["K2"]["value"].item(),
    )
    assert other["K2"] == pytest.approx(gaussian_step(k2, chance_of_k2(50), chance_of_k2(25)))
    assert other["K"] == pytest.approx(gaussian_step(88, chance_of_k(k2), chance_of_k(other["K2"])))


def test_chirho_intervenes_on_an_input_in_single_precision(scm):
    _, other = worlds(
        scm.model, tensors(CELL, torch.float32), tensors({"E1": 1 / 3}, torch.float32)
    )
    assert other["K"].numpy() == pytest.approx(85.014213, rel=1e-6)


def test_chirhos_particles_are_not_taken_for_worlds(scm):
    with IndexPlatesMessenger(first_available_dim=-1), BatchedLatents(4000):
        cells = scm.model()
    noise = gaussian_step(cells["K2"], chance_of_k2(cells["K3"]), 0.5)
    assert stats.kstest(noise.ravel(), stats.norm(50, 5).cdf).pvalue > 1e-4


def test_a_handler_that_names_a_parameter_is_refused(scm):
    with pytest.raises(symscm.SymscmError, match="v_inh_K is no site"):
        pyro.do(scm.model, tensors({"v_inh_K": 3}))()


def test_a_handler_cannot_cut_a_gene_out_of_its_joint_distribution():
    scm = scm_of(symscm.load("telegraph"))
    with pytest.raises(symscm.SymscmError, match="do={'G'"):
        pyro.do(scm.generative_model, tensors({"G": 1}))()
    with pyro.plate("cells", 4000):
        assert_follows(scm.generative_model({"G": 1})["M"], stats.poisson(60))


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
