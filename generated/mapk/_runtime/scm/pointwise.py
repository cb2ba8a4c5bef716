"""Lets a function that works through NumPy be used under torch.func.grad and vmap."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Rowwise = Callable[[Tensor], Tensor]  # from (..., argument) to (..., result), each row by itself


def pointwise(function: Rowwise, table: Tensor) -> Tensor:
    """``function(table)``. The function gets ordinary tensors, and must support plain autograd."""
    # The term of zero tells pyro.render_model what the result depends on.
    return _Value.apply(function, table) + 0 * table.sum(-1, keepdim=True)


class _Value(torch.autograd.Function):
    @staticmethod
    def forward(function: Rowwise, table: Tensor) -> Tensor:
        return function(torch.from_numpy(table.detach().numpy()))

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Rowwise, Tensor], output: Tensor) -> None:
        context.function = inputs[0]
        context.save_for_backward(inputs[1])

    @staticmethod
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor]:
        return None, _Gradient.apply(context.function, *context.saved_tensors, upstream)

    @staticmethod
    def vmap(info: Any, axes: tuple, function: Rowwise, table: Tensor) -> tuple[Tensor, int]:
        return _Value.apply(function, table.movedim(axes[1], 0)), 0


class _Gradient(torch.autograd.Function):
    """The product of ``upstream`` with the function's Jacobian. It has no gradient of its own."""

    @staticmethod
    def forward(function: Rowwise, table: Tensor, upstream: Tensor) -> Tensor:
        with torch.enable_grad():
            table = table.detach().requires_grad_()
            result = function(table) + 0 * table.sum(-1, keepdim=True)
            return torch.autograd.grad(result, table, upstream)[0]

    @staticmethod
    def setup_context(context: Any, inputs: tuple, output: Tensor) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: tuple, function: Rowwise, *tables: Tensor) -> tuple[Tensor, int]:
        batched = [
            table.expand(info.batch_size, *table.shape) if axis is None else table.movedim(axis, 0)
            for table, axis in zip(tables, axes[1:], strict=True)
        ]
        return _Gradient.apply(function, *batched), 0
