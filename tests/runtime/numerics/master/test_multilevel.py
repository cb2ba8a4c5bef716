"""The iteration against factorising, on chains that defeat simple iterations."""

import numpy as np
import pytest

from symscm.runtime.numerics.master import Limits, equilibrium
from symscm.runtime.numerics.master.limits import Budget
from symscm.runtime.numerics.master.resolvent import Resolvent

CHAINS = {
    "rare switches": "=> U; 25/(1 + (V/6)^2); U => ; U; => V; 24/(1 + (U/6)^2); V => ; V; U = 3; V = 0",
    "extinction": "X => 2 X; 2*X; X => ; X + X^2/100; => Y; X/10; Y => ; Y; X = 1; Y = 0",
    "stiff": "=> A; 8; A => B; 1e5*A; B => A; 1e5*B; B => ; B; A = 0; B = 0",
    "no way back": "S => I; S*I/30; I => R; I; S = 59; I = 1; R = 0",
}


@pytest.fixture(params=CHAINS)
def found(request, chain):
    return equilibrium(chain(CHAINS[request.param]))


def both_ways(found, rate):
    pair = [Resolvent(found.projection, rate, Budget(Limits(), "")) for _ in range(2)]
    pair[0].is_direct, pair[1].is_direct = True, False
    return pair


def test_every_state_has_its_relative_accuracy(found):
    flat = np.ones(found.projection.size)
    exact, iterated = (
        each.solve(found.source, flat, 1e-8) for each in both_ways(found, found.rate)
    )
    assert iterated == pytest.approx(exact, rel=1e-4, abs=1e-200)


def test_the_transposed_system(chain):
    found = equilibrium(chain(CHAINS["rare switches"]))
    reward, likely = 1.0 + found.states[0] ** 2, found.probabilities > 1e-6
    exact, iterated = (each.ahead(reward, found.probabilities) for each in both_ways(found, 0.2))
    assert iterated[likely] == pytest.approx(exact[likely], rel=0.2)
