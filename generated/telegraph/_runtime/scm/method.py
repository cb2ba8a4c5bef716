"""The paper's SCM behind the protocol of methods. Importing this does not import torch."""

from dataclasses import dataclass

from ..methods.protocol import Fitness
from ..questions.question import Answer, Question


@dataclass(frozen=True)
class Factorised:
    """Runs the mechanisms of pyro_model.py. `auto` never does, since they forget a parent's past."""

    name: str
    automatic = False
    by_parts = False
    one_state = True

    def applicable(self, question: Question) -> Fitness:
        return Fitness.none("it holds each species' parents still")

    def cost(self, question: Question) -> float:
        return 0.0

    def sample(self, question: Question) -> Answer:
        from .answers import sampled

        return sampled(question, self.name)

    def counterfactual(self, question: Question) -> Answer:
        from .answers import abducted

        return abducted(question, self.name)
