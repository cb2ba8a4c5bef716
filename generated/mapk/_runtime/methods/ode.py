"""Coupled paths of the rate equations, for cells whose reaction noise is negligible."""

import math

from ..cells.batches import dynamics_of
from ..cells.draws import own_draws
from ..errors import SymscmError
from ..progress import waiting
from ..questions.question import Answer, Question
from .protocol import Fitness

PLENTIFUL = 1e5  # molecules; with fewer, the noise is seldom negligible beside a cell's factors
TRIAL_ERROR = 0.015  # before the draws are judged
TRIAL_COST = 0.05
REMEDY = "method='ode' leaves reaction noise out."


class OdeMethod:
    name, automatic, by_parts, one_state = "ode", True, True, False

    def applicable(self, question: Question) -> Fitness:
        equations = question.factual.equations
        if question.mediators or question.start and question.time is None:
            return Fitness.none("it follows two worlds to given times or to their rest")
        if all(reaction.continuous for reaction in equations.reactions):
            return Fitness("nothing in the network is a count", TRIAL_ERROR)
        noisy = Fitness.none("reaction noise matters", REMEDY if question.by_run else "")
        if not question.factors or question.time is None:  # at rest, the noise costs little
            return noisy
        peaks, _ = dynamics_of(question).size_of_a_run()
        if ((peaks > 0) & (peaks < PLENTIFUL)).any():
            return noisy
        return Fitness("reaction noise is negligible beside the doubt about each cell", TRIAL_ERROR)

    def cost(self, question: Question) -> float:
        return TRIAL_COST if question.time is not None else math.inf

    @waiting("Following the rate equations")
    def counterfactual(self, question: Question) -> Answer:
        if question.mediators or question.start and question.time is None:
            raise SymscmError(
                "With method='ode', give read= or time= with start=, and no mediators."
            )
        return own_draws(question, noisy=False)

    sample = counterfactual


METHOD = OdeMethod()
