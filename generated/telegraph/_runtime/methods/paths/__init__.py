"""Coupled runs of the Markov process itself."""

import functools

from ...errors import NoEquilibriumError
from ...questions.history import settled_worlds
from ...questions.question import Answer, Question
from ...questions.worlds import World
from ..protocol import Fitness
from .conditioning import FEWEST_SNAPSHOTS, conditioned_draws
from .costs import (
    FIRST_LOOK,
    seconds_at_rest,
    seconds_for_run,
    seconds_in_other_states,
    seconds_to_watch,
)
from .ensembles import FEWEST_RUNS, FEWEST_RUNS_FROM_REST, SNAPSHOTS_OF_A_RUN, starts_at_rest
from .escapes import changes_unseen

LEAST_COST = 1.0  # loading or compiling the kernel
SAMPLING_ERROR = 0.02  # of a cell's law, from the few thousand runs that resemble it


class PathsMethod:
    name, automatic, by_parts, one_state = "paths", True, False, False

    def applicable(self, question: Question) -> Fitness:
        if question.mediators:
            return Fitness.none("it follows two worlds, and mediation needs three")
        if question.conditions:
            return Fitness.none("each cell would need runs of its own")
        for world in question.worlds:
            if world.uncountable:
                return Fitness.none("the amounts are not whole molecules", world.uncountable)
        if question.time is not None:
            return Fitness("exact runs hold at any time", SAMPLING_ERROR)
        if any(map(changes_unseen, settled_worlds(question))):
            return Fitness.none(
                "cells leave their state too rarely for runs to show it, but not never",
                "Ask about a given time=.",
            )
        return Fitness("exact runs hold for any network", SAMPLING_ERROR)

    def cost(self, question: Question) -> float:
        if question.time is not None:
            return LEAST_COST  # it counts the events once it is chosen, and gives way if it must
        from_rest = starts_at_rest(question)
        if question.seen.is_empty:
            fewest = FEWEST_RUNS_FROM_REST if from_rest else FEWEST_RUNS
            runs, looks = max(question.draws * question.seen.cells, fewest), 2
        else:
            runs, looks = max(FEWEST_SNAPSHOTS // SNAPSHOTS_OF_A_RUN, FEWEST_RUNS), 4
        return LEAST_COST + _seconds_to_settle(settled_worlds(question), runs, looks, from_rest)

    def counterfactual(self, question: Question) -> Answer:
        return conditioned_draws(question)

    sample = counterfactual


@functools.lru_cache(maxsize=256)
def _seconds_to_settle(worlds: tuple[World, ...], runs: int, looks: int, from_rest: bool) -> float:
    try:
        if from_rest:
            return runs * seconds_at_rest(worlds, looks * FIRST_LOOK)
        each = max(seconds_for_run(worlds), seconds_in_other_states(worlds))
        return runs * looks * each + seconds_to_watch(worlds, runs)
    except NoEquilibriumError:
        return 0.0  # only the runs themselves can tell, and they stop at their own limit


METHOD = PathsMethod()
