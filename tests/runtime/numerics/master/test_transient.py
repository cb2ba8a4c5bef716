"""The distribution at a time, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from symscm import SymscmError
from symscm.runtime.numerics.master import at_time, start_at
from symscm.runtime.observations import read_observations

BIRTH_DEATH = "=> X; k; X => ; X; X = 0; k = 100"


def assert_law(found, name, law, world=0):
    probabilities = np.bincount(found.amounts(world)[name].astype(int), found.probabilities)
    distance = (probabilities - law.pmf(np.arange(len(probabilities)))).clip(0).sum()
    assert distance <= found.error + 1e-6 <= 1e-3


@pytest.mark.parametrize("time", [0, 0.01, 1, 1e6])
def test_births_and_deaths_stay_poisson(chain, time):
    assert_law(at_time(chain(BIRTH_DEATH), time), "X", stats.poisson(-100 * np.expm1(-time)))


def test_growth_without_bound_has_a_law_at_each_time(chain):
    assert_law(at_time(chain("=> X; 50; X = 0"), 3), "X", stats.poisson(150))


def test_a_constant_sink_stops_at_zero(chain):
    found = at_time(chain("X => ; 1; X = 3"), 2)
    assert found.probabilities[0] == pytest.approx(stats.poisson(2).sf(2))


def test_a_stiff_chain(chain):
    text = "A => B; 1e8*A; B => A; 1e8*B; B => ; B; A = 20; B = 0"
    assert_law(at_time(chain(text), 2), "A", stats.binom(20, np.exp(-1) / 2))


def test_a_rare_cell_has_its_exact_probability(chain):
    seen = read_observations(["X"], {"X": [1, 300]}, 0.0)
    logs = at_time(chain(BIRTH_DEATH), 1, seen).log_likelihood(seen)
    assert logs == pytest.approx(stats.poisson(-100 * np.expm1(-1)).logpmf([1, 300]), abs=1e-5)


def test_rates_switch_at_set_times_of_each_world(chain):
    text = "=> X; piecewise(10, time < stop, 0); X => ; X; X = 0; stop = 2"
    found = at_time(chain(text, {}, {"stop": 1}), 3)
    for world, end in enumerate([2, 1]):
        assert_law(found, "X", stats.poisson(10 * np.expm1(end) * np.exp(-3)), world)


def test_it_goes_on_from_a_later_start(chain):
    found = at_time(chain("X => ; X; X = 1"), 5, start=start_at(np.array([[40]])), since=4)
    assert_law(found, "X", stats.binom(40, np.exp(-1)))


def test_pushed_molecules_take_no_time(chain):
    text = "A => B; A; B => A; B; B => C; B; C => B; 2*C; A = 30; B = 0; C = 0"
    found = at_time(chain(text, {"B": 6}), 1)
    assert_law(found, "C", stats.binom(24, -np.expm1(-1.5) / 3))


def test_a_rate_that_follows_the_clock_is_refused(chain):
    with pytest.raises(SymscmError, match="reaction Make changes all the time"):
        at_time(chain("Make: => X; 2*time; X = 0"), 3)
