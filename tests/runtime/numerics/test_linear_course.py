"""One step of the linear noise approximation along a path, against SciPy's matrix functions."""

import numpy as np
import pytest
from scipy import linalg

from symscm.runtime.numerics.linear_course import joint, over_step, step_ends


@pytest.mark.parametrize("duration", [1e-3, 1.0, 1e5])
def test_a_step_is_exact_for_stiff_worlds_that_share_noise(duration):
    random = np.random.default_rng(0)
    speeds = np.array([1e-2, 1, 1e4])
    jacobians = np.array(
        [speeds[:, None] * (np.tril(random.random((3, 3)), -1) - np.eye(3)) for _ in "ab"]
    )
    root = random.standard_normal((6, 6)) * np.sqrt(np.tile(speeds, 2))[:, None]
    diffusion = root @ root.T
    step, response = over_step(jacobians, diffusion.reshape(2, 3, 2, 3).swapaxes(1, 2), duration)

    whole = linalg.block_diag(*jacobians)
    propagator, stationary = (
        linalg.expm(whole * duration),
        linalg.solve_continuous_lyapunov(whole, -diffusion),
    )
    expected = stationary - propagator @ stationary @ propagator.T
    scale = np.sqrt(np.outer(expected.diagonal(), expected.diagonal()))
    assert abs((joint(step.noise) - expected) / scale).max() < 2e-3
    assert np.allclose(linalg.block_diag(*step.propagator), propagator, atol=1e-3)
    assert np.allclose(whole @ linalg.block_diag(*response), propagator - np.eye(6), atol=1e-3)


def test_steps_are_short_where_amounts_change_and_end_at_the_times_that_matter():
    logs = np.concatenate([np.zeros(100), np.linspace(0, 10, 100), np.full(100, 10)])[None, :, None]
    ends = step_ends(logs, np.array([37]))
    assert {0, 37, 299} <= set(ends)
    assert np.diff(logs[0, ends, 0]).max() < 0.45
    assert (ends < 100).sum() < 10
