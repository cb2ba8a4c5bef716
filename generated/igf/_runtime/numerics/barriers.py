"""How hard it is for chance to take a cell from its stable state to another."""

import functools
import math
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from .course import Course
from .linear_noise import LinearNoise
from .roots import newton
from .stable_states import same_state

# A state that is left less than once in this many relaxation times is permanent.
PERMANENT = 1e6
SHARES = np.linspace(0.02, 0.98, 13)  # of the way to another state, from where saddles are sought
NEWTON_STEPS = 20
OFF_THE_SADDLE = 1e-3  # of the way to the stable state
DESCENT = 25  # times the slower time scale of the two ends, after which the path has come down
MOST_STEPS, TOLERANCE = 2000, 1e-5  # of that path


class Barriers(NamedTuple):
    """About the logarithms of the relaxation times until a cell leaves, and until it is back."""

    out: float = math.inf
    back: float = math.inf

    @property
    def share_away(self) -> float:
        """Of the cells, in the long run."""
        return float(special.expit(-self.out - np.logaddexp(-self.back, -math.log(PERMANENT))))


def lowest_barriers(linear: LinearNoise, other_states: list[np.ndarray]) -> Barriers:
    """Those of the easiest way out of a stable state; infinite if no way is found.

    A cell leaves over a saddle, along the reverse of the path that comes down from it (Freidlin and
    Wentzell). Only the coordinate across the border is followed, with all the noise that reaches it.
    """
    return _lowest_barriers(linear, tuple(map(tuple, other_states)))


@functools.lru_cache(maxsize=64)
def _lowest_barriers(linear: LinearNoise, states: tuple[tuple[float, ...], ...]) -> Barriers:
    others, found = list(map(np.array, states)), []
    with np.errstate(all="ignore"):
        for saddle in _roots_between(linear, others):
            # Among more states, a cell that has left may go on to one from which it never returns.
            back = _barrier(linear, saddle, others[0]) if len(others) == 1 else math.inf
            found.append(Barriers(_barrier(linear, saddle, linear.root), back))
    return min(found, default=Barriers())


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


def _barrier(linear: LinearNoise, saddle: np.ndarray, state: np.ndarray) -> float:
    """The integral of twice the drift over the diffusion, from a stable state to a saddle."""
    kinetics, steady = linear.kinetics, linear.steady
    independent, link = reduced = kinetics.reduced(steady.live, saddle)
    jacobian = reduced.jacobian(kinetics.flow(saddle).jacobian)
    rates, left, right = linalg.eig(np.nan_to_num(jacobian), left=True)
    if (rates.real > 0).sum() != 1:
        return math.inf
    unstable = rates.real.argmax()
    along, across = right[:, unstable].real, left[:, unstable].real
    along, across = link @ along, across / (across @ along)
    gap = across @ (state - saddle)[independent]
    start = (saddle + OFF_THE_SADDLE * gap * along).clip(0)
    course = Course(kinetics, start, kinetics.flow(start), TOLERANCE, MOST_STEPS)
    path = course.until(DESCENT / min(rates[unstable].real, steady.relaxation_rate))
    if not same_state(path[-1], state, steady):
        return math.inf
    flow = kinetics.flow(path, jacobian=False)
    steps = across @ kinetics.parts.steps[independent]
    diffusion = abs(flow.rates) @ (steps**2 * kinetics.parts.noisy)
    slopes = 2 * (flow.drift[:, independent] @ across) / (diffusion + 1e-300)
    return float((slopes[1:] + slopes[:-1]) / 2 @ np.diff(path[:, independent] @ across))
