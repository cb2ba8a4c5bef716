import numpy as np
import pytest
import torch
from scipy import linalg

from symscm import NoEquilibriumError
from symscm.queries.worlds import world_of
from symscm.runtime.interventions import resolve
from symscm.runtime.numerics.coupled_noise import CoupledNoise
from symscm.runtime.numerics.kinetics import Kinetics
from symscm.runtime.numerics.linear_noise import linear_noise
from symscm.runtime.numerics.lyapunov import lyapunov
from symscm.runtime.numerics.steady_state import steady_states

EXPRESSION = "=> M; k; M => ; 2*M; => P; 30*M; P => ; g*P; k = 10; g = 1; M = 0; P = 0"
INFECTION = "=> T; 100; T => ; T; T + V => 2 V; b*T*V; V => ; V; T = 50; V = 20; b = 0.02"


def kinetics_of(network, do):
    equations = world_of(network).equations
    return Kinetics(equations, resolve(equations, do))


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_sylvester_matches_scipy_over_eight_decades(convert):
    random = np.random.default_rng(0)
    first = np.tril(random.normal(size=(3, 5, 5)), -1) - np.diag(10.0 ** np.arange(-4, 6, 2))
    second = random.normal(size=(3, 2, 2)) - 4 * np.eye(2)
    diffusion = random.normal(size=(3, 5, 2))
    found = lyapunov(*map(convert, (first, diffusion, second)))
    wanted = [
        linalg.solve_sylvester(a, b.T, -d) for a, b, d in zip(first, second, diffusion, strict=True)
    ]
    assert np.asarray(found) == pytest.approx(np.array(wanted), rel=1e-6, abs=1e-12)


@pytest.mark.parametrize("jacobian", [[[0.3, 0], [1, -1]], [[0, 1], [-1, 0]], [[0, 0], [1, -1]]])
def test_a_covariance_that_does_not_converge_is_reported(jacobian):
    with pytest.raises(NoEquilibriumError, match="does not converge"):
        lyapunov(np.array(jacobian, dtype=float), np.eye(2))


def test_the_cascade_has_its_reference_covariance(mapk):
    world = world_of(mapk)
    rows = [world.kinetics.species.index(name) for name in ("K3", "K2", "K")]
    wanted = [[25, 9.921, 1.460], [9.921, 24.457, 2.259], [1.460, 2.259, 11.113]]
    assert world.linear.species_covariance[np.ix_(rows, rows)] == pytest.approx(
        np.array(wanted), abs=1e-3
    )


def test_a_batch_and_its_gradients_match_the_closed_form(model):
    decay = torch.tensor([0.1, 1.0, 7.0], dtype=torch.float64, requires_grad=True)
    ((_, linear),) = linear_noise(kinetics_of(model(EXPRESSION), {"g": decay}))
    found, mean = linear.species_covariance[:, 1, 1], 150 / decay
    wanted = mean * (1 + 30 / (2 + decay))
    assert torch.allclose(linear.root[:, 1], mean) and torch.allclose(found, wanted)
    gradients = [torch.autograd.grad(each.sum(), decay)[0] for each in (found, wanted)]
    assert torch.allclose(*gradients)


def test_a_batch_is_split_where_a_species_dies_out(model):
    rates = np.array([0.002, 0.02, 0.005, 0.05, 0.04])
    found, groups = np.zeros(5), list(steady_states(kinetics_of(model(INFECTION), {"b": rates})))
    for rows, steady in groups:
        found[rows] = steady.amounts[:, 1]
    assert len(groups) == 2 and found == pytest.approx((100 - 1 / rates).clip(0))


def test_the_mean_has_its_second_order_correction(model):
    network = model("=> X; 50; X => ; X; => Y; X^2; Y => ; Y; X = 0; Y = 0")
    assert world_of(network).linear.mean == pytest.approx([50, 50**2 + 50], rel=1e-5)


def test_more_source_adds_an_independent_poisson_count(model):
    network = model(EXPRESSION)
    joint = CoupledNoise([world_of(network, do).linear for do in ({}, {"k": 13})])
    difference = (joint.links[1] - joint.links[0])[0]
    assert difference @ joint.covariance @ difference == pytest.approx(1.5)
    assert joint.effect_signs.tolist() == [1, 1]


def test_opposite_pushes_leave_the_sign_open(igf):
    world = world_of(igf)
    joint = CoupledNoise([world.linear, world_of(igf, {"Ras": 13}).linear])
    signs = dict(zip(world.kinetics.species, joint.effect_signs, strict=True))
    assert [signs[name] for name in ("Ras", "AKT", "AKT_off", "Raf")] == [-1, -1, 1, 0]
