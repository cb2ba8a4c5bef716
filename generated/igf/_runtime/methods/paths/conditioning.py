"""Conditions coupled runs on observed cells: by rejection, or else by local regression."""

import math

import numpy as np

from ...memory import allocate
from ...observations import Observations
from ...progress import Progress
from ...questions.draws import alike_rows, fill_in, round_observed
from ...questions.question import Answer, Draws, Question
from ...questions.worlds import World
from .costs import seconds_for_run
from .ensembles import SNAPSHOTS_OF_A_RUN, Ensemble, at_equilibrium
from .neighbours import Neighbourhood
from .runs import snapshots_at_time

SNAPSHOTS = 40_000  # to condition on, where they are affordable
SNAPSHOTS_FOR_A_DRAW = 200  # where few draws are asked for
FEWEST_SNAPSHOTS = 2_000
USUAL_SECONDS = 4.0  # that the first snapshots may take; as much again goes to rare cells
WANTED_MATCHES = 2000  # their law is then within 0.03 of the true one, 19 times in 20
FEWEST_TO_GO_BY = 3  # matches, from which to tell how many more snapshots it would take
MOST_AMOUNTS = 4e7  # in all snapshots: 320 MB


def conditioned_draws(question: Question) -> Answer:
    """Each world's draws, and the number of runs that support each cell, which may be 0."""
    seen, draws = question.seen, question.draws
    if not seen.is_empty:
        return _conditioned(question, _Snapshots(question))
    wanted = draws * seen.cells
    snapshots = _Snapshots(question, wanted)
    count = snapshots.amounts.shape[-1]
    picked = np.arange(wanted) if count >= wanted else question.random.integers(count, size=wanted)
    amounts = snapshots.amounts[..., picked].reshape(*snapshots.amounts.shape[:2], -1, draws)
    worlds = [dict(zip(snapshots.names, world, strict=True)) for world in amounts]
    return Answer(worlds, np.full(seen.cells, float(min(count, draws))))


class _Snapshots:
    """Simulated cells, as ``amounts`` by (world, name, snapshot). More can be added."""

    def __init__(self, question: Question, independent: int | None = None) -> None:
        """With ``independent``, there are that many runs, and each gives one snapshot."""
        self.question, self.names = question, question.factual.equations.readable
        self.ensembles: list[Ensemble] = []
        wanted = max(min(SNAPSHOTS, SNAPSHOTS_FOR_A_DRAW * question.draws), 4 * question.draws)
        wanted = max(wanted, 4 * FEWEST_SNAPSHOTS)
        if question.time is not None:
            self.amounts = snapshots_at_time(question, question.runs or independent or wanted)
            return
        if all(world.settles for world in question.worlds):
            affordable = SNAPSHOTS_OF_A_RUN * USUAL_SECONDS / (4 * seconds_for_run(question.worlds))
            wanted = int(min(wanted, max(affordable, FEWEST_SNAPSHOTS)))
        # Runs that end where chance takes them and stay there each give one snapshot.
        resting = any(w.settles and w.steady.depends_on_path for w in question.worlds)
        each = 1 if independent or resting else SNAPSHOTS_OF_A_RUN
        runs = question.runs or independent or math.ceil(wanted / each)
        self.ensembles, state = at_equilibrium(question, runs)
        self.amounts = self._named(state)
        if each > 1:
            self.extend((each - 1) * len(state))
        if resting:
            self.ensembles = []

    def _named(self, states: np.ndarray) -> np.ndarray:
        """From (snapshot, world, changing species) to (world, name, snapshot)."""
        amounts = allocate((states.shape[1], len(self.names), len(states)))
        for own, world, changing in zip(
            amounts, self.question.worlds, states.T.swapaxes(0, 1), strict=True
        ):
            named = dict(zip(world.equations.changing, changing[:, None], strict=True))
            fill_in(named, world)
            for row, name in zip(own, self.names, strict=True):
                row[:] = named[name][0]
        return amounts

    def extend(self, count: int) -> None:
        """Look at the same runs again, at times far enough apart."""
        looks = 1 + np.arange(math.ceil(count / sum(each.runs for each in self.ensembles)))
        paths = np.concatenate([each.advance(each.spacing * looks) for each in self.ensembles])
        more = self._named(paths.reshape(math.prod(paths.shape[:2]), *paths.shape[2:]))
        self.amounts = np.concatenate([self.amounts, more], -1)

    def affordable(self) -> int:
        """How many more snapshots a rare cell may have."""
        worlds = self.question.worlds
        if not self.ensembles or self.question.runs or not all(w.settles for w in worlds):
            return 0
        settled, spacing = max(world.burn_in for world in worlds), self.ensembles[0].spacing
        each = seconds_for_run(worlds, settled + spacing) - seconds_for_run(worlds, settled)
        room = MOST_AMOUNTS / math.prod(self.amounts.shape[:2])
        return int(min(USUAL_SECONDS / max(each, 1e-7), room))

    def readings(self) -> np.ndarray:
        """The factual world, measured as the cells were, error included, as (snapshot, reading)."""
        seen = self.question.seen
        exact = self.amounts[0, [self.names.index(name) for name in seen.values]].T
        noise = np.array([seen.noise[name] for name in seen.values])
        return (
            exact + noise * self.question.random.standard_normal(exact.shape)
            if noise.any()
            else exact
        )


def _gather_matches(snapshots: _Snapshots, table: np.ndarray) -> None:
    """Simulate on, where that would let some cell be conditioned on exactly."""
    readings, have = snapshots.readings(), snapshots.amounts.shape[-1]
    needs, wanted = [], min(WANTED_MATCHES, 2 * snapshots.question.draws)
    for values in table[:: len(table) // 50 + 1]:
        present = ~np.isnan(values)
        matches = (readings[:, present] == values[present]).all(-1).sum()
        if FEWEST_TO_GO_BY <= matches < wanted:
            needs.append(have * wanted // matches - have)
    if needs and (more := min(max(needs), snapshots.affordable())) > have / 2:
        snapshots.extend(more)


def _conditioned(question: Question, snapshots: _Snapshots) -> Answer:
    seen, draws, random = question.seen, question.draws, question.random
    table = seen.table(list(seen.values))
    _gather_matches(snapshots, table)
    readings, amounts = snapshots.readings(), snapshots.amounts
    result, support = allocate((*amounts.shape[:2], seen.cells, draws)), np.zeros(seen.cells)
    adjusted = np.zeros(seen.cells, dtype=bool)
    with Progress("Conditioning") as progress:
        for cells in alike_rows(np.isnan(table)):
            present = ~np.isnan(table[cells[0]])
            neighbourhood = Neighbourhood(readings[:, present])
            for same in (cells[rows] for rows in alike_rows(table[cells])):
                rows, offsets = neighbourhood.around(table[same[0], present])
                support[same], adjusted[same], near = (
                    len(rows),
                    offsets is not None,
                    amounts[..., rows],
                )
                for cell in same:
                    result[:, :, cell] = _picked(near, offsets, draws, random)
                progress.show(float(np.mean(support > 0)))
    worlds = [dict(zip(snapshots.names, own, strict=True)) for own in result]
    if len(cells := np.flatnonzero(adjusted)):
        unseen = Observations(len(cells), {}, {})
        for world, named, known in zip(
            question.worlds, worlds, (seen[cells], unseen), strict=False
        ):
            _round_to_states(question, world, named, cells, known)
    return Answer(worlds, support)


def _picked(
    near: np.ndarray, offsets: np.ndarray | None, draws: int, random: np.random.Generator
) -> np.ndarray | float:
    """Draws from a cell's neighbours, each moved along their local trend to the observation."""
    count = near.shape[-1]
    if not count:
        return np.nan
    picked = random.permutation(np.resize(random.permutation(count), draws))
    if offsets is None:
        return near[..., picked]
    centred = near - near.mean(-1, keepdims=True)
    trend = centred @ np.linalg.pinv(offsets - offsets.mean(0), rcond=1e-9).T
    return near[..., picked] - trend @ offsets[picked].T


def _round_to_states(
    question: Question, world: World, amounts: Draws, cells: np.ndarray, seen: Observations
) -> None:
    """Put some cells' draws back on states that can occur, in place."""
    equations = world.equations
    block = np.array([amounts[name][cells] for name in equations.changing])
    if question.start or equations.events:  # the totals may differ from the initial ones
        block = np.rint(block).clip(0)
    else:
        block = round_observed(world, block, seen, question.random)
    rounded = dict(zip(equations.changing, block, strict=True))
    if not question.timed:  # otherwise an output may read what an event or the clock has changed
        fill_in(rounded, world)
    for name, values in rounded.items():
        amounts[name][cells] = values
