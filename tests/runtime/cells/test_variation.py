"""Cells that differ: their factors against Bayes' rule, and intervals against independent twins."""

import numpy as np
import pytest
from scipy import stats

import symscm
from symscm import Measurement, Scale, SymscmError
from tests.corpora import CORPORA
from tests.oracles import needs_corpora
from tests.varied_cells import calibration

BIRTH_DEATH = "=> X; k; X => ; g*X; X = 0; g = 1; k = {}"
GRID = np.linspace(0.1, 4, 40_000)


def prior(cv):
    sd = np.sqrt(np.log1p(cv**2))
    return stats.lognorm(sd, scale=np.exp(-(sd**2) / 2))


def distance(draws, density):
    """Kolmogorov's, from a density on GRID."""
    return stats.kstest(
        np.ravel(draws), lambda x: np.interp(x, GRID, density.cumsum() / density.sum())
    ).statistic


@pytest.mark.parametrize(("size", "method"), [(10, "paths"), (1000, "lna"), (10**6, "lna")])
def test_a_count_tells_of_its_factor_as_bayes_rule_says(model, size, method):
    cells, seen = model(BIRTH_DEATH.format(size)).with_variation({"k": 0.3}), round(1.4 * size)
    answer = symscm.counterfactual(cells, {"X": seen}, {"k": Scale(0.5)}, 3000, seed=0)
    assert answer.method == method
    assert (
        distance(
            answer.factors["factor_k"], prior(0.3).pdf(GRID) * stats.poisson.pmf(seen, size * GRID)
        )
        < 0.045
    )
    halved = answer.samples["X"].to_numpy()
    assert halved.mean() == pytest.approx(seen / 2, abs=0.1 * seen**0.5)
    assert halved.std() == pytest.approx(seen**0.5 / 2, rel=0.08)


def test_a_precise_reading_leaves_a_curved_ridge_of_factors(model):
    """X = 1e7 k/(g + 1) fixes k given g, and the density of g follows by a change of variables."""
    network = model("=> X; k; X => ; (g + 1)*X; X = 0; g = 1; k = 1e7").with_variation(
        {"k": 0.3, "g": 0.6}
    )
    answer = symscm.counterfactual(network, {"X": 8e6}, {}, 3000, seed=0)
    density = prior(0.6).pdf(GRID) * prior(0.3).pdf(0.8 * (GRID + 1)) * (GRID + 1)
    assert distance(answer.factors["factor_g"], density) < 0.045


def test_a_reading_that_two_factors_explain_keeps_both(model):
    """The intermediate is as low early on as late, so a slow and a fast cell look alike."""
    network = model("A => B; k*A; B => ; k*B; A = 1e7; B = 0; k = 1").with_variation({"k": 0.5})
    answer = symscm.counterfactual(network, {"B": 3.2e6}, {}, 3000, seed=0, time=1, noise=2e4)
    density = prior(0.5).pdf(GRID) * stats.norm.pdf(3.2e6, 1e7 * GRID * np.exp(-GRID), 2e4)
    assert 0.2 < density[GRID > 1].sum() / density.sum() < 0.8
    assert distance(answer.factors["factor_k"], density) < 0.045


@pytest.mark.parametrize("size", [30, 10**5])
def test_fluorescence_with_background_and_log_normal_noise(model, size):
    cells = model(BIRTH_DEATH.format(size)).with_variation({"k": 0.4})
    glow = {"glow": Measurement("X", 200 / size, 0.2, log=True, background=100)}
    answer = symscm.counterfactual(cells, {"glow": 420}, {}, 3000, seed=0, measurements=glow)
    counts = stats.poisson.ppf(np.linspace(0.005, 0.995, 100)[:, None], size * GRID[::40])
    likelihood = stats.norm.pdf(np.log(420), np.log(200 * counts / size + 100), 0.2).mean(0)
    assert distance(answer.factors["factor_k"], prior(0.4).pdf(GRID) * likelihood.repeat(40)) < 0.05
    assert answer.readings["amount"].item() == pytest.approx(1.6 * size)


@pytest.mark.parametrize(
    ("measurement", "reading", "message"),
    [
        (Measurement("X"), 5, "let fit estimate them"),
        (Measurement("Z", 1, 1), 5, "no species or output named 'Z'"),
        (Measurement("X", 1, 0.1, log=True), 0, "reading of 0 or less"),
    ],
)
def test_bad_measurements_get_their_remedy(model, measurement, reading, message):
    with pytest.raises(SymscmError, match=message):
        symscm.counterfactual(
            model(BIRTH_DEATH.format(9)), {"y": reading}, {}, measurements={"y": measurement}
        )


def test_a_value_replaces_the_cells_own_and_a_factor_can_be_undone(model):
    cells = model(BIRTH_DEATH.format(10**6)).with_variation({"k": 0.3})
    for do, expected in (({"k": 10**6}, 1e6), ({"factor_k": 1}, 1e6), ({"k": Scale(1)}, 1.3e6)):
        answer = symscm.counterfactual(cells, {"X": 1.3e6}, do, 200, seed=0)
        assert answer.samples["X"].mean() == pytest.approx(expected, rel=2e-3)


def test_a_shared_factor_joins_parts_that_no_reaction_does(model):
    network = model(
        "=> X; a; X => ; X; => Y; b; Y => ; Y; => Z; c; Z => ; Z;"
        "a = 1e6; b = 1e6; c = 1e6; X = 0; Y = 0; Z = 0"
    )
    cells = network.with_variation({("a", "b"): 0.3, "c": 0.3})
    table = symscm.counterfactual(cells, {"X": 1.3e6}, {}, 2000, seed=0).summary()
    assert table.loc["Y", "mean"] == pytest.approx(1.3e6, rel=1e-3)
    assert table.loc["Z", ["mean", "sd"]].tolist() == pytest.approx([1e6, 3e5], rel=0.06)


def test_a_varied_cell_keeps_the_stable_state_that_it_was_seen_in(model):
    text = "=> X; s + v*X^4/(X^4 + 5e5^4); X => ; X; X = 0; s = 5e4; v = 1.2e6"
    cells = model(text).with_variation({"v": 0.03})
    answer = symscm.counterfactual(cells, {"X": [5.01e4, 1.22e6]}, {"s": 2e4}, 100, seed=0)
    assert answer.samples["X"].mean("draw").to_numpy() == pytest.approx([2e4, 1.186e6], rel=0.01)


def test_many_cells_get_the_law_that_one_gets(igf):
    cells = igf.with_variation(totals=0.25)
    seen = {"Raf": 30.0, "Erk": 110.0}
    one = symscm.counterfactual(cells, seen, {"Ras": 13}, 3000, seed=0)
    many = symscm.counterfactual(
        cells, {k: [x] * 600 for k, x in seen.items()}, {"Ras": 13}, 10, seed=1
    )
    for part, name in (
        ("samples", "Mek"),
        ("effect", "Erk"),
        ("effect", "Raf"),
        ("factors", "factor_Erk"),
    ):
        pair = (getattr(answer, part)[name].to_numpy().ravel() for answer in (one, many))
        assert stats.ks_2samp(*pair).statistic < 0.05
    assert (many.effect["Erk"] + many.effect["Erk_off"] == 0).all()


def test_cells_with_their_own_inputs_are_answered_together(model):
    network = model("species $L = 1; => X; 1000*L; X => ; g*X; X = 0; g = 1")
    levels = np.geomspace(0.6, 2, 40)
    counts = np.rint(1000 * levels)
    counts[7] *= 1.5  # a surprising cell is still explained
    answer = symscm.counterfactual(
        network, {"L": levels, "X": counts}, {"L": Scale(0.5)}, 400, seed=0
    )
    assert answer.samples["X"].mean("draw").to_numpy() == pytest.approx(counts / 2, rel=0.02)
    assert (answer.samples["L"].to_numpy() == levels[:, None] / 2).all()
    assert answer.explanations.index.unique("case").tolist() == [7]
    assert len(answer.outcome.verdicts) == 2


@pytest.mark.parametrize(
    ("name", "size", "at_rest", "many"),
    [
        ("cascade", 10, True, False),
        ("oscillator", 10**6, False, False),
        ("switch", 10**6, False, True),
    ],
)
def test_intervals_cover(name, size, at_rest, many):
    """The limits are 3 standard errors of 150 cells. `make cells` has the whole table."""
    found = calibration(name, size, at_rest, many, 150, draws=60)
    assert found["unanswered"] == 0
    assert all(0.825 < found[key] < 0.975 for key in ("amount", "effect", "factor"))


@needs_corpora
def test_declared_variation_makes_a_useful_interval_for_a_cell_with_less_shc():
    network = symscm.load(CORPORA / "biomodels-dynamic" / "BIOMD0000000048.xml")
    question = {"ShP": 84412}, {"v3_k3f": Scale(0.1)}, 400
    answer = symscm.counterfactual(
        network.with_variation(totals=0.25), *question, seed=0, species=["ShP"]
    )
    low, high = answer.summary().loc["ShP", ["effect_low", "effect_high"]]
    assert -25_000 < low < -9759 < high < -3000
    assert answer.factor_summary().loc["factor_Shc", "mean"] < 0.85
