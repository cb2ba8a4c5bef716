"""For many cells at equilibrium: each is solved once, and its draws are expanded around that."""

import numpy as np

from ..numerics.kinetics import Kinetics
from ..questions.runs import Runs
from ..variation import scores_of
from .abduction import Abduction, by_factor, nudged
from .at_rest import AtRest
from .counts import keep_totals
from .dynamics import Paths, covariance_with_effect, with_effect

PROBED_CELLS, PROBED_DRAWS = 12, 30  # that are solved exactly, to check the rest
LARGEST_ERROR = 0.03  # as a Kolmogorov distance, of the average probed cell
# Turning a standard score z into z + a z^2 moves its law by 0.29 a, and z by 1.73 a on average (rms).
PER_CURVATURE = 0.17
PINNED = 0.05  # of the prior's sd; a factor is not judged by a narrower spread
MOST_CORRECTIONS = 3
LARGEST_LOG = 5.0  # of a draw's amount over that at its cell's mode


class Laplace:
    """Laplace's approximation of each cell's scores.

    The logarithms of the amounts are linear in them, with as many ``corrections`` as it takes: Newton
    steps that all use the Jacobian at the cell's mode.
    """

    def __init__(self, abduction: Abduction, dynamics: AtRest) -> None:
        self.abduction, self.question, self.readings = (
            abduction,
            abduction.question,
            abduction.readings,
        )
        self.dynamics, self.corrections = dynamics, 0
        self.modes, precision, self.explained = abduction.modes()
        self.roots = np.linalg.inv(np.linalg.cholesky(precision))
        cells, copies = np.arange(len(self.modes)), abduction.size + 1
        nearby = Runs.of(self.question, np.tile(cells, copies), nudged(self.modes))
        states = dynamics.follow_nearby(nearby, copies, len(self.question.worlds)).states[:, 0]
        self.states, self.slopes = states[: len(cells)].copy(), by_factor(states, len(cells))

    def anchors(self, cells: np.ndarray) -> Runs:
        """Some cells at their modes, whose steady states the dynamics then have at hand."""
        runs = Runs.of(self.question, cells, self.modes[cells])
        self.dynamics.remember(runs, self.states[cells])
        return runs

    def draws(
        self, cells: np.ndarray, count: int, random: np.random.Generator
    ) -> tuple[Runs, Paths]:
        """The runs of some cells, and their steady states."""
        equations, (worlds, size) = self.dynamics.equations, self.states.shape[1:]
        moves = random.standard_normal((len(cells), count, self.modes.shape[1])) @ self.roots[cells]
        scores = (self.modes[cells, None] + moves).reshape(len(cells) * count, -1)
        runs = Runs.of(self.question, np.repeat(cells, count), scores)
        settings, states = (
            runs.first_settings(self.question, worlds),
            np.empty((runs.count, 1, worlds, size)),
        )
        responses = self.dynamics.responses(self.anchors(cells), worlds) if self.corrections else []
        for world, setting in enumerate(settings):
            kinetics, centres = Kinetics(equations, setting), self.states[cells, None, world]
            changes = moves @ self.slopes[cells, world].mT
            logs = (changes / np.where(centres > 0, centres, np.inf)).clip(max=LARGEST_LOG)
            own = np.where(kinetics.parts.signed, centres + changes, centres * np.exp(logs))
            own = own.reshape(runs.count, size)
            weights = equations.total_weights[[*map(setting.supplied.isdisjoint, equations.totals)]]
            totals = np.broadcast_to(kinetics.start @ weights.T, (runs.count, len(weights)))
            keep_totals(own, weights, totals, np.broadcast_to(kinetics.free > 0, own.shape))
            for _ in range(self.corrections):
                drifts = kinetics.flow(own, jacobian=False).drift.reshape(len(cells), count, size)
                own += (drifts @ responses[world].mT).reshape(own.shape)
            states[:, 0, world] = np.where(kinetics.negative(own), 0, own)
        return runs, Paths(equations, states, lambda _, world: settings[world])

    def make_accurate(self) -> bool:
        """Find the corrections that it takes. False if no number will do."""
        while self.explained.any() and self.corrections <= MOST_CORRECTIONS:
            if self._error() <= LARGEST_ERROR:
                return True
            self.corrections += 1
        return False

    def _error(self) -> float:
        """How far some draws are from their exact solutions, and those from the readings."""
        random, worlds = np.random.default_rng(0), len(self.question.worlds)
        cells = np.sort(random.permutation(np.flatnonzero(self.explained))[:PROBED_CELLS])
        runs, expanded = self.draws(cells, PROBED_DRAWS, random)
        paths = self.dynamics.follow(runs, worlds)
        shape = len(cells), PROBED_DRAWS, -1
        exact = with_effect(paths.states[:, 0]).reshape(shape)
        gaps = with_effect(expanded.states[:, 0]).reshape(shape) - exact
        anchors = self.anchors(cells)
        (now,) = self.dynamics.fluctuations(anchors, worlds)
        noise = covariance_with_effect(now.covariance.diagonal(0, -2, -1)).reshape(len(cells), -1)
        errors = np.sqrt((gaps**2).mean(1) / (noise + exact.var(1) + 0.25)).mean(0)
        return PER_CURVATURE * max(errors.max(initial=0), self._bend(cells, runs, paths))

    def _bend(self, cells: np.ndarray, runs: Runs, paths: Paths) -> float:
        """How far the readings' curvature moves the scores, in the posterior's standard deviations."""
        scores = scores_of(self.question.factors, runs.factors).reshape(
            len(cells), PROBED_DRAWS, -1
        )
        moves, each = scores - self.modes[cells, None], np.repeat(cells, PROBED_DRAWS)
        gaps = self.abduction.gaps(each, self.readings.expected(paths)).reshape(
            *moves.shape[:2], -1
        )
        slopes, roots = self.abduction.mode_slopes[cells], self.roots[cells]
        missed = gaps - self.abduction.mode_gaps[cells, None] + moves @ slopes.mT
        pulls = missed @ slopes @ roots.mT @ roots
        # A precise reading pins its own direction, so a pull counts against the factor's whole spread.
        spreads = (roots**2).sum(-2).clip(PINNED**2)
        return float(np.sqrt((pulls**2).mean(1) / spreads).mean(0).max())
