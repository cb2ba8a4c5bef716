"""Arrays, and a quick refusal of those that could never be filled."""

import math
import os
from collections.abc import Sequence

import numpy as np

from .errors import SymscmError


def private_zeros(size: int) -> np.ndarray:
    """On cache lines of its own: vectors load fastest so, and no other thread contends for them."""
    memory = np.zeros(size + 32)
    return memory[-memory.ctypes.data % 128 // 8 :][:size]


def check_fits(shape: Sequence[int]) -> None:
    """Refuse an array that could never be filled."""
    size = 8 * math.prod(map(int, shape))
    if os.name == "posix" and size >= 0.8 * os.sysconf("SC_PHYS_PAGES") * os.sysconf(
        "SC_PAGE_SIZE"
    ):
        raise _too_large(shape)


def allocate(shape: Sequence[int]) -> np.ndarray:
    """An empty array, or a refusal."""
    check_fits(shape)
    try:
        return np.empty(shape)
    except MemoryError:
        raise _too_large(shape) from None


def _too_large(shape: Sequence[int]) -> SymscmError:
    return SymscmError(
        f"The result would take {8e-9 * math.prod(map(int, shape)):,.1f} GB, which does not fit in "
        "memory. Ask for fewer runs, draws, times or species, or for a summary."
    )
