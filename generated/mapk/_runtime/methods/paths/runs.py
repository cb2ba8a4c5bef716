"""Runs to given times."""

from dataclasses import replace

import numpy as np

from ...cells.in_time import InTime
from ...errors import SymscmError
from ...interventions import moving_names
from ...questions.completion import add_constants_and_outputs
from ...questions.question import Draws, Question
from ...questions.runs import QuestionRunner, Runs
from ..protocol import TooCostlyError
from .costs import seconds_for_event

USUAL_SECONDS = 10.0  # nominal, that the runs may take where fewer would do


def seconds_for_runs(question: Question, runs: int) -> float:
    """Nominal seconds, by the firings along a typical cell's deterministic path; 0 if it has none."""
    try:
        _, firings = InTime(question).size_of_a_run()
    except SymscmError:  # the rate equations fail where molecules need not
        return 0.0
    return runs * firings * seconds_for_event(question.factual.equations)


def affordable_runs(question: Question, wanted: int, fewest: int) -> int:
    """How many runs to make, or a refusal if even the fewest would try the question's patience."""
    if question.runs or question.allowed_error >= 1:  # a run that has too many events stops itself
        return question.runs or wanted
    each = seconds_for_runs(question, 1)
    if each * min(fewest, wanted) > question.patience:
        raise TooCostlyError("Exact runs would take too long.")
    return int(min(wanted, max(USUAL_SECONDS / (each + 1e-12), fewest)))


def new_cells(question: Question, count: int) -> Runs:
    scores = question.random.standard_normal((count, len(question.factors)))
    return Runs.of(question, np.zeros(count, int), scores)


def runs_in_time(question: Question, runs: Runs) -> list[Draws]:
    """What moves in each world at each of the question's times, and the factors, as (1, run)."""
    equations, times = question.factual.equations, question.times
    names, counts = moving_names(equations), set(equations.changing) - set(equations.continuous)
    states = [{k: np.rint(x) if k in counts else x for k, x in own.items()} for own in runs.states]
    table = QuestionRunner(question, replace(runs, states=tuple(states)), times, names).worlds(
        len(question.worlds)
    )
    factors = {name: values[None] for name, values in runs.factors.items()}
    return [
        factors
        | {
            question.key(name, time): table[None, :, at, world, column]
            for at, time in enumerate(times)
            for column, name in enumerate(names)
        }
        for world in range(len(question.worlds))
    ]


def with_readings(question: Question, worlds: list[Draws]) -> None:
    """Add to simulated cells the inputs and outputs that were seen, in place."""
    runs = next(iter(worlds[0].values())).shape[1]
    one = replace(question.about(np.zeros(1, int)), draws=runs)
    for time, seen in (*question.earlier, (question.time, question.seen)):
        at_time = replace(one, reads=() if time is None or time == question.time else (time,))
        add_constants_and_outputs(at_time, worlds[:1], list(seen.values))
