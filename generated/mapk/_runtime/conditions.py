"""Answers cells that were under different inputs or conditions."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from .answering import Plan
from .errors import NoEquilibriumError
from .methods.auto import NoMethodError
from .questions.cases import Case, Cases
from .questions.draws import joined
from .questions.question import Draws, Question
from .verdicts import Outcome, Verdict

BATCHING_METHODS = ("lna", "ode")  # they take cells that each have their own inputs


def by_cases(
    plan: Plan, question: Question, cases: Cases, wanted: list[str] | None, keys: list[Any]
) -> tuple[list[Draws], list[Verdict]]:
    """Cells with their own levels are answered together where that is right, and the rest apart."""
    verdicts: list[Verdict] = []
    unanswered = np.ones(question.seen.cells, bool)

    def answer(case: Case) -> Outcome:
        own = replace(question.about(case.cells), worlds=case.worlds, given=case.given, do=case.do)
        drawn, how = plan.answer(replace(own, conditions=case.conditions), wanted)
        return Outcome([chosen(world, keys) for world in drawn], len(case.cells), how)

    def pieces() -> Iterator[tuple[np.ndarray, list[Draws]]]:
        can_batch = not question.mediators and (
            not plan.method or plan.method.name in BATCHING_METHODS
        )
        for case in cases.batches() if can_batch else ():
            with contextlib.suppress(NoMethodError, NoEquilibriumError):
                outcome = answer(case)
                unanswered[case.cells] = outcome.support == 0
                how = outcome.without(np.flatnonzero(outcome.support == 0))
                verdicts.extend(replace(each, cells=case.cells[each.cells]) for each in how)
                yield case.cells, outcome.worlds
        for case in cases.one_by_one(np.flatnonzero(unanswered)):
            outcome = answer(case)
            verdicts.extend(
                replace(each, cells=case.cells[each.cells]) for each in outcome.verdicts
            )
            yield case.cells, outcome.worlds

    return list(joined(pieces(), question.seen.cells, question.draws)), verdicts


def chosen(amounts: Draws, keys: Iterable[Any]) -> Draws:
    """An output that goes on following time has no value at equilibrium."""
    return {key: amounts.get(key, np.full((1, 1), np.nan)) for key in keys}
