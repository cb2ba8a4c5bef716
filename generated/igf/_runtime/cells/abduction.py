"""Infers each cell's factors from its readings.

The factors' standard scores u and the standardised noise e of the readings are Gaussian, and the
readings y = h(u) + L e follow from them. So the posterior is the prior on the surface where y is what
was seen. Prior cells near that surface are picked by weight, and each is then moved onto it along the
gradient of h, as in randomize-then-optimize (Bardsley et al. 2014). Picking finds every mode, and
moving copes with readings of any precision. Both together are exact where h is linear.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from ..questions.question import Question
from ..questions.runs import Runs
from .anchors import anchors_among
from .dynamics import Dynamics, Paths
from .readings import Readings, without_missing

NUDGE = 0.01  # of a score, for derivatives; it lies well above the solver's error
POOL_SECONDS, SLOPE_SECONDS = 0.5, 0.2  # nominal, for the prior cells and for a round's gradients
FEWEST_PRIOR_CELLS, MOST_PRIOR_CELLS = 3_000, 30_000
FEWEST_ANCHORS = 6  # for one cell
BANDWIDTHS = np.append(0, 3.0 ** np.arange(-16, 5))  # in the prior's variance of the readings
LINEAR_SDS = 10  # readings are on a log scale, but on a linear one within this much of their noise
ROUNDS, STEPS = 6, 5  # of new gradients, the first two for all runs; and of secant steps in each
LONGEST_STEP, FURTHEST = 1.5, 7.0  # in any score
ON_THE_SURFACE = 0.25  # the step that is left, in the posterior's standard deviations
UNEXPLAINED = 1e-7  # a tail probability
FEWEST_EFFECTIVE = 0.02  # of the draws; with less weight on the rest, a cell is not supported


def nudged(scores: np.ndarray) -> np.ndarray:
    """The scores, as (run, factor), and after them a copy for each factor in which that is moved."""
    count = scores.shape[-1]
    moves = NUDGE * np.eye(count + 1, count, -1)
    return (scores + moves[:, None]).reshape(len(moves) * len(scores), count)


def by_factor(values: np.ndarray, runs: int) -> np.ndarray:
    """From values at ``nudged`` scores to their derivatives, as (run, ..., factor)."""
    copies = values.reshape(-1, runs, *values.shape[1:])
    return np.moveaxis(copies[1:] - copies[0], 0, -1) / NUDGE


@dataclass
class Abduction:
    """The inference for all of a question's cells. Runs are in the order of their cells."""

    question: Question
    dynamics: Dynamics
    readings: Readings
    noisy: bool  # whether reaction noise is in the readings

    def draws(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Posterior scores as (cell, draw, factor), and how many independent draws back each cell."""
        random, cells = self.question.random, np.arange(self.question.seen.cells)
        if self.question.conditions:  # they have no prior cells in common
            self._linearise_noise(np.zeros((len(cells), self.size)))
            origins = random.standard_normal((len(cells), count, self.size))
            errors = random.standard_normal((len(cells), count, len(self.readings.names)))
            kernels = np.tile(1e6 * np.eye(errors.shape[-1]), (len(cells), 1, 1))
        else:
            origins, errors, kernels = self._picked(count)
        runs = np.repeat(cells, count)
        flat = origins.reshape(len(runs), -1), errors.reshape(len(runs), -1)
        scores, gaps, slopes, arrived = self._projected(runs, *flat)
        logs, misfits = _log_weights(scores, gaps, slopes, kernels[runs])
        logs = np.where(arrived, logs, -np.inf).reshape(len(cells), count)
        least = np.where(arrived, misfits, np.inf).reshape(len(cells), count).min(-1)
        weights = special.softmax(logs.clip(-1e300), -1)
        support = 1 / (weights**2).sum(-1)
        support *= self._explained(least) & (support >= FEWEST_EFFECTIVE * count)
        picks = np.array([resampled(own, count, random) for own in weights])
        return scores.reshape(origins.shape)[cells[:, None], picks], support

    def modes(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Laplace's approximation: each cell's likeliest scores, their precision, and its support."""
        cells = np.arange(self.question.seen.cells)
        origins = np.zeros((len(cells), self.size))
        self._linearise_noise(origins)
        scores, gaps, slopes, arrived = self._projected(
            cells, origins, np.zeros(self.readings.values.shape)
        )
        self.mode_gaps, self.mode_slopes = gaps, slopes
        misfits = (gaps**2).sum(-1) + (scores**2).sum(-1)
        return scores, slopes.mT @ slopes + np.eye(self.size), arrived & self._explained(misfits)

    @property
    def size(self) -> int:
        return len(self.question.factors)

    @cached_property
    def missing(self) -> np.ndarray:
        return np.isnan(self.readings.values)

    def _explained(self, misfits: np.ndarray) -> np.ndarray:
        return special.chdtrc((~self.missing).sum(-1).clip(1), misfits) > UNEXPLAINED

    def _follow(self, cells: np.ndarray, scores: np.ndarray) -> Paths:
        return self.dynamics.follow(Runs.of(self.question, cells, scores), 1)

    def _linearise_noise(self, scores: np.ndarray) -> None:
        """Set each cell's scale and whitening, from the noise of its readings at these scores."""
        readings, cells = self.readings, np.arange(len(scores))
        runs = Runs.of(self.question, cells, scores)
        if not self.question.conditions and not scores.any():
            runs = runs[cells[:1]]
        paths = self.dynamics.follow(runs, 1)
        covariance = readings.variances[..., None] * np.eye(len(readings.names))
        centres = np.nan_to_num(readings.values)
        if self.noisy:
            fluctuations, gradients = self.dynamics.fluctuations(runs, 1), readings.gradients(paths)
            covariance = covariance + readings.covariances(gradients, fluctuations)[1]
            shift = readings.deviations(gradients, [now.shift[:, 0] for now in fluctuations])
            sds = np.sqrt(covariance.diagonal(0, -2, -1))
            centres = centres - shift.clip(-sds, sds)
        sds = np.sqrt(covariance.diagonal(0, -2, -1))
        is_amount = np.isin(readings.names, readings.equations.species)
        is_amount &= ~np.isin(readings.names, readings.equations.continuous)
        signed = ~is_amount & (readings.expected(paths) <= 0).any(0)
        self.scales = LINEAR_SDS * sds + 1e3 * signed * (abs(centres) + sds)
        self.centres = np.arcsinh(centres / self.scales)
        units = 1 / np.hypot(centres, self.scales)
        covariance = without_missing(
            covariance * units[..., None] * units[..., None, :], self.missing
        )
        self.whitening = np.linalg.inv(np.linalg.cholesky(covariance)) * ~self.missing[:, None]

    def gaps(self, cells: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """The readings less the expected ones, in independent standard deviations of their noise."""
        gaps = self.centres[cells] - np.arcsinh(expected / self.scales[cells])
        gaps = np.nan_to_num(gaps, nan=1e3, posinf=1e3, neginf=-1e3)
        return np.einsum("...pq,...q->...p", self.whitening[cells], gaps)

    def _picked(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Prior cells by a Gaussian kernel around each cell's readings, which is as narrow as may be.

        Returns:
            Their scores and their noise, as (cell, draw, ...), and the covariance of each kernel.
        """
        random, values = self.question.random, self.readings.values
        affordable = POOL_SECONDS * len(values) ** 0.5 / self.dynamics.path_seconds()
        size = int(
            max(min(affordable, MOST_PRIOR_CELLS, 30 * count), FEWEST_PRIOR_CELLS, 3 * count)
        )
        pool = random.standard_normal((size, self.size))
        expected = self.readings.expected(self._follow(np.zeros(size, int), pool))
        spread = np.nan_to_num(expected).std(0) + 1e-300
        with np.errstate(over="ignore"):
            nearest = [np.nansum(((expected - own) / spread) ** 2, -1).argmin() for own in values]
        self._linearise_noise(pool[nearest])
        origins, errors, kernels = [], [], []
        for cell in range(len(values)):
            gaps = self.gaps(np.array(cell), expected)
            prior = np.atleast_2d(np.cov(gaps.T))
            variances, axes = linalg.eigh(prior)
            widths = 1 + np.outer(BANDWIDTHS, variances.clip(0))
            weights = special.softmax(-(1 / widths) @ ((gaps @ axes) ** 2).T / 2, -1)
            enough = 1 / (weights**2).sum(-1) >= min(1.5 * count, size / 2)
            chosen = enough.argmax() if enough.any() else -1
            picks, width = resampled(weights[chosen], count, random), widths[chosen]
            unexplained = np.sqrt(1 - 1 / width) * random.standard_normal((count, len(width)))
            origins.append(pool[picks])
            errors.append((gaps[picks] @ axes / width + unexplained) @ axes.T)
            kernels.append(BANDWIDTHS[chosen] * prior)
        return np.array(origins), np.array(errors), np.array(kernels)

    def _slopes(self, cells: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Of the whitened readings by the scores, as (run, column, factor), each from its anchor."""
        each = self.dynamics.path_seconds() * (self.size + 1) * len(np.unique(cells))
        anchors, anchor_of = anchors_among(
            cells, scores, max(int(SLOPE_SECONDS / each), FEWEST_ANCHORS)
        )
        copies = np.tile(cells[anchors], self.size + 1)
        runs = Runs.of(self.question, copies, nudged(scores[anchors]))
        expected = self.readings.expected(self.dynamics.follow_nearby(runs, self.size + 1, 1))
        return -by_factor(self.gaps(copies, expected), len(anchors))[anchor_of]

    def _projected(
        self, cells: np.ndarray, origins: np.ndarray, errors: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Solves u = u0 + J'(gaps(u) - e0) for each run, with J fixed in each round.

        Returns:
            The scores, their gaps, the latest slopes, and whether each run has arrived.
        """
        scores, identity = origins.copy(), np.eye(self.size)
        expected = self.readings.expected(self._follow(cells, scores))
        slopes = np.empty((*errors.shape, self.size))
        arrived, reach = np.zeros(len(cells), bool), np.full(len(cells), LONGEST_STEP)
        for round_ in range(ROUNDS):
            if round_ == 1:  # the runs are now near their cell's readings, and so is their noise
                self._linearise_noise(scores[self._typical(cells, expected)])
                arrived[:] = False
            if not len(rows := np.flatnonzero(~arrived)):
                continue
            directions = np.zeros(slopes.shape)
            slopes[rows] = directions[rows] = self._slopes(cells[rows], scores[rows])
            gaps, before = self.gaps(cells, expected), np.full(len(cells), np.inf)
            for _ in range(STEPS if round_ else 2):
                pull = np.einsum("rcf,rc->rf", directions[rows], gaps[rows] - errors[rows])
                pull -= scores[rows] - origins[rows]
                moves = np.linalg.solve(
                    directions[rows].mT @ slopes[rows] + identity, pull[..., None]
                )[..., 0]
                changes = np.einsum("rcf,rf->rc", slopes[rows], moves)
                left = np.sqrt((moves**2).sum(-1) + (changes**2).sum(-1))
                arrived[rows] = left < ON_THE_SURFACE
                reach[rows] *= np.where(left > before[rows], 0.5, 1)
                before[rows], rows, moves = left, rows[~arrived[rows]], moves[~arrived[rows]]
                if not len(rows):
                    break
                moves *= np.minimum(1, reach[rows] / abs(moves).max(-1))[:, None]
                moved = (scores[rows] + moves).clip(-FURTHEST, FURTHEST)
                moves, scores[rows] = moved - scores[rows], moved
                expected[rows] = self.readings.expected(self._follow(cells[rows], moved))
                later = self.gaps(cells[rows], expected[rows])
                slopes[rows] = _secant(slopes[rows], moves, gaps[rows] - later)
                gaps[rows] = later
        return scores, self.gaps(cells, expected), slopes, arrived

    def _typical(self, cells: np.ndarray, expected: np.ndarray) -> np.ndarray:
        """For each cell, a run that fits its readings better than three quarters of the others."""
        misfits = (self.gaps(cells, expected) ** 2).sum(-1).reshape(self.question.seen.cells, -1)
        count = misfits.shape[1]
        return misfits.argsort(-1)[:, count // 4] + count * np.arange(len(misfits))


def _secant(slopes: np.ndarray, moves: np.ndarray, changes: np.ndarray) -> np.ndarray:
    """Broyden's update. A move much shorter than a nudge shows only the solver's error."""
    surprise = changes - np.einsum("rcf,rf->rc", slopes, moves)
    weights = moves / ((moves**2).sum(-1, keepdims=True) + (NUDGE / 10) ** 2)
    return slopes + surprise[..., None] * weights[:, None]


def _log_weights(
    scores: np.ndarray, gaps: np.ndarray, slopes: np.ndarray, kernels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each run's evidence for the readings over its chance to be picked, and its chi-squared."""
    innovations = gaps + np.einsum("rcf,rf->rc", slopes, scores)
    covariance = slopes @ slopes.mT + np.eye(gaps.shape[-1])

    def misfit(matrix: np.ndarray) -> np.ndarray:
        return (innovations * np.linalg.solve(matrix, innovations[..., None])[..., 0]).sum(-1)

    misfits, widened = misfit(covariance), covariance + kernels
    sizes = np.linalg.slogdet(widened)[1] - np.linalg.slogdet(covariance)[1]
    return (misfit(widened) - misfits + sizes) / 2, misfits


def resampled(weights: np.ndarray, count: int, random: np.random.Generator) -> np.ndarray:
    """Systematic resampling, which repeats as few as it can, in random order."""
    places = (np.arange(count) + random.random()) / count
    return random.permutation(weights.cumsum().searchsorted(places).clip(max=len(weights) - 1))
