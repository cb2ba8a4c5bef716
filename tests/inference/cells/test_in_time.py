"""The likelihoods of cells in time and of cells that differ, against closed forms and exact runs."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import symscm
from symscm import Experiment, Measurement, Scale, Schedule, SymscmError
from symscm.inference.cells.master import STEP_ERROR
from symscm.inference.fitting.estimate import problem_of
from symscm.inference.reading import read_tables
from tests.inference.course_models import COURSE_MODELS, long_table, truth_of

BIRTH_DEATH = "=> X; k*dose; X => ; d*X; X = 0; dose = 1; d = 0.5; "


def likelihood_of(network, data, free=None, measurements=None):
    """The likelihood that holds at the network's own values, and their point."""
    problem = problem_of(network, read_tables(network, data, measurements), free)
    point = problem.unknowns.start
    return problem.likelihood_of([each.terms(problem, point) for each in problem.tables]), point


def slopes(function, point, step=1e-4):
    return [
        (function(point + h) - function(point - h)) / (2 * step) for h in step * np.eye(len(point))
    ]


def test_the_master_equation_follows_a_rate_that_fades_and_then_stops(model):
    """Counts stay Poisson. They have settled before time 0, and the time of the stop is fitted."""
    network = model(
        "=> X; k*(1 + dose*time*exp(-r*time))*piecewise(1, time < lag, 0); X => ; d*X; X = 0; "
        "k = 4; d = 0.5; r = 0.8; lag = 3; dose = 0"
    )
    times = np.repeat([0, 1, 2.5, 4, 6], 60)

    def means(point):
        k, d, r, lag = np.exp(point)
        made = np.minimum(times, lag)
        extra = 5 * k * (np.exp((d - r) * made) * ((d - r) * made - 1) + 1) / (d - r) ** 2
        return (k / d * np.exp(d * made) + extra) * np.exp(-d * times)

    counts = np.random.default_rng(0).poisson(means(np.log([4, 0.5, 0.8, 3])))
    cells = Experiment(pd.DataFrame({"time": times, "X": counts, "dose": 5}), before={})
    likelihood, point = likelihood_of(network, cells, ["k", "d", "r", "lag"])
    assert {term.method for term in likelihood.terms} == {"exact"}
    point = point + [0.1, -0.05, 0.1, 0.05]
    expected = stats.poisson.logpmf(counts, means(point))
    assert likelihood.of_each_row(point) == pytest.approx(expected, abs=STEP_ERROR)
    _, gradient, information = likelihood.evaluate(point)
    exact = slopes(lambda x: stats.poisson.logpmf(counts, means(x)).sum(), point)
    assert gradient == pytest.approx(exact, rel=1e-3)
    by_mean = np.array(slopes(means, point))
    assert information == pytest.approx(by_mean / means(point) @ by_mean.T, rel=2e-3)


def test_the_master_equation_follows_holds_and_knock_downs(model):
    network = model(
        "A => B; a*A; B => A; b*B; => X; k*B; X => ; X; A = 4; B = 0; X = 0; a = 1; b = 2; k = 5"
    )
    do = {"B": Schedule({1: 4, 2: None}), "k": Schedule({0: Scale(2), 3: None})}
    times = [0.5, 1, 1.5, 2.5, 4]
    runs = symscm.simulate(network, times, 20_000, 0, do)
    table = long_table(times, X=runs["X"][:40].to_numpy()).drop(columns="cell")
    likelihood, point = likelihood_of(network, Experiment(table, do=do))
    random = np.random.default_rng(0)
    for term, simulated in zip(likelihood.terms, runs["X"].T.to_numpy(), strict=True):
        assert term.method == "exact"
        assert stats.ks_2samp(term.draw(point, 50_000, random)[:, 0], simulated).statistic < 0.015


@pytest.mark.parametrize("time", [None, 1.5])
def test_few_molecules_in_cells_that_differ_get_the_exact_mixture(model, time):
    network = model(BIRTH_DEATH + "k = 2").with_variation({"k": 0.4})
    scores = stats.norm.ppf((np.arange(2000) + 0.5) / 2000)

    def means(point, scores):
        k, d, cv = np.exp(point)
        sd = np.sqrt(np.log1p(cv**2))
        return k / d * (1 - np.exp(-d * (time or np.inf))) * np.exp(sd * scores - sd**2 / 2)

    def logs(point):
        return np.log(stats.poisson.pmf(counts[:, None], means(point, scores)).mean(-1))

    random = np.random.default_rng(0)
    counts = random.poisson(means(np.log([2, 0.5, 0.4]), random.standard_normal(500)))
    table = pd.DataFrame({"X": counts} | ({"time": time} if time else {}))
    likelihood, point = likelihood_of(network, table, ["k", "d", "factor_k"])
    assert likelihood.terms[0].method == "exact"
    value, gradient, _ = likelihood.evaluate(point + 0.1)
    assert value == pytest.approx(logs(point + 0.1).sum(), abs=0.2)
    assert gradient == pytest.approx(
        slopes(lambda x: logs(x).sum(), point + 0.1), rel=0.03, abs=0.3
    )


@pytest.mark.parametrize(("k", "method"), [(200, "moments"), (2e7, "ode")])
def test_a_cells_readings_covary_by_its_factor_and_by_its_memory(model, k, method):
    network = model(BIRTH_DEATH + f"k = {k}").with_variation({"k": 0.1})
    times, noise = np.array([0, 0.5, 1, 3, 4]), k / 40
    do = {"dose": Schedule({0: 2, 2: 0})}

    def law(point):
        k, d, cv = np.exp(point)
        risen = k / d * (2 - np.exp(-d * np.minimum(times, 2)))
        mean = risen * np.exp(-d * (times - 2).clip(0))
        earlier = np.minimum(*np.indices((5, 5)))
        memory = mean[earlier] * np.exp(-d * abs(times - times[:, None]))
        covariance = memory + cv**2 * np.outer(mean, mean) + noise**2 * np.eye(5)
        return stats.multivariate_normal(mean + 30, covariance)

    readings = law(np.log([k, 0.5, 0.1])).rvs(50, 0)
    cells = Experiment(long_table(times, glow=readings), do=do, before={})
    glow = {"glow": Measurement("X", 1, noise, background=30)}
    likelihood, point = likelihood_of(network, cells, ["k", "d", "factor_k"], glow)
    assert likelihood.terms[0].method == method
    point = point + [0.02, -0.03, 0.1]
    assert likelihood.of_each_row(point) == pytest.approx(law(point).logpdf(readings), abs=0.03)
    exact = slopes(lambda x: law(x).logpdf(readings).sum(), point)
    assert likelihood.evaluate(point).gradient == pytest.approx(exact, rel=0.02, abs=0.1)


@pytest.mark.parametrize(("first", "cells"), [(1.0, 100), (0.5, 1000)])
def test_moments_of_a_nonlinear_course_match_exact_runs(mapk, first, cells):
    """Totals differ, and a species is held for a while.

    Early on there are few molecules under the logarithm, and for many cells exact runs correct that.
    """
    network, times = mapk.with_variation({"K3": 0.2, "K": 0.2}), [first, 2, 3, 6]
    do = {"K2": Schedule({2.5: 20, 4: None}), "E1": 3}
    runs = symscm.simulate(network, times, 20_000, 0, do)
    readings = np.stack([np.log(2 * runs["K"] + 10), runs["K3"]], -1)
    table = long_table(times, dye=np.exp(readings[:cells, :, 0]), K3=readings[:cells, :, 1])
    dye = {"dye": Measurement("K", 2, 1e-3, log=True, background=10)}
    likelihood, point = likelihood_of(network, Experiment(table, dye, do=do))
    assert likelihood.terms[0].law.correction[0].any() == (cells == 1000)
    mean, covariance = likelihood.terms[0].moments(point)
    readings = readings.reshape(len(readings), -1)
    sds = readings.std(0)
    assert abs((mean - readings.mean(0)) / sds).max() < 0.05
    assert abs((covariance - np.cov(readings.T)) / np.outer(sds, sds)).max() < 0.05
    assert likelihood.evaluate(point).gradient == pytest.approx(
        slopes(lambda x: likelihood.evaluate(x).value, point, 1e-3), rel=2e-3, abs=1e-2
    )


def course(model, name):
    case = COURSE_MODELS[name]
    network = model(case.text).with_variation(case.variation)
    return network, case.data(np.random.default_rng(0)), truth_of(case, network)


@pytest.mark.parametrize(
    ("name", "method"),
    [("pulsed counts", "exact"), ("cascade tracks", "moments"), ("binding tracks", "ode")],
)
def test_rates_and_variation_are_recovered_and_identical_cells_are_rejected(model, name, method):
    network, data, truth = course(model, name)
    start = network.with_parameters({rate: 1.5 * network.values[rate] for rate in network.rates})
    fitted = symscm.fit(
        start.with_variation(dict.fromkeys(COURSE_MODELS[name].variation, 0.1)), data
    )
    assert fitted.method == method and not symscm.check(fitted, level=0.01).rejected
    errors = fitted.likelihood.covariance(fitted.optimum).diagonal() ** 0.5
    gaps = fitted.optimum.point - np.log([truth[each] for each in fitted.likelihood.names])
    assert (abs(gaps) < 3.5 * errors).all() and errors.max() < 0.4
    alike = symscm.fit(start.replace(variation=()), data)
    assert symscm.check(alike).rejected
    if name != "pulsed counts":
        table = symscm.compare({"alike": alike, "varied": fitted})
        assert table["verdict"].to_dict() == {"varied": "best", "alike": "worse"}


def test_cells_and_means_join_and_replicates_get_their_effects(model):
    """Cells at rest give k / d alone, and means in time give d. The noise of the means is known."""
    random, effects = np.random.default_rng(0), {"a": 0.8, "b": 1.25}
    labels = np.repeat(list(effects), 400)
    cells = pd.DataFrame(
        {"replicate": labels, "X": random.poisson([20 * effects[k] for k in labels])}
    )
    times = np.linspace(0, 6, 13)
    blot = pd.DataFrame(
        {"time": times, "blot": random.normal(3 * np.exp(-0.5 * times), 0.02), "sem": 0.02}
    )
    reads = {"blot": Measurement("X", noise=0)}
    means = Experiment(blot, reads, do={"dose": 0}, before={}, means=True, errors={"blot": "sem"})
    data = [Experiment(cells, effects={"k": 0.3}), means]
    fitted = symscm.fit(model(BIRTH_DEATH + "k = 4"), data, free=["k", "d"])
    values = dict(zip(fitted.likelihood.names, np.exp(fitted.optimum.point), strict=True))
    expected = {
        "k": 10,
        "d": 0.5,
        "k in replicate a": 0.8,
        "k in replicate b": 1.25,
        "scale of blot": 0.15,
    }
    assert values == pytest.approx(expected, rel=0.05) and fitted.describes_data


def test_tracks_of_a_switch_are_refused(model):
    toggle = model(
        "=> U; a/(1 + (V/3)^2); U => ; U; => V; a/(1 + (U/3)^2); V => ; V; U = 0; V = 0; a = 14"
    )
    table = long_table([5, 10], U=[[12, 14], [1, 0]] * 20)
    with pytest.raises(SymscmError, match="far from linear.*several readings"):
        symscm.check(toggle, table, free=[])


def test_a_counterfactual_takes_a_fitted_experiment(model):
    """The cell had settled, and has its own rate. Cutting that off leaves each molecule's own chance."""
    random, times = np.random.default_rng(0), np.array([0.0, 2.0])
    network = model(BIRTH_DEATH + "k = 100").with_variation({"k": 0.3})
    own = 400 * random.lognormal(-0.02, 0.2, (200, 1))
    first = random.poisson(own)
    second = random.binomial(first, np.exp(-1)) + random.poisson(2 * own * (1 - np.exp(-1)))
    table = long_table(times, glow=random.normal(3 * np.hstack([first, second]) + 50, 10)).assign(
        dose=2
    )
    reads = {"glow": Measurement("X", 3, 10, background=50)}
    fitted = symscm.fit(network, Experiment(table, reads, before={}), 0, free=["k", "factor_k"])
    pause = {"k": Schedule({2: 0, 3: None})}
    answer = fitted.counterfactual(
        table[table["cell"] == 0], pause, 200, seed=0, start=2, read=[3, 30]
    )
    assert answer.readings["time"].tolist() == [0, 2]
    means = answer.samples["X"].mean("draw")[0]
    assert means.sel(time=3) == pytest.approx(second[0, 0] * np.exp(-0.5), rel=0.02)
    assert means.sel(time=30) == pytest.approx(2 * own[0, 0], rel=0.08)
    assert answer.factors["factor_k"].mean() == pytest.approx(own[0, 0] / 400, rel=0.08)
    with pytest.raises(SymscmError, match="differ in do_dose"):
        fitted.counterfactual(table[:4].assign(dose=[1, 1, 2, 2]), pause, read=[3])
