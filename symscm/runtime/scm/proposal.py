"""Where an observed cell's factors probably lie, so that importance sampling wastes few particles.

The Gaussian SCM maps all noise to the readings. Linearised at the most probable noise, it gives
a Gaussian posterior (Laplace's approximation). The weights correct whatever that gets wrong.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..arrays import plain
from ..observations import Observations
from .assignments import Assignment, tensor
from .evaluation import evaluate
from .mechanisms import Intervened
from .totals import Amounts

MOST_STEPS = 20  # of Gauss and Newton; a cell within 4 sd of the average takes about 6
LONGEST_STEP = 1.5  # in standard deviations of the noise, so that exp(noise) cannot run away
SETTLED = 1e-5  # a step that ends the search
NUDGE = 1e-5  # of the noise, for a derivative
DEGREES_OF_FREEDOM = 12  # of the proposal, whose tails must be heavier than the posterior's
ROUNDING_VARIANCE = 1 / 12  # of a count
READING_WINDOW = (
    0.05  # an output or input has its own unit, and is matched to this share of its spread
)
EXACT = 1e-12  # of its spread, the variance that stands for a reading without error


@dataclass(frozen=True)
class Proposal:
    """For each cell, a Student distribution of the standard normal noise of its factors.

    Attributes:
        names: The factors.
        centre: As (cell, factor).
        scale: A square root of its scale matrix, as (cell, factor, factor).
    """

    names: list[str]
    centre: np.ndarray
    scale: np.ndarray

    def draw(self, particles: int, random: np.random.Generator) -> tuple[Amounts, Tensor]:
        """Each factor's noise, and the log of the prior over the proposal, as (cell, particle)."""
        (cells, size), freedom = self.centre.shape, DEGREES_OF_FREEDOM
        standard = random.standard_normal((cells, particles, size))
        standard /= np.sqrt(random.chisquare(freedom, (cells, particles, 1)) / freedom)
        noise = self.centre[:, None] + standard @ self.scale.swapaxes(1, 2)
        log_proposal = -(freedom + size) / 2 * np.log1p((standard**2).sum(-1) / freedom)
        log_weight = -(noise**2).sum(-1) / 2 - log_proposal
        return dict(zip(self.names, tensor(noise).unbind(-1), strict=True)), tensor(log_weight)


@torch.no_grad()
def proposal_for(scm: Intervened, seen: Observations) -> Proposal | None:
    """None if cells do not differ, or if nothing was seen."""
    if not scm.equations.variation or seen.is_empty:
        return None
    smooth = scm.mechanisms.in_setting(scm.setting, scm.actions, "gaussian")
    sites: list[str] = []

    def note_site(name: str, assignment: Assignment) -> Tensor:
        sites.append(name)
        return assignment.assign(tensor(0))

    evaluate(smooth, note_site)
    factors = [at for at, name in enumerate(sites) if name in scm.equations.variation]
    if not factors:
        return None
    readings, identity = seen.table(list(seen.values)), np.eye(len(sites))
    noise = np.zeros((seen.cells, len(sites)))
    for _ in range(MOST_STEPS):
        predicted, slopes = _linearised(smooth, seen, sites, noise)
        slopes = np.where(np.isnan(readings)[..., None], 0, slopes)
        spread = slopes @ slopes.swapaxes(1, 2)  # (cell, reading, reading)
        errors = _error_variances(scm, seen, sites, spread.diagonal(0, 1, 2))
        gain = np.linalg.solve(spread + errors[..., None] * np.eye(len(seen.values)), slopes)
        surprise = np.nan_to_num(readings - predicted) + (slopes @ noise[..., None])[..., 0]
        step = (surprise[:, None] @ gain)[:, 0] - noise
        length = abs(step).max(-1, keepdims=True)
        noise += step * LONGEST_STEP / np.maximum(length, LONGEST_STEP)
        if length.max() < SETTLED:
            break
    covariance = (identity - slopes.swapaxes(1, 2) @ gain)[:, factors][:, :, factors]
    variances, axes = np.linalg.eigh(covariance)
    scale = axes * np.sqrt(variances.clip(EXACT))[:, None]
    return Proposal([sites[at] for at in factors], noise[:, factors], scale)


def _linearised(
    scm: Intervened, seen: Observations, sites: list[str], noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The readings that ``noise`` gives, as (cell, reading), and their slopes by each site."""
    nudges = NUDGE * np.eye(len(sites) + 1, len(sites), -1)
    points = dict(zip(sites, tensor(noise[:, None] + nudges).unbind(-1), strict=True))
    amounts = evaluate(scm, lambda name, each: each.assign(points.get(name, tensor(0))))
    shape = (seen.cells, len(nudges))
    table = np.stack([np.broadcast_to(plain(amounts[name]), shape) for name in seen.values], 1)
    return table[..., 0], (table[..., 1:] - table[..., :1]) / NUDGE


def _error_variances(
    scm: Intervened, seen: Observations, sites: list[str], spreads: np.ndarray
) -> np.ndarray:
    """How far each reading may be from the Gaussian SCM's value. Both are as (cell, reading)."""
    variances = np.where(spreads > 0, EXACT * spreads, 1.0)
    for column, name in enumerate(seen.values):
        if seen.noise[name]:
            variances[:, column] += seen.noise[name] ** 2
        elif name not in scm.equations.changing:
            variances[:, column] += READING_WINDOW**2 * spreads[:, column]
        elif scm.counts or name not in sites:
            variances[:, column] += ROUNDING_VARIANCE
    return variances
