"""method="master" through the public verbs: the hard regimes, and every form of question."""

import numpy as np
import pytest
from scipy import stats

import symscm
from symscm.queries.worlds import world_of
from symscm.runtime.methods.master import METHOD, solving
from symscm.runtime.observations import read_observations
from tests.oracles import assert_alike, assert_follows, master_equation

GENE = """Goff{0} => G{0}; on{0}*Goff{0}; G{0} => Goff{0}; {2}*G{0}; => M{0}; {3}*G{0}; M{0} => ; M{0}
    Goff{0} = 1; G{0} = 0; M{0} = 0; on{0} = {1}\n"""
TELEGRAPH, SLOW_GENE = GENE.format("", 1, 2, 60), GENE.format("", 0.1, 0.3, 20)
BIRTH_DEATH = "=> X; k; X => ; X; X = 0; k = 100\n"
EPIDEMIC = "S => I; b*S*I/{0}; I => S; I; S = {0} - 1; I = 1; b = 2"
SWITCH = "=> X; s + 300*X^4/(X^4 + 150^4); X => ; X; X = 0; s = 75"
SELF_ACTIVATING = "Goff => G; (0.001 + P)*Goff; G => Goff; G; => P; r*G; P => ; P\n"
SCHLOGL = (
    """=> X; 0.15*X*(X-1); X => ; 0.0015*X*(X-1)*(X-2); => X; k; X => ; 3.5*X; X = 0; k = 20"""
)
DRAWS = 20_000


def sample(network, **options):
    return symscm.sample(network, DRAWS, method="master", seed=0, **options)


def twins(network, observed, do, draws=DRAWS, **options):
    return symscm.counterfactual(network, observed, do, draws, "master", 0, **options)


def assert_mean(draws, mean, digits=0.0):
    """Within four standard errors, and half of the last digit that the reference has."""
    draws = np.ravel(draws)
    assert abs(draws.mean() - mean) <= 4 * draws.std() / np.sqrt(len(draws)) + digits / 2


def oracle_law(network, name, cap):
    names, states, chances = master_equation(network, cap)
    return dict(enumerate(np.bincount(states[:, names.index(name)], chances)))


def test_half_of_the_epidemics_die_out(model):
    cells = sample(model(EPIDEMIC.format(1000)))
    assert_mean(cells["I"] == 0, 0.501, 0.001)
    assert_mean(cells["I"], 249, 1)
    assert 0 < cells.attrs["error_bound"] < 1e-4


def test_the_chance_of_causing_extinction(model):
    def dies_out(rate):
        odds = np.cumprod(400 / (rate * (400 - np.arange(1, 130))))
        return odds.sum() / (1 + odds.sum())

    network = model(EPIDEMIC.format(400))
    shares = symscm.causation(
        network, {"b": 1.6}, "I", below=1, draws=10**5, method="master", seed=0
    )
    assert shares["both"] == pytest.approx(dies_out(1.6) - dies_out(2), abs=0.005)


@pytest.mark.parametrize(
    ("law", "mean"),
    [
        ("piecewise(20, X > 23, 0)", 20 * stats.poisson(20).sf(23)),
        ("2 + 2*max(X - 22, 0)", 2 + 2 * stats.poisson(20).expect(lambda x: np.maximum(x - 22, 0))),
    ],
)
def test_fluctuations_pass_a_threshold(model, law, mean):
    network = model(BIRTH_DEATH + f"=> Y; {law}; Y => ; Y; Y = 0")
    assert_mean(sample(network, do={"k": 20})["Y"], mean)


@pytest.mark.parametrize(
    ("text", "name", "cap"),
    [
        (SELF_ACTIVATING + "r = 20; Goff = 1; G = 0; P = 0", "P", 70),
        (SELF_ACTIVATING + "r = 8; Goff = 0; G = 1; P = 20", "P", 50),
        (SCHLOGL, "X", 200),
    ],
)
def test_cells_move_between_stable_states(model, text, name, cap):
    assert_follows(sample(model(text))[name], oracle_law(model(text), name, cap))


def test_a_fast_part_does_not_touch_a_slow_one(model):
    cells = sample(model(SLOW_GENE + "A -> B; 1e6*A - 1e6*B; A = 100; B = 0"))
    assert_follows(cells["M"], oracle_law(model(SLOW_GENE), "M", 70))
    assert_follows(cells["B"], stats.binom(100, 0.5))


def test_an_observed_output_selects_its_states(model):
    network = model(BIRTH_DEATH + "hi := piecewise(1, X > 110, 0)")
    law = stats.poisson(100)
    given = {count: law.pmf(count) / law.sf(110) for count in range(111, 200)}
    assert_follows(twins(network, {"hi": 1}, {}).samples["X"], given)


@pytest.mark.parametrize(
    ("text", "observed", "do", "mean", "digits"),
    [
        (TELEGRAPH, {"M": 20}, {"on": 2}, 28.9, 0.1),
        (SLOW_GENE, {"M": 35}, {"on": 0.3}, 35.1, 0.1),
        ("=> X; k; X => ; 10; X = 0; k = 8", {"X": 0}, {"k": 9}, 3.0, 0.1),
    ],
)
def test_more_production_never_lowers_a_count(model, text, observed, do, mean, digits):
    ((name, count),) = observed.items()
    answer = twins(model(text), observed, do)
    assert answer.samples[name].min() == count
    assert_mean(answer.samples[name], mean, digits)
    assert answer.error_bound <= 1e-3


def test_independent_genes_are_solved_apart(model):
    network = model("".join(GENE.format(at, 0.1, 0.3, 20) for at in range(10)))
    effect = twins(network, {f"M{at}": 20 for at in range(10)}, {"on3": 0.3}).effect
    assert effect["M3"].min() == 0 == abs(effect["M4"]).max()
    assert_mean(effect["M3"], 0.38, 0.01)


def test_each_of_many_cells_gets_its_own_law(model):
    counts = [100, 60, 300, np.nan]
    answer = twins(model(BIRTH_DEATH), {"X": counts}, {"k": 90})
    laws = [*(stats.binom(count, 0.9) for count in counts[:3]), stats.poisson(90)]
    for draws, law in zip(np.asarray(answer.samples["X"]), laws, strict=True):
        assert_follows(draws, law)


def test_a_noisy_reading_is_weighed_against_the_prior(model):
    answer = twins(model(BIRTH_DEATH), {"X": 131.5}, {"k": 101}, noise=4)
    counts = np.arange(250)
    weights = stats.poisson.pmf(counts, 100) * stats.norm.pdf(131.5, counts, 4)
    assert_follows(answer.factual["X"], dict(enumerate(weights / weights.sum())))
    assert_follows(answer.effect["X"], stats.poisson(1))


def test_a_reading_between_two_counts_keeps_its_fraction(model):
    network = model("A => B; k*A; B => A; B; A = 30; B = 0; k = 1")
    answer = twins(network, {"B": 14.25}, {"k": 2})
    assert_alike(answer.effect["B"], twins(network, {"B": 14}, {"k": 2}).effect["B"])
    assert np.allclose(answer.samples["A"] + answer.samples["B"], 30)


def test_a_cell_keeps_the_stable_state_that_it_was_seen_in(model):
    network = model(SWITCH)
    assert twins(network, {"X": 367}, {"s": 30}).samples["X"].min() > 250
    assert twins(network, {"X": 367}, {"s": 30}, start=0).samples["X"].max() < 80
    # The initial state never leads to the high state, and a cell can be there all the same.
    lower = np.asarray(twins(network, {"X": [30, 315]}, {"s": 28}, given={"s": 30}).samples["X"])
    assert lower[0].max() <= 30 < 280 < lower[1].min()


def test_an_extinct_cell_stays_extinct_and_an_endemic_one_endemic(model):
    answer = twins(model(EPIDEMIC.format(300)), {"I": [0, 150]}, {"b": 2.5})
    extinct, endemic = np.asarray(answer.samples["I"])
    assert extinct.max() == 0 and endemic.min() >= 150


def test_a_stable_state_that_soon_dies_out_can_still_be_seen(model):
    assert twins(model(EPIDEMIC.format(12)), {"I": 6}, {"b": 3}).samples["I"].min() == 6


@pytest.mark.parametrize(
    ("text", "count"),
    [("X => ; k*X; X = 10; k = 1", 5), ("=> 2 X; k; 2 X => ; X; X = 0; k = 9", 5)],
)
def test_an_impossible_cell_is_refused(model, text, count):
    with pytest.raises(symscm.SymscmError, match="impossible"):
        twins(model(text), {"X": count}, {"k": 2})


def test_a_hold_shares_the_noise_of_the_species_below(model):
    network = model("=> X; 60; X => ; 20*X; => Y; 2*X; Y => ; Y; X = 0; Y = 0")
    answer = twins(network, {}, {"X": 3})
    runs = symscm.counterfactual(network, {}, {"X": 3}, 3000, "paths", 0, time=12)
    assert_alike(answer.effect["Y"], runs.effect["Y"])
    assert_follows(answer.samples["Y"], stats.poisson(6))


def test_a_later_start_spares_the_molecules_born_before(model):
    answer = twins(model(BIRTH_DEATH), {"X": 90}, {"k": 50}, time=3, start=2)
    born_since = np.expm1(-1) / np.expm1(-3)
    assert_follows(answer.samples["X"], stats.binom(90, 1 - born_since / 2))


def test_twins_at_a_time_agree_with_coupled_runs(model):
    network = model(EPIDEMIC.format(30))
    answer = twins(network, {}, {"b": 3}, time=2)
    runs = symscm.counterfactual(network, {}, {"b": 3}, DRAWS, "paths", 0, time=2)
    assert_alike(answer.effect["I"], runs.effect["I"])


def test_lifting_a_hold_is_a_washout(model):
    answer = twins(model(BIRTH_DEATH), {"X": 3}, {"X": None}, given={"X": 3})
    assert_follows(answer.samples["X"], stats.poisson(100))


def test_mediation_splits_the_effect(model):
    network = model("=> Z; b; Z => ; Z; => Y; b + Z; Y => ; Y; Z = 0; Y = 0; b = 0.3")
    table = symscm.mediation(network, {"b": 0.8}, "Z", "Y", None, DRAWS, 0, method="master")
    assert table["effect"].tolist() == pytest.approx([1, 0.5, 0.5], abs=0.03)
    assert table.loc["direct", ["low", "high"]].tolist() == [0, stats.poisson(0.5).ppf(0.95)]


def test_mediation_of_a_cell_with_few_molecules(model):
    network, cell = model(SLOW_GENE), {"M": 20}
    table = symscm.mediation(network, {"on": 0.3}, "G", "M", cell, DRAWS, 0, method="master")
    assert table.loc["total", ["effect", "low"]].tolist() == pytest.approx([0.38, 0], abs=0.04)
    assert table.loc["direct"].tolist() == [0, 0, 0]


def test_rank(model):
    candidates = {"half": {"k": 50}, "most": {"k": 90}}
    table = symscm.rank(model(BIRTH_DEATH), "X", candidates, {"X": 120}, method="master", seed=0)
    assert table["effect"].to_dict() == pytest.approx({"half": -60, "most": -12}, abs=0.8)


class TestHistories:
    """The route for worlds whose pairs of states are too many."""

    TEXT = "=> M; k; M => ; M; => P; c*M; P => ; P; M = 0; P = 0; k = {}; c = {}"

    def test_a_rare_cell_loses_its_share_of_molecules(self, model):
        answer = twins(model(self.TEXT.format(10, 4)), {"M": 30, "P": 150}, {"c": 2}, 3000)
        assert_follows(answer.samples["P"], stats.binom(150, 0.5))
        assert answer.error_bound < 0.01

    def test_it_agrees_with_the_joint_distribution(self, model, monkeypatch):
        network, question = model(self.TEXT.format(1, 1)), ({"P": 6}, {"k": 1.5}, 5000)
        joint = twins(network, *question)
        monkeypatch.setattr(solving, "FEW_STATES", 0)
        monkeypatch.setattr(solving, "MOST_WORK", 1e10)  # so that the solve above is not reused
        apart = twins(network, *question)
        assert joint.error_bound < 1e-3 < apart.error_bound
        for name in "MP":
            assert_alike(joint.effect[name], apart.effect[name])


def test_a_solve_for_other_cells_is_not_taken_for_a_rare_one(model):
    network = model(BIRTH_DEATH)
    twins(network, {"X": 100}, {"k": 95}, 10)
    assert_follows(twins(network, {"X": 250}, {"k": 95}).samples["X"], stats.binom(250, 0.95))


def test_cells_are_weighed_by_their_exact_probabilities(model):
    world, law = world_of(model(BIRTH_DEATH)), stats.poisson(100)
    counts, every = np.array([100, 75, 140]), law.pmf(np.arange(400))
    seen = read_observations(["X"], {"X": counts}, 0.0)
    assert METHOD.log_likelihood(world, seen) == pytest.approx(law.logpmf(counts), abs=1e-3)
    tails = [every[every <= law.pmf(count) * (1 + 1e-6)].sum() for count in counts]
    assert METHOD.tail_probability(world, seen)[1:] == pytest.approx(tails[1:], rel=0.01)
    noisy = read_observations(["X"], {"X": [150.5]}, 20.0)
    tail = 2 * stats.norm.sf(50.5, 0, np.hypot(10, 20))
    assert METHOD.tail_probability(world, noisy) == pytest.approx(tail, rel=0.5)


def test_too_many_states_are_refused_with_a_remedy(igf):
    with pytest.raises(symscm.SymscmError, match="more than 1,500,000 states.*method='paths'"):
        sample(igf)
