"""What a model needs where cells differ."""

import math
from collections.abc import Collection

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from ._value import Value


def log_normal(cv: Value) -> dist.LogNormal:
    """The distribution of a factor with mean 1 and this coefficient of variation."""
    variance = (cv**2).log1p() if isinstance(cv, Tensor) else math.log1p(cv**2)
    return dist.LogNormal(-variance / 2, variance**0.5)


@pyro.poutine.runtime.effectful(type="whole")
def whole(total: Value) -> Tensor:
    """The nearest count. Its gradient is that of the total itself."""
    total = torch.as_tensor(total)
    return total.detach().round() + (total - total.detach())


def check_shared(do: Collection[str], shared: Collection[str]) -> None:
    """Refuse a ``do`` on how cells differ, which is settled before the worlds part."""
    if named := [name for name in shared if name in do]:
        raise ValueError(f"Both worlds share the factors, so do cannot set {named}. Set a value.")
