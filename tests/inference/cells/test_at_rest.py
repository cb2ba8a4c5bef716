"""Each likelihood against a closed form, and fits of networks that are far from Gaussian."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symscm
from symscm import Measurement, Scale, SymscmError
from tests.inference.experiments import true_value
from tests.inference.hard_models import GENE, HARD_MODELS, birth_death_law, gene_cells

BIRTH_DEATH = "=> X; k; X => ; X; X = 0; k = 3"


def hard(model, name, count=1000, seed=0):
    network = model(HARD_MODELS[name].text)
    return network, HARD_MODELS[name].cells(network, count, np.random.default_rng(seed))


def test_the_exact_likelihood_is_the_poisson_one(model):
    counts = np.random.default_rng(0).poisson(1.5, 200)
    fitted = symscm.fit(model(BIRTH_DEATH), pd.DataFrame({"X": counts}))
    assert fitted.method == "exact"
    value, gradient, information = fitted.likelihood.evaluate(np.log([2.0]))
    assert value == pytest.approx(stats.poisson.logpmf(counts, 2).sum(), abs=1e-2)
    assert [gradient[0], information[0, 0]] == pytest.approx([counts.sum() - 400, 400], rel=1e-4)


@pytest.mark.parametrize("log", [False, True])
def test_hidden_species_and_measurement_noise_are_summed_out(model, log):
    random, counts = np.random.default_rng(0), np.arange(int(log), 120)
    activity = stats.beta(2, 3).ppf((np.arange(4000) + 0.5) / 4000)
    law = stats.poisson.pmf(counts[:, None], 30 * activity).mean(-1)
    law, noise = law / law.sum(), 0.2 if log else 4.0
    centres = np.log(2 * counts) if log else 2 * counts
    readings = random.choice(centres, 300, p=law) + random.normal(0, noise, 300)
    result = symscm.check(
        model(GENE + "on = 2; off = 3; k = 30"),
        pd.DataFrame({"dye": np.exp(readings) if log else readings}),
        measurements={"dye": Measurement("M", 2, noise, log)},
        free=[],
    )
    expected = np.log(stats.norm.pdf(readings[:, None], centres, noise) @ law)
    assert result.fit.likelihood.of_each_row(np.zeros(0)) == pytest.approx(expected, abs=2e-3)
    assert not result.rejected


def test_the_gradient_matches_differences_of_whole_solutions(model):
    network, cells = hard(model, "stained gene", 200)
    cells["G"] = np.where(np.arange(200) % 2, np.nan, cells["stain"] > 60)
    fitted = symscm.fit(network, cells, measurements={"stain": Measurement("M")})
    point, evaluate = fitted.optimum.point + 0.03, fitted.likelihood.evaluate
    steps = 1e-3 * np.eye(len(point))
    expected = [(evaluate(point + h).value - evaluate(point - h).value) / 2e-3 for h in steps]
    assert evaluate(point).gradient == pytest.approx(expected, rel=2e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("name", "start"), [("ultrasensitive", 14), ("Schlögl", 9), ("Schlögl", 45)]
)
def test_switches_get_the_interval_of_their_exact_likelihood(model, name, start):
    network, cells = hard(model, name)
    (rate,) = network.rates
    result = symscm.check(network.with_parameters({rate: start}), cells)

    def law(x):
        if name == "ultrasensitive":
            return birth_death_law(
                lambda n: x * (200 - n) / (202 - n), lambda n: 10.5 * n / (2 + n), 200
            )
        return birth_death_law(
            lambda n: 0.15 * n * (n - 1) + x,
            lambda n: 0.0015 * n * (n - 1) * (n - 2) + 3.5 * n,
            250,
        )

    grid = network.values[rate] * np.linspace(0.95, 1.05, 2001)
    logs = np.array([np.log(law(x))[cells["X"]].sum() for x in grid])
    inside = grid[logs > logs.max() - stats.chi2.ppf(0.9, 1) / 2]
    row = result.fit.summary().loc[rate.name]
    assert [row.low, row.high] == pytest.approx(inside[[0, -1]], abs=0.06 * np.ptp(inside))
    assert row.status == "determined" and not result.rejected


@pytest.mark.parametrize("name", ["slow gene", "toggle", "bursty cascade"])
def test_rates_are_recovered_far_from_gaussian(model, name):
    network, cells = hard(model, name)
    start = network.with_parameters({k: 1.6 * network.values[k] for k in network.rates})
    fitted = symscm.fit(start, cells)
    assert fitted.method == ("moments" if name == "bursty cascade" else "exact")
    for label, row in fitted.summary(0.999).iterrows():
        assert row.status == "determined" and row.low < true_value(network, label) < row.high


def test_snapshots_of_a_switch_do_not_tell_time(model):
    _, cells = hard(model, "ultrasensitive")
    network = model("W => X; a*W/(2 + W); X => W; b*X/(2 + X); W = 200; X = 0; a = 10; b = 10")
    summary = symscm.fit(network, cells).summary()
    assert list(summary.dropna().index) == ["a / b"]
    assert summary.loc["a / b", "estimate"] == pytest.approx(10 / 10.5, rel=0.01)


def test_the_shape_of_a_law_is_tested_and_not_only_its_moments(model):
    """Two spikes with the mean and the variance of a Poisson law."""
    result = symscm.check(model(BIRTH_DEATH), pd.DataFrame({"X": [2, 6] * 100}))
    assert result.rejected
    assert result.fit.summary().loc["k", "status"] == "poor fit"
    assert "does not describe these data" in str(result.fit)


def test_a_cell_that_the_fit_cannot_explain_is_not_passed_over(model):
    counts = [*np.random.default_rng(0).poisson(3, 500), 400]
    fitted = symscm.fit(model(BIRTH_DEATH), pd.DataFrame({"X": counts}))
    assert not fitted.describes_data and "all but rules out" in str(fitted)


def test_independent_parts_each_get_their_own_likelihood(model):
    random = np.random.default_rng(0)
    network = model(GENE + "on = 0.1; off = 0.3; k = 20; => B; b; B => ; B; B = 0; b = 1e8")
    cells = gene_cells(0.1, 0.3, 20)(network, 500, random).assign(B=random.poisson(2e8, 500))
    result = symscm.check(network, cells)
    assert sorted(result.fit.method.split("+")) == ["exact", "gaussian"] and not result.rejected
    found = result.fit.summary()["estimate"]
    assert found[["k", "b"]].tolist() == pytest.approx([20, 2e8], rel=0.08)


def test_where_no_likelihood_holds_the_fit_is_refused(model):
    toggle = "=> U; a/(1 + (V/1000)^2); U => ; U; => V; a/(1 + (U/1000)^2); V => ; V; "
    random = np.random.default_rng(0)
    cells = pd.DataFrame(random.poisson([[4791, 209], [209, 4791]] * 50), columns=["U", "V"])
    with pytest.raises(SymscmError, match="No likelihood holds.*several stable states"):
        symscm.check(model(toggle + "U = 1; V = 0; a = 5000"), cells, free=[])


def test_compare_sees_bursts_that_two_moments_would_miss(model):
    network, cells = hard(model, "slow gene")
    rival = model("=> M; s + r*M; M => ; M; M = 0; s = 1; r = 0.7", "copying")
    table = symscm.compare({"copying": rival, "gene": network}, cells)
    assert table["verdict"].to_dict() == {"gene": "best", "copying": "worse"}


def test_predictions_of_a_switch_come_from_its_whole_law(model):
    network, cells = hard(model, "Schlögl", 5000)
    row = symscm.fit(network, cells, 0).predict({"k": Scale(0.9)}, 0.999).loc["X"]
    law = birth_death_law(
        lambda x: 0.15 * x * (x - 1) + 18, lambda x: 0.0015 * x * (x - 1) * (x - 2) + 3.5 * x, 250
    )
    counts = np.arange(len(law))
    assert row.low < law @ counts < row.high < row.low + 8
    assert row.sd == pytest.approx(np.sqrt(law @ counts**2 - (law @ counts) ** 2), rel=0.05)
