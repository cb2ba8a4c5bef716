"""Gives a site one noise in all of ChiRho's worlds.

Left to itself, ChiRho draws fresh noise for each world, and a guide replaces the value in all of
them. Here only the factual value is random. Its noise is recovered, however that value came about,
and assigned in the other worlds.
"""

import importlib
import sys
from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from pyro.poutine import runtime
from pyro.poutine.messenger import Messenger
from torch import Tensor

from .assignments import Assignment, tensor
from .noise import generator_for


def world_dimensions(batch_shape: Sequence[int]) -> list[int]:
    """The dimensions of a batch along which ChiRho's worlds differ. The first world is the factual."""
    indexed = sys.modules.get("chirho.indexed.ops")  # whoever uses ChiRho has imported it
    plates = indexed.get_index_plates() if indexed else {}
    batches = _batch_plates() if plates else ()  # ChiRho names plates for particles and data too
    dimensions = [plate.dim for name, plate in plates.items() if name not in batches]
    return [at for at in dimensions if -at <= len(batch_shape) and batch_shape[at] > 1]


def _batch_plates() -> list[str]:
    predictive = importlib.import_module("chirho.observational.handlers.predictive")
    kinds = predictive.BatchedLatents, predictive.BatchedObservations
    return [handler.name for handler in runtime._PYRO_STACK if isinstance(handler, kinds)]


class SharedNoise:
    """The values of one site in all worlds, which are settled when they are first asked for."""

    def __init__(self, assignment: Assignment, dimensions: Sequence[int]) -> None:
        self.assignment, self.dimensions = assignment, dimensions
        self.marginal = assignment.distribution()
        self.values: Tensor | None = None

    def factual(self, values: Tensor) -> Tensor:
        for at in self.dimensions:
            values = values.narrow(at, 0, 1) if -at <= values.ndim else values
        return values

    def is_factual(self, shape: Sequence[int]) -> Tensor:
        """A mask that broadcasts to ``shape``."""
        mask = torch.tensor(True)
        for at in self.dimensions:
            if -at <= len(shape):
                mask = mask & (torch.arange(shape[at]) == 0).reshape(-1, *[1] * (-at - 1))
        return mask

    def drawn(self, shape: Sequence[int]) -> Tensor:
        """Fresh values in all worlds."""
        return self.assignment.assign(self.factual(torch.randn(shape, dtype=torch.float64)))

    def given(self, value: Tensor) -> Tensor:
        """The values in all worlds, given the factual one."""
        if self.values is None:
            value = self.factual(tensor(value))
            shape = torch.broadcast_shapes(value.shape, self.marginal.batch_shape)
            prior = self.factual(torch.randn(shape, dtype=torch.float64))
            noise, _ = self.assignment.abduct(value, prior, generator_for(None))
            others = self.assignment.assign(self.factual(noise))
            self.values = torch.where(self.is_factual(shape), value, others)
        return self.values


class FactualDistribution(dist.TorchDistribution):
    """A site's distribution in the factual world. The other worlds add nothing to its density."""

    arg_constraints: dict = {}

    def __init__(self, shared: SharedNoise, batch_shape: Sequence[int] | None = None) -> None:
        self.shared, self.has_rsample = shared, shared.marginal.has_rsample
        if batch_shape is None:
            batch_shape = shared.factual(torch.empty(shared.marginal.batch_shape)).shape
        super().__init__(torch.Size(batch_shape), validate_args=False)

    @property
    def support(self) -> Any:
        discrete = self.shared.marginal.support.is_discrete
        return dist.constraints.nonnegative_integer if discrete else self.shared.marginal.support

    @property
    def mean(self) -> Tensor:
        return self.shared.factual(self.shared.assignment.mean).expand(self.batch_shape)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "FactualDistribution":
        return FactualDistribution(self.shared, batch_shape)

    def __call__(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """What Pyro calls for a site that nothing else has set. So a trace shows every world."""
        self.shared.values = self.shared.drawn(self._extended_shape(sample_shape))
        return self.shared.values

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        shape = self._extended_shape(sample_shape)
        return self.shared.factual(self.shared.drawn(shape)).expand(shape)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.rsample(sample_shape).detach()

    def log_prob(self, value: Tensor) -> Tensor:
        shared, shape = self.shared, torch.broadcast_shapes(value.shape, self.batch_shape)
        density = shared.factual(shared.assignment.log_prob(shared.factual(tensor(value))))
        return torch.where(shared.is_factual(shape), density, 0.0).expand(shape)


class SiteWatch(Messenger):
    """Stands between one site and the handlers of pyro.do and ChiRho.

    Attributes:
        intervened: Whether one of them has replaced the site's value.
    """

    def __init__(self, shared: SharedNoise | None = None) -> None:
        super().__init__()
        self.shared, self.intervened = shared, False

    def _pyro_post_sample(self, message: Any) -> None:
        # pyro.do renames the site whose value it gives, and hides that from the other handlers.
        self.intervened |= message["stop"] and message["name"].endswith("__CF")

    def _pyro_intervene(self, message: Any) -> None:
        value, action = message["args"]
        if self.shared and not self.intervened:
            value = self.shared.given(value)
        message["args"], self.intervened = (_in_double(value), _in_double(action)), True

    def _pyro_observe(self, message: Any) -> None:
        distribution, value = message["args"]
        if self.shared:
            value = self.shared.given(value)
            distribution = distribution.expand(
                torch.broadcast_shapes(distribution.batch_shape, value.shape)
            )
        message["args"] = distribution, _in_double(value)


def _in_double(action: Any) -> Any:
    """ChiRho writes the user's tensors into ours, and cannot mix precisions."""
    if isinstance(action, tuple):
        return tuple(map(_in_double, action))
    if callable(action):
        return lambda value: _in_double(action(value))
    return action if action is None else tensor(action)
