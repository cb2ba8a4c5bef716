"""Checks what a closed form assumes."""

import torch
from pyro.ops.integrator import register_exception_handler
from pyro.poutine import runtime
from torch import Tensor


class ConditionError(ValueError):
    """A closed form does not hold for these values. NUTS rejects a step that raises this."""


register_exception_handler(__name__, lambda error: isinstance(error, ConditionError), False)


@runtime.effectful(type="require")
def require(holds: bool | Tensor, species: str) -> None:
    """Refuse values for which the closed form of a species is not its distribution."""
    if not torch._is_all_true(torch.as_tensor(holds)):  # unlike all(), it works under vmap
        raise ConditionError(
            f"The closed form of {species} does not hold for these values. Use scm.py, which solves "
            "for the distribution numerically."
        )
