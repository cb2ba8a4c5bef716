"""The functions of rate laws, for numbers and tensors alike."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._value import Value


def elementwise(function: Callable[..., Tensor]) -> Callable[..., Value]:
    """A function of torch that also takes plain numbers, and then gives one."""

    def apply(*arguments: Value) -> Value:
        tensors = [x for x in arguments if isinstance(x, Tensor)]
        like = sum((x.new_zeros(()) for x in tensors), 0.0)
        dtype = torch.as_tensor(like).dtype if tensors else torch.float64
        result = function(*(torch.as_tensor(x, dtype=dtype) for x in arguments))
        return result if tensors else result.item()

    return apply
