"""About how long the master equation takes, in nominal seconds."""

import functools
import math

from ...errors import NoEquilibriumError, SymscmError
from ...numerics.fates import exposed_to_loss, may_die_out
from ...numerics.kinetics import Kinetics
from ...numerics.master import WORK_PER_SECOND
from ...numerics.master.histories import EVENT_WORK, REACTION_WORK, TYPICAL_MEMORY
from ...numerics.master.limits import MOST_STATES
from ...numerics.master.size import MOST_DIRECTIONS, states_around, states_on_the_way
from ...questions.history import settled_worlds
from ...questions.question import Question
from ...questions.worlds import World

SETUP_SECONDS = 0.1
SECONDS_PER_STATE = 1.3e-5  # all rounds of growth together
SECONDS_PER_DRAW = 1e-7
TIMED_FACTOR = 4  # the way there counts too, and each round follows all of it
SEVERAL_STATES_FACTOR = 10  # for the other stable states, and the ways between them
# To find that memory takes some tens of solves, which factors make cheap in one or two directions.
MEMORY_FACTORS = {1: 2, 2: 2}
ITERATED_MEMORY_FACTOR = 10


def seconds_for(question: Question) -> float:
    equations = question.factual.equations
    if len(equations.changing) - len(equations.totals) > MOST_DIRECTIONS:
        return math.inf
    try:
        worlds = settled_worlds(question)
        seconds = seconds_to_solve(worlds, bool(question.mediators), question.time is None)
        if seconds < math.inf and question.time is None and not question.continues:
            several = any(world.settles and world.other_states for world in worlds)
            seconds *= SEVERAL_STATES_FACTOR if several else 1
        if question.continues and len(worlds) > 1 and not question.mediators:
            seconds = min(
                seconds, _seconds_by_histories(worlds, question.seen.cells * question.draws)
            )
    except SymscmError:
        return math.inf
    drawing = SECONDS_PER_DRAW * question.seen.cells * question.draws
    return SETUP_SECONDS + seconds * (TIMED_FACTOR if question.timed else 1) + drawing


@functools.lru_cache(maxsize=256)
def seconds_to_solve(
    worlds: tuple[World, ...], nested: bool = False, settled: bool = True
) -> float:
    """For the joint states of the worlds. A nested world multiplies them as the second does.

    A question about a time is not ``settled``: it must not wait for a search for the steady state.
    """
    rests = [
        (world.kinetics, world.steady)
        if settled and world.settles
        else (Kinetics(world.equations, world.setting), None)
        for world in worlds
    ]
    states = states_around(rests)
    for world, (kinetics, steady) in zip(worlds, rests, strict=True):
        if steady and states < MOST_STATES and _way_matters(world):
            states = max(states, states_on_the_way(kinetics, steady))
    if nested:
        states *= math.sqrt(max(states / states_around(rests[:1]), 1))
    return SECONDS_PER_STATE * states if states < MOST_STATES else math.inf


def _way_matters(world: World) -> bool:
    """Whether a species may be lost, so that the way from the start is solved too."""
    if world.steady.depends_on_path:
        return False
    return bool(
        len(exposed_to_loss(world.linear)) or len(may_die_out(world.kinetics, world.steady))
    )


def _seconds_by_histories(worlds: tuple[World, ...], draws: int) -> float:
    alone = sum(seconds_to_solve((world,)) for world in worlds)
    if alone == math.inf:
        return alone
    try:
        directions = max(len(world.steady.reduced.independent) for world in worlds)
        duration = TYPICAL_MEMORY / min(world.steady.relaxation_rate for world in worlds)
        events = max(abs(w.kinetics.flow(w.steady.amounts).rates).sum() for w in worlds) * duration
    except (NoEquilibriumError, ZeroDivisionError):
        return math.inf
    work = draws * events * (EVENT_WORK + REACTION_WORK * len(worlds[0].equations.reactions))
    return alone * MEMORY_FACTORS.get(directions, ITERATED_MEMORY_FACTOR) + work / WORK_PER_SECOND
