"""The stationary covariance of linear stochastic equations."""

import contextlib

import numpy as np

from ..arrays import Array, floats, namespace, plain
from ..errors import NoEquilibriumError

MOST_DOUBLINGS = 64  # each squares the remainder, so this spans any rates that floats can hold
REMAINDER = 1e-12  # of the propagator; the error of the covariance is about its square
NEGLIGIBLE = 1e-100
JITTERS = (1e-12, 1e-9)  # of each variance, so that a singular covariance has a triangular factor
ROUNDING = 1e-11  # an eigenvalue of a correlation matrix below this is zero


def lyapunov(jacobian: Array, diffusion: Array, other: Array = None) -> Array:
    """The C with J C + C K' + D = 0, by Smith's doubling, which is batched and differentiable.

    Args:
        jacobian: J, as (..., n, n).
        diffusion: D, as (..., n, m).
        other: K, as (..., m, m). By default it is J.

    Returns:
        C, as (..., n, m).

    Raises:
        NoEquilibriumError: If it does not converge, as where a Jacobian is not stable.
    """
    if 0 in diffusion.shape:
        return diffusion
    xp = namespace(jacobian)
    try:
        slowest = 1 / abs(np.linalg.inv(plain(jacobian))).max((-2, -1))
        # The geometric mean of the fastest and the slowest rate converges soonest.
        shift = np.sqrt(abs(plain(jacobian)).max((-2, -1)) * slowest)[..., None, None]
        shift = floats(shift, jacobian)
        resolvents, propagators = [], []
        for side in [jacobian] if other is None else [jacobian, other]:
            identity = floats(np.eye(side.shape[-1]), jacobian)
            resolvents.append(xp.linalg.inv(shift * identity - side))
            propagators.append(2 * shift * resolvents[-1] - identity)
    except (xp.linalg.LinAlgError, np.linalg.LinAlgError):
        raise _unstable() from None
    covariance = 2 * shift * resolvents[0] @ diffusion @ resolvents[-1].mT
    with np.errstate(all="ignore"):
        for _ in range(MOST_DOUBLINGS):
            covariance = covariance + propagators[0] @ covariance @ propagators[-1].mT
            propagators = [power @ power for power in propagators]
            if xp is np:  # entries that underflow would make later products many times slower
                propagators = [xp.where(abs(power) < NEGLIGIBLE, 0, power) for power in propagators]
            if all(abs(plain(power)).max() < REMAINDER for power in propagators):
                return covariance
    raise _unstable()


def _unstable() -> NoEquilibriumError:
    return NoEquilibriumError(
        "The covariance does not converge: fluctuations around the steady state never die away. "
        "Use method='paths' with time=."
    )


def matrix_root(covariance: np.ndarray, scale: np.ndarray | None = None) -> np.ndarray:
    """An R with R R' equal to one covariance, which may be singular and of mixed scales.

    R has a column for each direction whose variance, in units of ``scale``, is more than rounding.
    """
    scale = np.sqrt(covariance.diagonal().clip(1e-300)) if scale is None else scale
    variances, axes = np.linalg.eigh(covariance / np.outer(scale, scale))
    kept = variances > ROUNDING
    return scale[:, None] * axes[:, kept] * np.sqrt(variances[kept])


def triangular_root(covariance: np.ndarray) -> np.ndarray:
    """An R with R R' equal to each of some covariances, as (..., n, n). They may be singular."""
    scale = np.sqrt(covariance.diagonal(0, -2, -1).clip(1e-300))[..., None]
    with np.errstate(over="ignore"):
        correlation = covariance / scale / scale.mT
    correlation[abs(correlation) > 1.001] = 0  # of a variance that is zero but for rounding
    diagonal = np.arange(covariance.shape[-1])
    for jitter in JITTERS:
        correlation[..., diagonal, diagonal] = 1 + jitter
        with contextlib.suppress(np.linalg.LinAlgError):
            return scale * np.linalg.cholesky(correlation)
    variances, directions = np.linalg.eigh(correlation)  # rounding has left it short of definite
    return scale * directions * np.sqrt(variances.clip(0))[..., None, :]


def pseudo_inverse(covariance: np.ndarray) -> np.ndarray:
    """Of one covariance. Conservation makes readings redundant, and their scales may differ widely."""
    scale = np.sqrt(covariance.diagonal().clip(0))
    weights = np.divide(1, scale, out=np.zeros_like(scale), where=scale > 0)
    outer = np.outer(weights, weights)
    return np.linalg.pinv(covariance * outer, rcond=ROUNDING, hermitian=True) * outer
