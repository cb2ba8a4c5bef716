"""The linear noise approximation of the coupled process, conditioned on what was seen."""

import numpy as np

from ...errors import NoEquilibriumError, SymscmError
from ...observations import Observations
from ...progress import waiting
from ...questions.question import Answer, Question
from ...questions.readings import by_pattern
from ...questions.worlds import World
from ..protocol import Fitness
from .accuracy import fitness_for
from .draws import gaussian_draws


class LinearNoiseMethod:
    name, automatic, by_parts, one_state = "lna", True, False, True

    def applicable(self, question: Question) -> Fitness:
        if question.timed:
            return Fitness.none("the question is about a given time")
        try:
            return fitness_for(question)
        except NoEquilibriumError:
            return Fitness.none("the rate equations come to no stable rest")
        except SymscmError as refusal:
            return Fitness.none("it does not apply", str(refusal))

    def cost(self, question: Question) -> float:
        return 0.0  # whatever its size, no other method is quicker

    @waiting("Solving the linear noise approximation")
    def counterfactual(self, question: Question) -> Answer:
        if question.timed:
            raise SymscmError(
                "The method lna describes an equilibrium. Leave method out with time, start or path."
            )
        return Answer(gaussian_draws(question))

    sample = counterfactual

    def log_likelihood(self, world: World, seen: Observations) -> np.ndarray:
        densities = np.empty(seen.cells)
        for cells, readings, values in by_pattern(world, seen):
            densities[cells] = readings.log_density(values)
        return densities

    def tail_probability(self, world: World, seen: Observations) -> np.ndarray:
        chances = np.empty(seen.cells)
        for cells, readings, values in by_pattern(world, seen):
            chances[cells] = readings.tail_probability(values)
        return chances


METHOD = LinearNoiseMethod()
