"""The paper's SCM by the quantile method."""

from ..questions.question import Answer, Question
from .protocol import Fitness


class Factorised:
    name, automatic, by_parts, one_state = "quantile", False, False, True

    def applicable(self, question: Question) -> Fitness:
        return Fitness.none("it holds each species' parents still")

    def cost(self, question: Question) -> float:
        return 0.0

    def counterfactual(self, question: Question) -> Answer:
        assert question.mechanisms
        return question.mechanisms(question.factual)(question, self.name)

    sample = counterfactual


METHOD = Factorised()
