"""Completes the draws of a question whose values differ by run or by time.

Its methods give only what moves, and the factors that matter. Inputs and outputs follow from those.
"""

from collections.abc import Sequence

import numpy as np

from ..equations import CLOCK
from ..interventions import entered, moving_names, resolve
from ..setting import Setting
from ..variation import factors_at
from .draws import keep_observed
from .question import Draws, Question
from .reach import reached_from
from .runs import Runs, parting_time


def keep_what_moves_alike(question: Question, drawn: Sequence[Draws]) -> None:
    """What was seen exactly is the factual amount, and what `do` cannot reach keeps it. In place."""
    factual, equations = drawn[0], question.factual.equations
    times = (*question.reads, question.time)
    kept = {question.key(name, time) for name in moving_names(equations) for time in times}
    for amounts in drawn:  # all methods then give the same, whichever answers a cell
        for key in amounts.keys() - kept - question.factors.keys():
            del amounts[key]
    for time, seen in (*question.earlier, (question.time, question.seen)):
        keys = {name: question.key(name, time) for name in seen.values}
        amounts = {name: factual[key] for name, key in keys.items() if key in factual}
        keep_observed(amounts, seen, list(amounts))
        factual |= {keys[name]: values for name, values in amounts.items()}
    reached = reached_from(equations, frozenset(question.do))
    parting = parting_time(question)
    for amounts in drawn[1:]:
        for time in (*question.reads, question.time):
            has_begun = time is None or time >= parting
            alike = (
                name
                for name in (*equations.values, *equations.outputs)
                if name not in reached or not has_begun
            )
            keys = {name: question.key(name, time) for name in alike}
            amounts |= {key: factual[key] for key in keys.values() if key in factual}


def complete(question: Question, drawn: Sequence[Draws], names: Sequence[str]) -> None:
    """Add the other factors, and those of some inputs and outputs whose species are there. In place."""
    _keep_observed_outputs(question, drawn)
    add_constants_and_outputs(question, drawn, names)


def add_constants_and_outputs(
    question: Question, drawn: Sequence[Draws], names: Sequence[str]
) -> None:
    """``complete``, for cells that need not be like those that were seen."""
    equations, shape = question.factual.equations, (question.seen.cells, question.draws)
    unseen = {name: cv for name, cv in question.free_factors.items() if name not in drawn[0]}
    drawn[0].update(factors_at(unseen, question.random.standard_normal((*shape, len(unseen)))))
    moving = moving_names(equations)
    if set(moving).issuperset(names):
        return
    factors = {name: np.nan_to_num(drawn[0][name], nan=1) for name in question.free_factors}
    runs = Runs(0, factors, {name: x[:, None] for name, x in question.conditions.items()})
    for world, amounts in enumerate(drawn):
        settings = _settings(question, runs, min(world, 1))
        for time in question.reads or [question.time]:
            now = np.float64(np.inf if time is None else time)
            setting = next(x for since, x in reversed(settings) if since <= now)
            values = setting.values | {CLOCK: now}
            present = {
                name: amounts[key]
                for name in moving
                if (key := question.key(name, time)) in amounts
            }
            values, absent = values | present, set(moving) - present.keys()
            for name in (name for name in names if question.key(name, time) not in amounts):
                law = equations.outputs.get(name)
                if absent.isdisjoint(equations.reads(law) if law else [name]):
                    found = equations.apply(law, values) if law else values[name]
                    amounts[question.key(name, time)] = np.atleast_2d(found)


def _keep_observed_outputs(question: Question, drawn: Sequence[Draws]) -> None:
    """An output that was read exactly in every cell is that reading, wherever `do` has no effect."""
    equations = question.factual.equations
    reached = reached_from(equations, frozenset(question.do))
    for time, seen in (*question.earlier, (question.time, question.seen)):
        for name in filter(seen.is_whole, equations.outputs.keys() & seen.values.keys()):
            is_moved = name in reached and (time is None or time >= parting_time(question))
            for amounts in drawn[: 1 if is_moved else None]:
                amounts[question.key(name, time)] = seen.values[name][:, None]


def _settings(question: Question, runs: Runs, world: int) -> list[tuple[float, Setting]]:
    """From when each holds. They have the right constants, but not the right state."""
    equations, plan = question.factual.equations, runs.stages(question)
    history = [stage.counterfactual if world else stage.factual for stage in plan]
    settings = [resolve(equations, history[0])]
    for stage in range(1, len(plan)):
        settings.append(entered(equations, settings[-1], history[: stage + 1]))
    return [(stage.time, setting) for stage, setting in zip(plan, settings, strict=True)]
