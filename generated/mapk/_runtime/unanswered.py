"""What no method can answer does not take the rest with it: its draws are NaN, with a warning."""

import itertools
from dataclasses import replace

import numpy as np

from .cells.judgement import remedy_for
from .errors import SymscmError, listing, warn
from .methods.auto import NoMethodError
from .questions.draws import only
from .questions.question import Draws, Question
from .verdicts import Outcome, Verdict


def blank_doubtful(worlds: list[Draws], verdicts: list[Verdict]) -> None:
    """The species that no method gets right, in place."""
    doubted = [each for each in verdicts if each.doubtful and each.refusal]
    for verdict, world in itertools.product(doubted, worlds):
        for key, values in only(world, verdict.doubtful).items():
            world[key] = values.astype(float)
            world[key][verdict.cells if len(values) > 1 else 0] = np.nan
    if doubted:
        names = sorted(frozenset().union(*(each.doubtful for each in doubted)))
        warn(f"The draws of {listing(names, 5)} are NaN. {doubted[0].refusal}")


def leave_open(
    question: Question, worlds: list[Draws], refusal: NoMethodError, answered: bool
) -> None:
    """The species that are too costly, in place."""
    changing = question.factual.equations.changing
    missing = [name for name in changing if not only(worlds[0], {name})]
    if not answered:
        raise refusal
    warn(f"The draws of {listing(missing, 5)} are NaN. {refusal}")
    for world in worlds:
        keys = [(name, time) for name in missing for time in question.reads] or missing
        world |= dict.fromkeys(keys, np.full((1, 1), np.nan))


def without_unsupported(outcome: Outcome, is_automatic: bool) -> Outcome:
    """A cell that no run resembles gets no answer. Under `auto`, the other cells still get theirs."""
    unsupported = np.flatnonzero(outcome.support == 0)
    if not len(unsupported):
        return outcome
    cause = (
        f"Too few simulated runs resemble cell {listing(unsupported, 5)} to support an answer. "
        "Raise runs=, give noise=, or use method='master' where molecules are few."
    )
    lacking = (each for each in outcome.verdicts if np.any(each.support == 0))
    if verdict := next((each for each in lacking if each.objection), None):
        failure = f"The method {verdict.method} fails, as {verdict.objection}."
        why = verdict.refusal or f"{failure} {remedy_for(verdict.objection)}".strip()
        cause = f"Cell {listing(unsupported, 5)} has no answer. {why}"
    if not is_automatic or len(unsupported) == outcome.cells:
        raise SymscmError(cause)
    warn(f"Their draws are NaN: {cause}")
    blank = np.where(outcome.support == 0, np.nan, 0)[:, None]
    *worlds, factors = (
        {name: (values.T + blank.T).T for name, values in world.items()}
        for world in (*outcome.worlds, outcome.factors)
    )
    return replace(outcome, worlds=worlds, factors=factors)
