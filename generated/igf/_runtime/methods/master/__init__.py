"""The master equation, solved on the states that matter."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...errors import SymscmError
from ...interventions import has_schedule
from ...numerics.master import Chain, TooManyStatesError
from ...observations import Observations
from ...questions.question import Answer, Question
from ...questions.worlds import World
from ..protocol import Fitness, TooCostlyError
from . import costs, drawing, weighing
from .fractions import nearest_counts


def _gives_way(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `auto` go on to another method when there are too many states."""

    @functools.wraps(function)
    def guarded(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except TooManyStatesError as refusal:
            raise TooCostlyError(str(refusal)) from None

    return guarded


class MasterMethod:
    name, automatic, by_parts, one_state = "master", True, True, False

    def applicable(self, question: Question) -> Fitness:
        if cause := _beyond_one_chain(question):
            return Fitness.none(cause)
        for world in question.worlds:
            if world.uncountable:
                return Fitness.none("the amounts are not whole molecules", world.uncountable)
        for name in question.seen.values.keys() & question.factual.equations.outputs:
            if not question.seen.noise[name] and (question.seen.values[name] % 1 > 0).any():
                reason = f"the reading of {name} need not be that of any whole counts"
                return Fitness.none(reason, f"Give the measurement error of {name} with noise=.")
        return _fitness(question.factual)

    def cost(self, question: Question) -> float:
        return math.inf if _beyond_one_chain(question) else costs.seconds_for(question)

    @_gives_way
    def counterfactual(self, question: Question) -> Answer:
        if cause := _beyond_one_chain(question):
            raise SymscmError(f"The method master fails, as {cause}. Leave method out.")
        return drawing.answer(question)

    sample = counterfactual

    @_gives_way
    def log_likelihood(self, world: World, seen: Observations) -> np.ndarray:
        return weighing.log_likelihood(world, nearest_counts(world, seen))

    @_gives_way
    def tail_probability(self, world: World, seen: Observations) -> np.ndarray:
        return weighing.tail_probability(world, nearest_counts(world, seen))


def _beyond_one_chain(question: Question) -> str:
    """What one master equation, conditioned at one time, cannot express; empty if nothing."""
    if question.factors or question.conditions or question.outset:
        return "each cell has a master equation of its own"
    if question.earlier or question.reads:
        return "it sees and reads a cell at one time only"
    return "it follows no Schedule" if has_schedule(question.given, question.do) else ""


@functools.lru_cache(maxsize=64)
def _fitness(world: World) -> Fitness:
    try:
        smooth = Chain(world.equations, [world.setting]).smooth_reactions
    except SymscmError as refusal:
        return Fitness.none("the network is no Markov chain of its counts", str(refusal))
    if smooth:
        return Fitness.none(f"the rate of reaction {smooth[0]} changes all the time")
    return Fitness("the states are few enough to solve the master equation")


METHOD = MasterMethod()
