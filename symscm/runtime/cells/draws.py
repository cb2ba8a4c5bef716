"""Answers a question run by run: factors, deterministic paths, and then the reaction noise."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from ..interventions import moving_names
from ..progress import Progress
from ..questions.draws import joined
from ..questions.question import Answer, Draws, Question
from ..questions.runs import Runs
from .abduction import UNEXPLAINED, Abduction
from .anchors import anchors_among
from .at_rest import AtRest
from .dynamics import Dynamics, Paths
from .in_time import InTime
from .judgement import Judgement
from .laplace import Laplace
from .molecules import whole_molecules
from .noise import Gaussian, Noise
from .readings import Readings

MOST_ENTRIES = 1.5e7  # of the states of one batch of cells: 120 MB
MOST_RUNS = 60_000  # in one batch
FEWEST_FOR_LAPLACE = 30_000  # runs; fewer are solved one by one within a second or two
LINEAR_RUNS = 20_000  # at a time, so that their arrays stay in the cache
NOISE_SECONDS = 0.6  # nominal, for the anchors of one batch
MOST_ANCHORS = 100  # of one cell
SMALL_SECONDS = 0.02  # nominal; a cell always has a second anchor that costs less
FEWEST_DRAWS, FEWEST_EXPANDED = (
    50,
    12,
)  # to infer factors and judge errors by, however few are asked for
NEARLY_ALL = 0.9  # of the draws; an effective number above it is not worth a remark
COMPARED_TIMES = 8  # at which runs are compared, to find their anchors
SURPRISING = (
    0.002  # a tail probability; such a cell is asked about alone, to weigh its explanations
)


def dynamics_of(question: Question) -> Dynamics:
    return AtRest(question) if question.time is None else InTime(question)


@dataclass(frozen=True)
class Batch:
    """The runs of some cells, cell by cell. Runs that do not differ share a path."""

    question: Question
    dynamics: Dynamics
    runs: Runs
    paths: Paths
    path_of: np.ndarray
    support: np.ndarray
    anchors: Runs | None = None  # one for each cell, where those are known to be near enough


def own_draws(question: Question, noisy: bool) -> Answer:
    """Each world's draws, with or without reaction noise. A cell that would be off has no support."""
    asked = question.draws
    support, objected = np.empty(question.seen.cells), []

    def pieces() -> Iterator[tuple[np.ndarray, list[Draws]]]:
        with Progress("Following each cell") as progress:
            for cells, batch in _batches(question, noisy):
                answer = _answer(batch, noisy)
                support[cells] = np.where(
                    answer.support >= NEARLY_ALL * asked, asked, answer.support
                )
                objected.extend([replace(answer, worlds=[])] if answer.objection else [])
                yield (
                    cells,
                    [{k: x[:, :asked] for k, x in world.items()} for world in answer.worlds],
                )
                progress.show((cells[-1] + 1) / len(support))

    worlds = list(joined(pieces(), len(support), asked))
    doubtful = [each.doubtful for each in objected]
    return Answer(
        worlds,
        support,
        objection=objected[0].objection if objected else "",
        doubtful=frozenset().union(*doubtful) if all(doubtful) else frozenset(),
    )


def _in_groups(cells: int, size: float) -> list[np.ndarray]:
    return np.array_split(np.arange(cells), min(cells, int(np.ceil(cells / max(size, 1e-9)))))


def _batches(question: Question, noisy: bool) -> Iterator[tuple[np.ndarray, Batch]]:
    dynamics = dynamics_of(question)
    count, is_seen = (
        question.seen.cells * max(question.draws, FEWEST_DRAWS),
        bool(question.observed),
    )
    if (
        isinstance(dynamics, AtRest)
        and question.factors
        and is_seen
        and count >= FEWEST_FOR_LAPLACE
    ):
        question = replace(question, draws=max(question.draws, FEWEST_EXPANDED))
        readings = Readings(question, dynamics.times, noisy)
        laplace = Laplace(Abduction(question, dynamics, readings, noisy), dynamics)
        if laplace.make_accurate():
            for cells in _in_groups(question.seen.cells, LINEAR_RUNS / question.draws):
                own = question.about(cells)
                runs, paths = laplace.draws(cells, question.draws, question.random)
                support = question.draws * laplace.explained[cells]
                path_of = np.arange(runs.count)
                yield (
                    cells,
                    Batch(own, dynamics, runs, paths, path_of, support, laplace.anchors(cells)),
                )
            return
    if question.factors and not question.outset:
        question = replace(question, draws=max(question.draws, FEWEST_DRAWS))
    columns = sum(len(seen.values) for _, seen in question.earlier) + len(question.seen.values)
    entries = len(dynamics.times) * len(question.worlds) * len(question.factual.equations.changing)
    runs_at_once = min(MOST_RUNS, MOST_ENTRIES / max(entries, columns**2, 1))
    for cells in _in_groups(question.seen.cells, runs_at_once / question.draws):
        yield cells, _solved(question.about(cells), noisy)


def _solved(question: Question, noisy: bool) -> Batch:
    """Each run with its factors, and its exact deterministic paths."""
    dynamics, cells, draws = dynamics_of(question), np.arange(question.seen.cells), question.draws
    support, cell_of = np.full(len(cells), float(draws)), np.repeat(cells, draws)
    path_of = np.arange(len(cell_of))
    if question.outset:
        runs = Runs.from_outset(question)
    elif question.factors:
        readings = Readings(question, dynamics.times, noisy)
        if readings.names:
            scores, support = Abduction(question, dynamics, readings, noisy).draws(draws)
        else:
            scores = question.random.standard_normal((len(cells), draws, len(question.factors)))
        runs = Runs.of(question, cell_of, scores.reshape(len(cell_of), -1))
    else:
        distinct = cells if question.conditions else cells[:1]
        runs = Runs.of(question, distinct, np.zeros((len(distinct), 0)))
        path_of = cell_of if question.conditions else 0 * cell_of
    return Batch(
        question, dynamics, runs, dynamics.follow(runs, len(question.worlds)), path_of, support
    )


def _noise_of(batch: Batch, noisy: bool) -> tuple[Noise, Runs, bool]:
    """The fluctuations, their anchors, and whether other runs need them carried over."""
    question, dynamics, worlds = batch.question, batch.dynamics, len(batch.question.worlds)
    cells = question.seen.cells
    cell_of = np.repeat(np.arange(cells), question.draws)
    if batch.anchors:
        anchors, anchor_of = batch.anchors, cell_of
    elif batch.runs.count < len(cell_of):
        anchors, anchor_of = batch.runs, batch.path_of
    else:
        affordable = NOISE_SECONDS / (dynamics.noise_seconds(worlds) * cells)
        most = (
            question.draws if affordable >= question.draws else min(int(affordable), MOST_ANCHORS)
        )
        fewest = 1 + (dynamics.noise_seconds(worlds) < SMALL_SECONDS)
        stride = len(dynamics.times) // COMPARED_TIMES + 1
        features = np.arcsinh(batch.paths.states[:, ::-stride]).reshape(len(cell_of), -1)
        rows, anchor_of = anchors_among(cell_of, features, max(most, fewest) if noisy else 1)
        anchors = batch.runs if len(rows) == batch.runs.count else batch.runs[rows]
    paths = batch.paths if anchors is batch.runs else dynamics.follow(anchors, worlds)
    noise = Noise(paths, dynamics.fluctuations(anchors, worlds), anchor_of)
    return noise, anchors, anchors is not batch.runs and not batch.anchors


def _answer(batch: Batch, noisy: bool) -> Answer:
    question, paths = batch.question, batch.paths
    cells, draws = question.seen.cells, question.draws
    readings = Readings(question, batch.dynamics.times, noisy)
    states, cell_of = paths.states[batch.path_of], np.repeat(np.arange(cells), draws)
    expected = readings.expected(paths)[batch.path_of]
    misfits = np.nansum((readings.values - expected[::draws]) ** 2 / readings.variances, -1)
    judgement = Judgement(question, noisy)
    if noisy or judgement.is_needed:
        noise, anchors, is_moved = _noise_of(batch, noisy)
        deviations, with_noise = noise.conditioned(readings, expected, cell_of, question.random)
        misfits = with_noise[::draws] if noisy else misfits
        for time, deviation in enumerate(deviations):
            means = states[:, time].copy()
            gaussian = (
                _moved(batch, noise, time, deviation)
                if is_moved
                else noise.as_it_is(time, deviation)
            )
            judgement.look(means, gaussian, noise, time)
            if noisy:
                states[:, time] = whole_molecules(
                    question, paths, time, means, gaussian, noise, readings
                )
        if judgement.is_needed:
            judgement.add(batch.dynamics.objections(anchors), noise.anchor_of)
    support = batch.support
    if not question.factors or question.outset:  # or else abduction has judged the readings
        least = SURPRISING if question.conditions and question.time is None else UNEXPLAINED
        counts = (~np.isnan(readings.values)).sum(-1).clip(1)
        support = support * (special.chdtrc(counts, misfits) > least)
    return judgement.passed(Answer(_by_name(batch, states), support))


def _moved(batch: Batch, noise: Noise, time: int, deviation: np.ndarray) -> Gaussian:
    dynamics, outset = batch.dynamics, batch.question.outset
    velocities = dynamics.velocities(batch.paths, time), dynamics.velocities(noise.anchors, time)
    elapsed = dynamics.times[time] - (outset.time if outset else 0)
    return noise.moved(time, deviation, batch.paths.states[:, time], velocities, elapsed)


def _by_name(batch: Batch, states: np.ndarray) -> list[Draws]:
    """From (run, time, world, species), with the factors and what events set."""
    question, equations = batch.question, batch.paths.equations
    shape, size = (question.seen.cells, question.draws), len(equations.changing)

    def by_cell(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, batch.runs.count)[batch.path_of].reshape(shape)

    worlds = []
    for world in range(states.shape[2]):
        draws: Draws = {name: by_cell(values) for name, values in batch.runs.factors.items()}
        for at, time in enumerate(batch.dynamics.times):
            amounts = dict(
                zip(equations.changing, states[:, at, world].T.reshape(size, *shape), strict=True)
            )
            values = batch.paths.constants(at, world).values
            amounts |= {name: by_cell(values[name]) for name in moving_names(equations)[size:]}
            if time in question.reads or at == len(batch.dynamics.times) - 1:
                draws |= {question.key(name, time): x for name, x in amounts.items()}
        worlds.append(draws)
    return worlds
