"""Runs the method that was asked for, or else those that `auto` chooses, one after another."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .errors import SymscmError, warn
from .methods import auto
from .methods.auto import Choice, NoMethodError
from .methods.protocol import Method, TooCostlyError
from .observations import completed
from .questions.draws import keep_what_is_known
from .questions.history import settled_worlds
from .questions.question import Draws, Question
from .variation import alike_in_all_cells
from .verdicts import Verdict

Piece = tuple[np.ndarray, list[Draws], list[Verdict]]  # some cells, their worlds, and how


def attempts(
    question: Question, cells: np.ndarray, method: Method | None, largest_error: float
) -> Iterator[Piece]:
    """Methods in turn, each for the cells that none before it could support."""
    factual = question.factual
    alike = alike_in_all_cells(factual.equations, factual.actions)
    question = replace(question, seen=completed(alike, factual.setting, question.seen[cells]))
    if method:
        choices: Iterator[Choice] = iter([Choice(method)])
    else:
        choices = auto.choices(question, largest_error)
    unsupported: Piece | None = None
    try:
        for choice in choices:
            try:
                worlds, verdict = _answer(choice, question)
            except TooCostlyError:
                if not choice.automatic:
                    raise
                continue
            except SymscmError as refusal:
                refusal.args = (f"{refusal} {choice.advice}".strip(),)
                raise
            lacking = np.broadcast_to(verdict.support, len(cells)) == 0
            if not lacking.any():
                yield cells, worlds, [verdict]
                return
            if not lacking.all():
                yield _some(cells, worlds, verdict, ~lacking)
            unsupported = _some(cells, worlds, verdict, lacking)
            cells, question = cells[lacking], question.about(np.flatnonzero(lacking))
    except NoMethodError:
        if unsupported is None:
            raise
    assert unsupported
    yield unsupported


def _answer(choice: Choice, question: Question) -> tuple[list[Draws], Verdict]:
    method, question = (
        choice.method,
        replace(question, patience=min(choice.patience, question.patience)),
    )
    answer = (
        method.counterfactual(question) if len(question.worlds) > 1 else method.sample(question)
    )
    if not choice.automatic and method.one_state:
        for world in settled_worlds(question):
            for note in world.notes if world.settles else ():
                warn(note)
    keep_what_is_known(question, answer.worlds)
    support = question.draws if answer.support is None else answer.support
    cells = np.arange(question.seen.cells)
    return answer.worlds, Verdict(cells, method.name, choice.reason, support, answer.error_bound)


def _some(cells: np.ndarray, worlds: list[Draws], verdict: Verdict, kept: np.ndarray) -> Piece:
    own = [{k: x[kept] if len(x) == len(kept) else x for k, x in world.items()} for world in worlds]
    return (
        cells[kept],
        own,
        [replace(verdict, cells=np.arange(kept.sum()), support=verdict.support[kept])],
    )
