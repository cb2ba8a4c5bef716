"""How hard it is for chance to take a cell from its stable state to another."""

import functools
import math

import numpy as np

from .course import Course
from .linear_noise import LinearNoise
from .roots import newton
from .stable_states import same_state

SHARES = np.linspace(0.02, 0.98, 13)  # of the way to another state, from where saddles are sought
NEWTON_STEPS = 20
OFF_THE_SADDLE = 1e-3  # of the way to the stable state
DESCENT = 25  # times the slower time scale of the two ends, after which the path has come down
MOST_STEPS, TOLERANCE = 2000, 1e-5  # of that path


def lowest_barrier(linear: LinearNoise, other_states: list[np.ndarray]) -> float:
    """About the logarithm of the relaxation times until a cell leaves; infinite if no way is found.

    A cell leaves over a saddle, along the reverse of the path that comes down from it (Freidlin and
    Wentzell). Only the coordinate across the border is followed, with all the noise that reaches it.
    """
    return _lowest_barrier(linear, tuple(map(tuple, other_states)))


@functools.lru_cache(maxsize=64)
def _lowest_barrier(linear: LinearNoise, other_states: tuple[tuple[float, ...], ...]) -> float:
    with np.errstate(all="ignore"):
        saddles = _roots_between(linear, list(map(np.array, other_states)))
        return min((_barrier(linear, saddle) for saddle in saddles), default=math.inf)


def _roots_between(linear: LinearNoise, other_states: list[np.ndarray]) -> list[np.ndarray]:
    steady = linear.steady
    starts = [linear.root + np.outer(SHARES, state - linear.root) for state in other_states]
    roots, converged = newton(
        linear.kinetics, np.concatenate(starts), steady.live, steady.peaks, NEWTON_STEPS
    )
    known = [linear.root, *other_states]
    for root in roots[converged]:
        if not same_state(np.array(known), root, steady).any():
            known.append(root)
    return known[1 + len(other_states) :]


def _barrier(linear: LinearNoise, saddle: np.ndarray) -> float:
    """The integral of twice the drift over the diffusion, from the stable state to a saddle."""
    kinetics, steady = linear.kinetics, linear.steady
    independent, link = reduced = kinetics.reduced(steady.live, saddle)
    rates, modes = np.linalg.eig(reduced.jacobian(kinetics.flow(saddle).jacobian))
    if (rates.real > 0).sum() != 1:
        return math.inf
    unstable = rates.real.argmax()
    along, across = link @ modes[:, unstable].real, np.linalg.pinv(modes)[unstable].real
    gap = across @ (linear.root - saddle)[independent]
    start = (saddle + OFF_THE_SADDLE * gap * along).clip(0)
    course = Course(kinetics, start, kinetics.flow(start), TOLERANCE, MOST_STEPS)
    path = course.until(DESCENT / min(rates[unstable].real, steady.relaxation_rate))
    if not same_state(path[-1], linear.root, steady):
        return math.inf
    flow = kinetics.flow(path, jacobian=False)
    steps = across @ kinetics.parts.steps[independent]
    diffusion = abs(flow.rates) @ (steps**2 * kinetics.parts.noisy)
    slopes = 2 * (flow.drift[:, independent] @ across) / (diffusion + 1e-300)
    return float((slopes[1:] + slopes[:-1]) / 2 @ np.diff(path[:, independent] @ across))
