"""The linear noise approximation around a steady state: batched, in NumPy or torch."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from ..arrays import Array, floats, namespace, plain
from ..errors import NoEquilibriumError, listing
from .kinetics import Kinetics
from .lyapunov import lyapunov, triangular_root
from .steady_state import SteadyState, steady_states

PROBE = 0.1  # of a standard deviation, which keeps a probe of curvature among positive amounts


class LinearNoise:
    """Gaussian fluctuations with J C + C J' + S diag(a) S' = 0.

    Leading dimensions are those of the steady state's amounts. Matrices are in the coordinates of
    ``reduced``. With tensors in ``kinetics``, everything but ``mean`` is differentiable in them.
    """

    def __init__(self, kinetics: Kinetics, steady: SteadyState) -> None:
        if steady.depends_on_path:
            raise NoEquilibriumError(
                f"Where {listing(kinetics.species, 5)} come to rest depends on the path taken, so "
                "they have no Gaussian law. Use method='auto' or method='paths'."
            )
        self.kinetics, self.steady, self.reduced = kinetics, steady, steady.reduced
        self.independent, self.link = steady.reduced
        self.root = _root_with_gradient(kinetics, steady)  # (..., species)
        self.flow = kinetics.flow(self.root)
        self.jacobian = self.reduced.jacobian(self.flow.jacobian)

    @cached_property
    def covariance(self) -> Array:
        """As (..., independent, independent)."""
        diffusion = self.kinetics.diffusion(self.flow)
        return lyapunov(self.jacobian, diffusion[..., self.independent, :][..., self.independent])

    @property
    def species_covariance(self) -> Array:
        """As (..., species, species)."""
        link = floats(self.link, self.root)
        return link @ self.covariance @ link.mT

    @cached_property
    def sd(self) -> np.ndarray:
        """As (..., species)."""
        return np.sqrt(((self.link @ plain(self.covariance)) * self.link).sum(-1).clip(0))

    @cached_property
    def axes(self) -> np.ndarray:
        """Deviations whose outer products add up to the covariance, as (axis, ..., species)."""
        return np.moveaxis(self.link @ triangular_root(plain(self.covariance)), -1, 0)

    def curvature(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """What fluctuations add to the mean of a function of the state, to second order."""
        probes = self.root + PROBE * np.concatenate([self.axes, -self.axes])
        return (function(probes) - function(self.root)).sum(0) / (2 * PROBE**2)

    def response(self, push: np.ndarray) -> np.ndarray:
        """The shift of every species under a small, constant extra drift; both as (..., species)."""
        own = push[..., self.independent, None]
        if self.jacobian.ndim == 2:  # one factorisation serves all the pushes
            flat = own.reshape(-1, len(self.independent)) if own.size else np.zeros((0, 0))
            shift = np.linalg.solve(self.jacobian, flat.T).T.reshape(own.shape[:-1])
        else:
            shift = np.linalg.solve(self.jacobian, own)[..., 0]
        return -shift @ self.link.T

    @cached_property
    def mean_shift(self) -> np.ndarray:
        """How far curvature moves the true mean from the root, as (..., species)."""
        # Rate by rate: in a sum, the rounding of a fast reaction would push the slow species too.
        rates = self.curvature(lambda states: self.kinetics.flow(states, jacobian=False).rates)
        push = self.kinetics.parts.drift(rates) * self.kinetics.free
        return np.nan_to_num(self.response(push))

    @cached_property
    def mean(self) -> np.ndarray:
        """The corrected mean. With very few molecules the expansion fails, and so it fades out."""
        shift = self.mean_shift
        relative = np.divide(shift, self.root, out=np.zeros_like(shift), where=self.root > 0)
        return self.root + shift / (1 + (relative**2).max(-1, keepdims=True, initial=0))

    def linearised(
        self, function: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """A function of the state, from (..., species) to (..., value), as a linear one.

        Returns:
            Its mean as (..., value), and its gradient as (..., value, independent).
        """
        steps = PROBE * np.moveaxis(self.sd[..., self.independent], -1, 0)[..., None] + 1e-300
        directions = self.link.T.reshape(len(steps), *[1] * (self.root.ndim - 1), len(self.link))
        rise = function(self.mean + steps * directions) - function(self.mean - steps * directions)
        mean = function(self.mean) + self.curvature(function)
        return mean, np.moveaxis(rise / (2 * steps), 0, -1)


def linear_noise(
    kinetics: Kinetics, near: SteadyState | None = None
) -> Iterator[tuple[np.ndarray, LinearNoise]]:
    """The approximation for a batch: for each group of ``steady_states``, its rows and their law."""
    for rows, steady in steady_states(kinetics, near):
        yield rows, LinearNoise(kinetics.cases(rows), steady)


def _root_with_gradient(kinetics: Kinetics, steady: SteadyState) -> Array:
    """A Newton step of length zero carries the root's gradient (the implicit function theorem)."""
    xp = namespace(kinetics.start, kinetics.fixed)
    if xp is np:
        return steady.amounts
    start = floats(kinetics.start, kinetics.fixed)
    root = floats(steady.amounts, start)
    typical = steady.amounts.reshape(-1, len(kinetics.species))[0]
    moved = start - start.detach()
    root = root + kinetics.reduced(steady.live, typical).with_totals_of(moved, 0 * typical)
    flow, (independent, link) = kinetics.flow(root), steady.reduced
    jacobian = steady.reduced.jacobian(flow.jacobian).detach()
    step = xp.linalg.solve(jacobian, flow.drift[..., independent, None])[..., 0]
    return root - (step - step.detach()) @ floats(link.T, root)
