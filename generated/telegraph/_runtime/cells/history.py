"""A cell that differs from the others, too, keeps the stable state that it was seen in."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..interventions import Initial, merged
from ..questions.history import from_other_states, likeliest_state
from ..questions.question import Question
from ..questions.runs import Runs, typical_worlds
from .at_rest import AtRest

PRIOR_CELLS = 400  # a stable state that none of them reaches counts as out of reach


def by_reachable_state(question: Question) -> Iterator[tuple[np.ndarray, Question]]:
    """Cells come from the initial state, unless they are in a state that no factors lead to."""
    if question.time is None:
        question = replace(question, worlds=typical_worlds(question))
    factual, cells = question.factual, np.arange(question.seen.cells)
    equations, is_at_rest = factual.equations, question.time is None and not question.seen.is_empty
    in_totals = {name for total in equations.totals for name in total}
    if (
        not (is_at_rest and factual.settles and factual.other_states)
        or in_totals & equations.varied
    ):
        yield cells, question
        return
    worlds = [factual, *from_other_states(factual)]
    scores = np.random.default_rng(0).standard_normal((PRIOR_CELLS, len(question.factors)))
    ends = (
        AtRest(question)
        .follow(Runs.of(question, np.zeros(PRIOR_CELLS, int), scores), 1)
        .states[:, 0, 0]
    )
    states = np.array([world.steady.amounts for world in worlds])
    reached = ((np.arcsinh(ends[:, None]) - np.arcsinh(states)) ** 2).sum(-1).argmin(-1)
    state_of = likeliest_state(worlds, question.seen)
    state_of[np.isin(state_of, reached)] = 0
    for state in np.unique(state_of):
        own = question.about(cells[state_of == state])
        if state:
            free = (name for name in equations.changing if name not in factual.setting.held)
            start = {name: Initial(float(worlds[state].setting.values[name])) for name in free}
            own = replace(
                own, worlds=(worlds[state], *own.worlds[1:]), given=merged(own.given, start)
            )
        yield cells[state_of == state], own
