"""Holds, continuous variables and stoichiometry formulas on the deterministic path."""

import numpy as np
import pytest
from scipy import integrate

import symscm
from symscm.queries.modules import equations_of
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.kinetics import Kinetics
from symscm.runtime.numerics.ode import batch

CYCLE = (
    "A => B; 2*A*(1 + Y); B => C; 3*B; B => A; B*Y; C => D; C; C => B; 0.5*C; D => A; 0.3*D; "
    "=> Y; 1; Y => ; Y; A = 50; B = 0; C = 0; D = 10; Y = 0"
)


@pytest.mark.parametrize(
    "do", [{"B": 5}, {"B": 5, "C": 7}, {"B": symscm.Reservoir(5)}, {"Y": 2, "D": 0}]
)
def test_holds_mean_what_they_do_in_kinetics(model, do):
    network = model(CYCLE)
    equations = equations_of(network)
    kinetics = Kinetics(equations, resolve(equations, do))
    expected = integrate.solve_ivp(
        lambda time, y: kinetics.flow(y, False).drift, (0, 1), kinetics.start, "DOP853", rtol=1e-9
    ).y[:, -1]
    paths = symscm.simulate(network, [1], do=do, method="ode")
    assert [paths[name].item() for name in kinetics.species] == pytest.approx(expected, rel=1e-5)


def test_a_signed_variable_sets_a_stoichiometry(model):
    network = model("u' = -1; u = 3; => u X; 2; X = 0")
    paths = symscm.simulate(network, [4], method="ode")
    assert [paths["u"].item(), paths["X"].item()] == pytest.approx([-1, 8])


def test_copies_with_other_numbers_share_their_code(model):
    network = model("=> X; k; X => ; X; X = 0; k = 1")
    copies = [network.with_parameters({"k": k}) for k in (2, 3)]
    programs = [batch._program(equations_of(copy), 1) for copy in copies]
    assert programs[0] is programs[1]
    found = [symscm.simulate(copy, [1], method="ode")["X"].item() for copy in copies]
    assert found == pytest.approx(np.array([2, 3]) * (1 - np.exp(-1)))
