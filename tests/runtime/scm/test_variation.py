"""The generated SCM of cells that differ, against mixtures that are summed by hand."""

import shutil

import numpy as np
import pyro
import pytest
import torch
from scipy import stats

import symscm
from symscm import Scale
from tests.oracles import assert_alike, assert_follows
from tests.packages import import_file, on_the_librarys_runtime

FACTORS = np.linspace(0.05, 5, 4000)


def prior(cv):
    variance = np.log1p(cv**2)
    density = stats.lognorm(variance**0.5, scale=np.exp(-variance / 2)).pdf(FACTORS)
    return density / density.sum()


def law_of_k3(total=100, cv=0.25):
    counts = np.arange(5 * total)
    chances = stats.binom.pmf(counts[:, None], np.rint(total * FACTORS), 0.5) @ prior(cv)
    return dict(zip(counts, chances, strict=True))


@pytest.fixture(scope="module")
def cells():
    return symscm.load("mapk").with_variation({"v_inh_K": 0.3}, totals=0.25)


@pytest.fixture(scope="module")
def package(cells, tmp_path_factory):
    return symscm.generate(cells, tmp_path_factory.mktemp("cells"))


@pytest.fixture(scope="module")
def scm(package, tmp_path_factory):
    copy = shutil.copytree(package, tmp_path_factory.mktemp("copy") / "mapk")
    return import_file(on_the_librarys_runtime(copy) / "scm.py")


def test_every_model_of_counts_draws_the_mixture(scm, cells):
    with pyro.plate("cells", 5000):
        drawn = [scm.pyro_model.generative_model(), scm.generative_model()]
    with pyro.plate("cells", 5000):
        drawn.append(scm.structural_model())
    drawn += [
        scm.sample(5000, method="quantile", seed=0),
        symscm.sample(cells, 5000, method="quantile", seed=0),
    ]
    for each in drawn:
        assert_follows(np.asarray(each["K3"]), law_of_k3())
        assert_alike(np.asarray(each["K"]), np.asarray(drawn[0]["K"]))
    assert torch.equal(drawn[1]["K"] + drawn[1]["K_off"], (100 * drawn[1]["factor_K"]).round())


def test_the_gaussian_models_have_the_mixtures_variance(scm):
    with pyro.plate("cells", 4000):
        drawn = scm.model(), scm.pyro_model.twin_model({})
    for each in drawn:
        assert each["K3"].var().item() == pytest.approx(25 + 12.5**2, rel=0.08)
    assert scm.means()["K3"].item() == pytest.approx(50)


def test_twin_model_shares_the_factors_as_coupled_runs_do(scm, cells):
    do = {"v_inh_K": 3.0, "v_inh_K2": 4.0}
    with pyro.plate("cells", 2000):
        twins = scm.pyro_model.twin_model(do)
    factual, other = symscm.twins(cells, [40], do, 2000, seed=0)["K"].to_numpy()[:, :, 0]
    effects = (twins["K_cf"] - twins["K"]).numpy(), other - factual
    assert effects[0].mean() == pytest.approx(effects[1].mean(), abs=0.8)
    assert effects[0].std() == pytest.approx(effects[1].std(), rel=0.08)


def test_abduction_finds_the_posterior_of_a_factor(scm):
    seen = np.array([20, 50, 120])  # the last is above the average cell's total
    answer = scm.predict(scm.abduct({"K3": seen}, 4000, seed=0), {"v_inh_K3": Scale(3)})
    for at, count in enumerate(seen):
        posterior = prior(0.25) * stats.binom.pmf(count, np.rint(100 * FACTORS), 0.5)
        cumulative = np.cumsum(posterior) / posterior.sum()
        scores = np.interp(answer.factors["factor_K3"][at], FACTORS, cumulative)
        assert stats.kstest(scores, "uniform").statistic < 0.035
    assert torch.equal(answer["K3"] + answer["K3_off"], (100 * answer.factors["factor_K3"]).round())


@pytest.mark.parametrize(
    ("total", "observed"), [(100, ["K"]), (1e6, ["K3", "K2", "K"]), (1e8, ["K2"])]
)
def test_counterfactual_intervals_cover_cells_of_the_same_scm(mapk, total, observed):
    rates = {"v_act_K2_K3": 10 / total, "v_act_K_K2": 10 / total}
    amounts = {s: total if x == 100 else x for s, x in mapk.species.items()}
    network = mapk.with_parameters(rates).replace(species=amounts).with_variation(totals=0.25)
    do = {"v_inh_K2": Scale(5)}
    truth = symscm.counterfactual(network, {}, do, 200, "gaussian", seed=0)
    seen = {name: truth.factual[name].values[0] for name in observed}
    answer = symscm.counterfactual(network, seen, do, 200, "gaussian", seed=1)
    ranks = (answer.samples["K"].values < truth.samples["K"].values.T).mean(1)
    assert stats.kstest(ranks, "uniform").pvalue > 1e-3


def test_a_number_replaces_the_cells_own_rate_and_scale_multiplies_it(scm):
    noise = dict.fromkeys(["K3", "K2", "K", "factor_K3", "factor_K2", "factor_K"], 0)
    noise["factor_v_inh_K"] = 2
    own = scm.assign(noise, method="gaussian")["factor_v_inh_K"].item()
    for do, rate in ((1.0, 1.0), (Scale(2), 2 * own)):
        cell = scm.assign(noise, {"v_inh_K": do}, "gaussian")
        assert cell["K_off"] / cell["K"] == pytest.approx(rate / (0.1 * cell["K2"]))
    twins = scm.pyro_model.twin_model({"v_inh_K": 1.0})
    assert twins["K2_cf"] == twins["K2"] and twins["K_cf"] != twins["K"]


def test_a_cell_is_conditioned_on_in_pyro_alone(scm):
    conditioned = pyro.condition(scm.pyro_model.generative_model, {"K3": torch.tensor(75.0)})
    with pyro.plate("particles", 20_000):
        trace = pyro.poutine.trace(conditioned).get_trace()
    trace.compute_log_prob()
    found = trace.nodes["K3"]["log_prob"].softmax(0) @ trace.nodes["factor_K3"]["value"]
    posterior = prior(0.25) * stats.binom.pmf(75, np.rint(100 * FACTORS), 0.5)
    assert found.item() == pytest.approx(np.average(FACTORS, weights=posterior), rel=0.01)


def test_what_would_ignore_the_factors_is_refused(scm):
    with pytest.raises(ValueError, match="not drawn"):
        pyro.condition(scm.pyro_model.generative_model, {"v_inh_K": torch.tensor(2.0)})()
    with pytest.raises(ValueError, match="share the factors"):
        scm.pyro_model.twin_model({"cv_K": 0.5})
    with pytest.raises(symscm.SymscmError, match="SVI"):
        scm.abduct({"K": 80}, method="gaussian", inference="svi")


@pytest.mark.parametrize(
    ("file", "old", "new", "law"),
    [
        ("pyro_model.py", "T_K3: Value = 100.0", "T_K3: Value = 40.0", (40, 0.25)),
        ("pyro_model.py", "cv_K3: Value = 0.25", "cv_K3: Value = 0.1", (100, 0.1)),
        ("gillespie.py", '"factor_K3": 0.25', '"factor_K3": 0.1', (100, 0.1)),
        ("pyro_model.py", "log_normal(p.cv_K3)", "log_normal(0.1)", (100, 0.1)),
        ("pyro_model.py", "T_K3=p.T_K3 *", "T_K3=2 * p.T_K3 *", None),
    ],
)
def test_an_edit_is_followed_or_refused(package, tmp_path, file, old, new, law):
    folder = shutil.copytree(package, tmp_path / "mapk")
    text = (folder / file).read_text("utf-8")
    assert old in text
    (folder / file).write_text(text.replace(old, new), "utf-8")
    scm = import_file(folder / "scm.py")
    if law is None:
        with pytest.raises(symscm.SymscmError, match="own_parameters in pyro_model.py was edited"):
            scm.sample(10, method="quantile")
    else:
        assert_follows(scm.sample(4000, method="quantile", seed=0)["K3"], law_of_k3(*law))


@pytest.mark.parametrize(
    ("text", "cvs", "options"),
    [
        ("=> Y; a*(T - Y); Y => ; Y; Y = 0; T = 30; a = 2", {"T": 0.3}, {}),
        (
            "A + B => Y; k*A*B; Y => A + B; Y; A = 9; B = 6; Y = 5; k = 0.2",
            {"A": 0.3, ("B", "Y"): 0.6},
            {},
        ),
        (
            "X => Y; U*X; Y => X; Y; X = 0.3; Y = 0.1; species U = 0.02",
            {"U": 0.5, ("X", "Y"): 0.3},
            {"molecules_per_unit": 100},
        ),
    ],
    ids=["a total in a rate law", "a solved block", "converted units"],
)
def test_the_scm_agrees_with_exact_runs(model, tmp_path, text, cvs, options):
    network = model(text, **options).with_variation(cvs)
    scm = import_file(on_the_librarys_runtime(symscm.generate(network, tmp_path)) / "scm.py")
    runs = symscm.simulate(network, [15], runs=1500, seed=0)["Y"]
    assert_alike(scm.sample(1500, method="quantile", seed=1)["Y"], runs)
    with pyro.plate("cells", 1500):
        assert_alike(scm.pyro_model.generative_model()["Y"], runs)


def test_a_question_in_time_gives_the_librarys_draws(scm, cells):
    readings = {"glow": [[95.0, 130.0], [60.0, 85.0]]}
    options = {"time": [10, 20], "start": 25, "read": [30, 40, 90], "seed": 0, "draws": 50}

    def asked(module):
        do = {"E1": module.Schedule({25: 0.1, 50: None})}
        measurements = {"glow": module.Measurement("K3", scale=2, noise=0.05, log=True)}
        return {"observed": readings, "do": do, "measurements": measurements} | options

    answer, library = (
        scm.counterfactual(**asked(scm)),
        symscm.counterfactual(cells, **asked(symscm)),
    )
    assert answer["K"].shape == answer.factual["K"].shape == (2, 50, 3)
    assert np.array_equal(answer["K"], library.samples["K"])
    assert np.array_equal(answer.factors["factor_K3"], library.factors["factor_K3"])
    each_its_own = asked(scm) | {"do": {"E1": torch.tensor([1.0, 0.1])}}
    answer = scm.counterfactual(**each_its_own)
    effects = (answer["K3"] - answer.factual["K3"]).mean(1)[:, -1]
    assert effects[0] == 0 and effects[1] < -25
    assert answer.factors["factor_K3"].shape == (2, 50)


@pytest.mark.parametrize("method", ["auto", "quantile"])
def test_samples_come_with_their_factors(scm, method):
    drawn = scm.sample(300, method=method, seed=0)
    assert (drawn["K"] + drawn["K_off"] - 100 * drawn["factor_K"]).abs().max() <= 0.5
