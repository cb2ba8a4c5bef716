"""Draws of each world, given what was seen of the first."""

from dataclasses import replace

import numpy as np

from ...numerics.master import WORK_PER_SECOND, Distribution
from ...progress import waiting
from ...questions.draws import joined
from ...questions.question import Answer, Draws, Question
from .costs import SECONDS_PER_STATE
from .fractions import nearest_counts, restore_fractions
from .solving import (
    FEW_STATES,
    Continuation,
    Request,
    check_possible,
    continuations,
    from_initial_state,
    large,
)

LARGEST_LOSS = 0.01  # of twins that leave their states; beyond it the pairs are solved instead


@waiting("Solving the master equation")
def answer(question: Question) -> Answer:
    found = _in_counts(replace(question, seen=nearest_counts(question.factual, question.seen)))
    restore_fractions(question, found.worlds)
    return found


def _in_counts(question: Question) -> Answer:
    request = Request.of(question)
    if not question.continues or len(question.worlds) == 1:
        return _drawn(question, from_initial_state(request))
    parts = [
        (cells, _continued(question.about(cells), each)) for cells, each in continuations(request)
    ]
    worlds = joined(
        ((cells, part.worlds) for cells, part in parts), question.seen.cells, question.draws
    )
    return Answer(list(worlds), error_bound=max(part.error_bound or 0 for _, part in parts))


def _continued(question: Question, continuation: Continuation) -> Answer:
    """From the joint distribution, or from the cells' histories if that is quicker."""
    if continuation.small:
        return _drawn(question, continuation.small)
    if histories := continuation.histories:
        work = histories.work * question.seen.cells * question.draws
        solving = max(continuation.states, 2 * FEW_STATES) * SECONDS_PER_STATE * WORK_PER_SECOND
        if work < min(3 * solving, question.patience * WORK_PER_SECOND):
            factual = histories.factual
            ends = factual.matching(question.seen).draw(
                factual.probabilities, question.draws, question.random
            )
            twins, error = histories.twins(ends, question.random)
            if error < LARGEST_LOSS:
                worlds = [_amounts(factual, 0, ends), _amounts(histories.other, 0, twins)]
                return Answer(worlds, error_bound=error)
    return _drawn(question, large(continuation))


def _drawn(question: Question, found: Distribution) -> Answer:
    check_possible(found, question.seen)
    states = found.matching(question.seen).draw(
        found.probabilities, question.draws, question.random
    )
    worlds = [_amounts(found, world, states) for world in range(len(found.chain.settings))]
    return Answer(worlds, error_bound=found.error)


def _amounts(found: Distribution, world: int, states: np.ndarray) -> Draws:
    """From the numbers of states, as (cell, draw)."""
    amounts = found.amounts(world)
    kept = [*found.chain.equations.changing, *found.chain.timed_outputs]
    return {name: amounts[name][states] for name in kept}
