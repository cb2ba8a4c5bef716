"""Answers each cell by averaging over its explanations."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..attempts import Piece, attempts
from ..errors import SymscmError
from ..memory import allocate
from ..methods import auto, method_named
from ..methods.protocol import LARGEST_ERROR, Method, Weighs
from ..progress import Progress
from ..questions.parts import independent_parts, restricted
from ..questions.question import Draws, Question
from ..verdicts import Verdict
from .prior import Prior
from .suspects import Changes, changed_question
from .weighing import Doubt, doubts

# Between explanations the answer varies far more than a method errs, so each may err this much.
ERROR_OF_AN_EXPLANATION = 2 * LARGEST_ERROR
ERROR_FROM_A_PICK = 0.01  # or more, if it has so few of the draws that it moves their law less
ROUGHEST = 0.3


def with_explanations(
    question: Question, method: Method | None, prior: Prior | None
) -> Iterator[Piece]:
    """The answer, in pieces. ``method=None`` is `auto`; ``prior=None`` takes the model as it stands."""
    surprising = _doubts(question, method, prior)
    ordinary = np.ones(question.seen.cells, dtype=bool)
    ordinary[list(surprising)] = False
    if ordinary.any():
        yield from attempts(question, np.flatnonzero(ordinary), method, LARGEST_ERROR)
    if surprising:
        cells = np.array(sorted(surprising))
        yield cells, *_averaged(question.about(cells), method, [surprising[c] for c in cells])


def _doubts(question: Question, method: Method | None, prior: Prior | None) -> dict[int, Doubt]:
    if (
        prior is None
        or question.timed
        or question.by_run
        or question.seen.is_empty
        or len(question.worlds) < 2
    ):
        return {}
    # Only what lies above the readings can explain them.
    above = {s for part in independent_parts(question, question.seen.values) for s in part}
    if not above:
        return {}
    question = restricted(
        question, tuple(s for s in question.factual.equations.changing if s in above)
    )
    judge = method or _judge(question)
    if not isinstance(judge, Weighs):
        return {}
    gaussian = judge is method_named("lna")
    return doubts(judge, gaussian, question.factual, question.seen, prior, question.random)


def _averaged(
    question: Question, method: Method | None, beliefs: list[Doubt]
) -> tuple[list[Draws], list[Verdict]]:
    """Each cell's draws come from its picks. Cells that share a pick share its solve."""
    names, shape = question.factual.equations.readable, (len(beliefs), question.draws)
    result = allocate((2 + bool(question.mediators), len(names), *shape))
    verdicts: dict[tuple[int, str], Verdict] = {}
    seating = _seating(beliefs, question.draws, question.random)
    with Progress("Averaging over explanations") as progress:
        for done, (pick, seats) in enumerate(seating.items()):
            cells, draws = np.array(list(seats)), max(map(len, seats.values()))
            own = replace(changed_question(question, pick), draws=draws)
            allowed = max(ERROR_OF_AN_EXPLANATION, ERROR_FROM_A_PICK * question.draws / draws)
            for rows, worlds, (verdict,) in attempts(own, cells, method, min(allowed, ROUGHEST)):
                for drawn, whole in zip(worlds, result, strict=True):
                    for name, table in zip(names, whole, strict=True):
                        _seat(table, np.broadcast_to(drawn[name], (len(rows), draws)), rows, seats)
                supported = np.broadcast_to(verdict.support, len(rows)) > 0
                for cell, answered in zip(rows.tolist(), supported, strict=True):
                    if not answered or (cell, verdict.method) not in verdicts:
                        verdicts[cell, verdict.method] = replace(
                            verdict,
                            cells=np.array([cell]),
                            support=question.draws * answered,
                            explanations=beliefs[cell].explanations,
                        )
            progress.show(done / len(seating))
    return [dict(zip(names, world, strict=True)) for world in result], list(verdicts.values())


def _seating(
    beliefs: list[Doubt], draws: int, random: np.random.Generator
) -> dict[Changes, dict[int, np.ndarray]]:
    """For each pick and each cell that has it, which of the cell's draws it gives."""
    seating: dict[Changes, dict[int, np.ndarray]] = {}
    for cell, belief in enumerate(beliefs):
        dealt = random.permutation(np.resize(random.permutation(len(belief.picks)), draws))
        for pick in dict.fromkeys(belief.picks):
            same = [at for at, other in enumerate(belief.picks) if other == pick]
            if len(seats := np.flatnonzero(np.isin(dealt, same))):
                seating.setdefault(pick, {})[cell] = seats
    return seating


def _seat(
    table: np.ndarray, drawn: np.ndarray, cells: np.ndarray, seats: dict[int, np.ndarray]
) -> None:
    for cell, own in zip(cells.tolist(), drawn, strict=True):
        table[cell, seats[cell]] = own[: len(seats[cell])]


def _judge(question: Question) -> Method | None:
    """A method that is accurate for the factual world, and can weigh its cells."""
    alone = replace(question, worlds=question.worlds[:1], mediators=frozenset())
    try:
        for choice in auto.choices(alone, ERROR_OF_AN_EXPLANATION):
            if isinstance(choice.method, Weighs):
                return choice.method
    except SymscmError:
        pass  # the question itself is refused later, if it must be
    return None
