"""Roots of the rate equations, and their stability."""

import numpy as np

from .kinetics import Kinetics


def newton(
    kinetics: Kinetics,
    amounts: np.ndarray,
    live: np.ndarray,
    peaks: np.ndarray,
    most: int = 40,
    last_step: float = 1e-10,
) -> tuple[np.ndarray, np.ndarray]:
    """Roots near a batch of states, with the same conserved totals, and which of them converged.

    It stops after a relative step below ``last_step``, which leaves an error of about its square.
    """
    typical = np.median(amounts.reshape(-1, amounts.shape[-1]), axis=0)
    independent, link = reduced = kinetics.reduced(live, typical)
    failed = np.zeros(amounts.shape[:-1], dtype=bool)
    with np.errstate(all="ignore"):
        for _ in range(most):
            flow = kinetics.flow(amounts)
            matrix = reduced.jacobian(flow.jacobian)
            residual = flow.drift[..., independent]
            usable = np.isfinite(residual).all(-1) & np.isfinite(np.linalg.slogdet(matrix)[1])
            failed = failed | ~usable & (residual != 0).any(-1)
            matrix = np.where(usable[..., None, None], matrix, np.eye(len(independent)))
            residual = np.where(usable[..., None], residual, 0)
            step = -np.linalg.solve(matrix, residual[..., None])[..., 0] @ link.T
            # A long step is shortened so that it cannot jump to a root with negative amounts.
            overshoots = kinetics.negative(amounts + step, 1e-6 * peaks)
            room = np.where(overshoots & (amounts > 0), -0.9 * amounts / step, 1).min(-1, initial=1)
            amounts = amounts + room[..., None] * step
            error = np.where(abs(amounts) < 1e-22 * peaks, 0, abs(step) / abs(amounts))
            if ((error < last_step).all(-1) | failed).all():
                break
    vanished = (abs(amounts) < 1e-22 * peaks) | (abs(amounts) < 1e-10 * peaks) & (error > 1e-3)
    amounts = np.where(vanished, 0, amounts)
    accurate = (vanished | (error < 1e-6)).all(-1)
    return amounts, ~failed & accurate & ~kinetics.negative(amounts).any(-1)


def growth_rates(matrix: np.ndarray) -> np.ndarray:
    """The real parts of the eigenvalues, with what is zero but for rounding set to zero."""
    values = np.linalg.eigvals(matrix)
    noise = 1e-14 * abs(values).max(-1, initial=0, keepdims=True)
    return np.where(abs(values.real) > noise, values.real, 0)
