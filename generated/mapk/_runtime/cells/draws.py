"""Answers a question run by run: it adds reaction noise to each run's paths, and judges the result."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import special

from ..interventions import moving_names
from ..progress import Progress
from ..questions.draws import joined
from ..questions.question import Answer, Draws, Question
from ..questions.runs import Runs
from .abduction import UNEXPLAINED
from .anchors import anchors_among
from .batches import MOST_ENTRIES, Batch, batches
from .judgement import Judgement
from .molecules import whole_molecules
from .noise import Gaussian, Noise
from .readings import Readings

NOISE_SECONDS = 0.6  # nominal, for the anchors of one batch
SMALL_SECONDS = 0.02  # nominal; a cell always has a second anchor that costs less
MOST_ANCHORS = 100  # of one cell
COMPARED_TIMES = 8  # at which runs are compared, to find their anchors
NEARLY_ALL = 0.9  # of the draws; an effective number above it is not worth a remark
# A tail probability. Below it, a cell with its own inputs is asked about alone, to explain it.
SURPRISING = 0.002


def own_draws(question: Question, noisy: bool) -> Answer:
    """Each world's draws, with or without reaction noise. A cell that would be off has no support."""
    draws, support, objected = question.draws, np.zeros(question.seen.cells), []

    def pieces() -> Iterator[tuple[np.ndarray, list[Draws]]]:
        done = 0
        with Progress("Following each cell") as progress:
            for cells, batch in batches(question, noisy):
                answer = _answer(batch, noisy)
                support[cells], done = answer.support, done + len(cells)
                if answer.objection:
                    objected.append(replace(answer, worlds=[]))
                asked = [{k: x[:, :draws] for k, x in world.items()} for world in answer.worlds]
                yield cells, asked
                progress.show(done / len(support))

    worlds = list(joined(pieces(), len(support), draws))
    doubtful = [each.doubtful for each in objected]
    return Answer(
        worlds,
        np.where(support >= NEARLY_ALL * draws, draws, support),
        objection=objected[0].objection if objected else "",
        doubtful=frozenset().union(*doubtful) if all(doubtful) else frozenset(),
    )


def _answer(batch: Batch, noisy: bool) -> Answer:
    question, paths = batch.question, batch.paths
    readings, judgement = (
        Readings(question, batch.dynamics.times, noisy),
        Judgement(question, noisy),
    )
    states, expected = paths.states[batch.path_of], readings.expected(paths)[batch.path_of]
    gaps = readings.values - expected[:: question.draws]
    misfits = np.nansum(gaps**2 / readings.variances, -1)
    if noisy or judgement.is_needed:
        anchors, anchor_of = _anchors(batch, noisy)
        noise = _noise_of(batch, anchors, anchor_of)
        deviations, with_noise = noise.conditioned(
            readings, expected, _cell_of(batch), question.random
        )
        misfits = with_noise[:: question.draws] if noisy else misfits
        for time, deviation in enumerate(deviations):
            means, gaussian = states[:, time], _for_each_run(batch, noise, time, deviation)
            judgement.look(means, gaussian, noise, time)
            if noisy:
                means[:] = whole_molecules(question, paths, time, means, gaussian, noise, readings)
        if judgement.is_needed:
            judgement.add(batch.dynamics.objections(anchors), anchor_of)
    support = batch.support
    if not question.factors or question.outset:  # or else abduction has judged the readings
        least = SURPRISING if question.conditions and question.time is None else UNEXPLAINED
        counts = (~np.isnan(readings.values)).sum(-1).clip(1)
        support = support * (special.chdtrc(counts, misfits) > least)
    return judgement.passed(Answer(_by_name(batch, states), support))


def _cell_of(batch: Batch) -> np.ndarray:
    return np.repeat(np.arange(batch.question.seen.cells), batch.question.draws)


def _anchors(batch: Batch, noisy: bool) -> tuple[Runs, np.ndarray]:
    """The runs that get fluctuations of their own, and for each run which of them is its anchor."""
    question, dynamics, cell_of = batch.question, batch.dynamics, _cell_of(batch)
    if batch.anchors:
        return batch.anchors, cell_of
    seconds = dynamics.noise_seconds(len(question.worlds))
    if batch.runs.count < len(cell_of) or noisy and seconds * len(cell_of) <= NOISE_SECONDS:
        return batch.runs, batch.path_of
    affordable = min(NOISE_SECONDS / (seconds * question.seen.cells), MOST_ENTRIES / question.draws)
    most = int(np.clip(affordable, 1 + (seconds < SMALL_SECONDS), MOST_ANCHORS)) if noisy else 1
    stride = len(dynamics.times) // COMPARED_TIMES + 1
    features = np.arcsinh(batch.paths.states[:, ::-stride]).reshape(len(cell_of), -1)
    rows, anchor_of = anchors_among(cell_of, features, most)
    return batch.runs[rows], anchor_of


def _noise_of(batch: Batch, anchors: Runs, anchor_of: np.ndarray) -> Noise:
    worlds = len(batch.question.worlds)
    paths = batch.paths if anchors is batch.runs else batch.dynamics.follow(anchors, worlds)
    return Noise(paths, batch.dynamics.fluctuations(anchors, worlds), anchor_of)


def _for_each_run(batch: Batch, noise: Noise, time: int, deviation: np.ndarray) -> Gaussian:
    if batch.anchors or noise.anchors is batch.paths:
        return noise.as_it_is(time, deviation)
    dynamics, outset = batch.dynamics, batch.question.outset
    velocities = dynamics.velocities(batch.paths, time), dynamics.velocities(noise.anchors, time)
    elapsed = dynamics.times[time] - (outset.time if outset else 0)
    return noise.moved(time, deviation, batch.paths.states[:, time], velocities, elapsed)


def _by_name(batch: Batch, states: np.ndarray) -> list[Draws]:
    """From (run, time, world, species), with the factors and what events set."""
    question, equations, times = batch.question, batch.paths.equations, batch.dynamics.times
    shape, size = (question.seen.cells, question.draws), len(equations.changing)

    def by_cell(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, batch.runs.count)[batch.path_of].reshape(shape)

    worlds = []
    for world in range(states.shape[2]):
        draws: Draws = {name: by_cell(values) for name, values in batch.runs.factors.items()}
        for at, time in enumerate(times):
            if time in question.reads or time == times[-1]:
                species, values = states[:, at, world].T, batch.paths.constants(at, world).values
                amounts = dict(zip(equations.changing, species.reshape(size, *shape), strict=True))
                amounts |= {name: by_cell(values[name]) for name in moving_names(equations)[size:]}
                draws |= {question.key(name, time): x for name, x in amounts.items()}
        worlds.append(draws)
    return worlds
