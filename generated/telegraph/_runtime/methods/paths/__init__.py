"""Coupled runs of the Markov process itself."""

import functools

from ...errors import NoEquilibriumError
from ...questions.history import settled_worlds
from ...questions.question import Answer, Question
from ...questions.worlds import World
from ..protocol import Fitness
from .conditioning import FEWEST_SNAPSHOTS, conditioned_draws
from .costs import seconds_for_run
from .ensembles import FEWEST_RUNS, SNAPSHOTS_OF_A_RUN

LEAST_COST = 1.0  # loading or compiling the kernel
SAMPLING_ERROR = 0.02  # of a cell's law, from the few thousand runs that resemble it


class PathsMethod:
    name, automatic, by_parts, one_state = "paths", True, False, False

    def applicable(self, question: Question) -> Fitness:
        if question.mediators:
            return Fitness.none("it follows two worlds, and mediation needs three")
        for world in question.worlds:
            if world.uncountable:
                return Fitness.none("the amounts are not whole molecules", world.uncountable)
        if question.time is not None:
            return Fitness("the question is about a given time", SAMPLING_ERROR)
        return Fitness("exact runs hold for any network", SAMPLING_ERROR)

    def cost(self, question: Question) -> float:
        if question.time is not None:
            return LEAST_COST  # a run that is heading for too many events refuses by itself
        if question.seen.is_empty:
            runs = 2 * max(question.draws * question.seen.cells, FEWEST_RUNS)
        else:
            runs = 4 * max(FEWEST_SNAPSHOTS // SNAPSHOTS_OF_A_RUN, FEWEST_RUNS)
        return LEAST_COST + runs * _seconds_to_settle(settled_worlds(question))

    def counterfactual(self, question: Question) -> Answer:
        return conditioned_draws(question)

    sample = counterfactual


@functools.lru_cache(maxsize=256)
def _seconds_to_settle(worlds: tuple[World, ...]) -> float:
    try:
        return seconds_for_run(worlds)
    except NoEquilibriumError:
        return 0.0  # only the runs themselves can tell, and they stop at their own limit


METHOD = PathsMethod()
