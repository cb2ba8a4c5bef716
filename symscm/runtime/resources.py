"""Time and memory, as the user meets them."""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence

import numpy as np

from symscm.runtime.errors import SymscmError

MAX_EVENTS = 1e10  # by default, a run that is heading for more is refused


class Progress:
    """A line on standard error, for work that has taken over two seconds."""

    def __init__(self, label: str) -> None:
        self.label, self.next, self.shown = label, time.monotonic() + 2, False

    def show(self, part: float) -> None:
        if time.monotonic() >= self.next:
            self.next, self.shown = time.monotonic() + (0.2 if sys.stderr.isatty() else 10), True
            print(f"\r{self.label}: {part:4.0%}", end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self.shown:
            print(f"\r{self.label}: done", file=sys.stderr)


@contextlib.contextmanager
def waiting(label: str) -> Iterator[None]:
    """Says what is going on, if work of unknown length takes over two seconds."""
    timer = threading.Timer(2, print, [f"{label}..."], {"file": sys.stderr})
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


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
