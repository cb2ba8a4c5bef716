"""For many cells at equilibrium: each is solved once, and its draws are linear around that."""

import numpy as np

from ..numerics.kinetics import Kinetics
from ..questions.runs import Runs
from .abduction import Abduction, by_factor, nudged
from .accuracy import PER_SHIFT
from .at_rest import AtRest
from .counts import keep_totals
from .dynamics import Paths, covariance_with_effect, with_effect

PROBED_CELLS, PROBED_DRAWS = 12, 30  # that are solved exactly, to check the rest
LARGEST_ERROR = 0.03  # as a Kolmogorov distance, of the average probed cell


class Laplace:
    """Laplace's approximation of each cell's scores, with the logarithms of amounts linear in them."""

    def __init__(self, abduction: Abduction, dynamics: AtRest) -> None:
        self.question, self.dynamics, self.readings = (
            abduction.question,
            dynamics,
            abduction.readings,
        )
        self.modes, precision, self.explained = abduction.modes()
        self.roots = np.linalg.inv(np.linalg.cholesky(precision))
        cells, copies = np.arange(len(self.modes)), abduction.size + 1
        nearby = Runs.of(self.question, np.tile(cells, copies), nudged(self.modes))
        states = dynamics.follow_nearby(nearby, copies, len(self.question.worlds)).states[:, 0]
        self.states, self.slopes = states[: len(cells)], by_factor(states, len(cells))

    def anchors(self, cells: np.ndarray) -> Runs:
        return Runs.of(self.question, cells, self.modes[cells])

    def draws(
        self, cells: np.ndarray, count: int, random: np.random.Generator
    ) -> tuple[Runs, Paths]:
        """The runs of some cells, and their steady states."""
        equations, (worlds, size) = self.dynamics.equations, self.states.shape[1:]
        moves = random.standard_normal((len(cells), count, self.modes.shape[1])) @ self.roots[cells]
        scores = (self.modes[cells, None] + moves).reshape(len(cells) * count, -1)
        runs = Runs.of(self.question, np.repeat(cells, count), scores)
        centres = self.states[cells].reshape(len(cells), 1, worlds * size)
        changes = moves @ self.slopes[cells].reshape(len(cells), worlds * size, -1).mT
        signed = np.tile(np.isin(equations.changing, equations.continuous), worlds)
        logs = (changes / np.where(centres > 0, centres, np.inf)).clip(max=10)
        states = np.where(signed, centres + changes, centres * np.exp(logs)).reshape(
            runs.count, worlds, size
        )
        settings = runs.first_settings(self.question, worlds)
        for world, setting in enumerate(settings):
            kinetics = Kinetics(equations, setting)
            weights = equations.total_weights[[*map(setting.supplied.isdisjoint, equations.totals)]]
            exact = np.broadcast_to(kinetics.start @ weights.T, (runs.count, len(weights)))
            keep_totals(
                states[:, world],
                weights,
                exact,
                np.broadcast_to(kinetics.free > 0, (runs.count, size)),
            )
        return runs, Paths(equations, states[:, None], lambda _, world: settings[world])

    def is_accurate(self) -> bool:
        """Whether some draws, solved exactly, differ little beside the spread of their cell."""
        random, worlds = np.random.default_rng(0), len(self.question.worlds)
        cells = np.sort(random.permutation(np.flatnonzero(self.explained))[:PROBED_CELLS])
        if not len(cells):
            return False
        runs, linear = self.draws(cells, PROBED_DRAWS, random)
        exact = with_effect(self.dynamics.follow(runs, worlds).states[:, 0])
        gaps = with_effect(linear.states[:, 0]) - exact
        (now,) = self.dynamics.fluctuations(self.anchors(cells), worlds)
        variance = covariance_with_effect(now.covariance.diagonal(0, -2, -1))
        variance += exact.reshape(len(cells), PROBED_DRAWS, *exact.shape[1:]).var(1) + 0.25
        errors = np.sqrt(
            (gaps**2).reshape(len(cells), PROBED_DRAWS, *gaps.shape[1:]).mean(1) / variance
        )
        # The readings pin an observed species, whatever its factors.
        errors[:, 0, np.isin(self.dynamics.equations.changing, self.readings.names)] = 0
        return bool(PER_SHIFT * errors.mean(0).max(initial=0) <= LARGEST_ERROR)
