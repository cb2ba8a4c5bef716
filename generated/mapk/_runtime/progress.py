"""Progress on standard error, for work that takes a while.

``logging.getLogger("symscm").setLevel(logging.WARNING)`` silences it.
"""

import contextlib
import logging
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

from tqdm import tqdm

QUIET_SECONDS = 2  # work that ends sooner shows nothing


class _BesideBars(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


logger = logging.getLogger("symscm")
if not logger.handlers:
    logger.addHandler(_BesideBars())
    logger.setLevel(logger.level or logging.INFO)
    logger.propagate = False


class Progress:
    """A bar with an estimate of the time left. Use it in a ``with`` statement."""

    def __init__(self, label: str) -> None:
        self.label, self.began = label, time.monotonic()
        self.bar: Any = None  # made late, since that costs more than a quick query

    def show(self, part: float) -> None:
        """Report that this part of the work, from 0 to 1, is done."""
        if self.bar is not None:
            self.bar.update(min(part, 1) - self.bar.n)
        elif time.monotonic() - self.began >= QUIET_SECONDS and logger.isEnabledFor(logging.INFO):
            self.bar = tqdm(
                desc=self.label,
                total=1,
                initial=min(part, 1),
                leave=False,
                mininterval=0.2 if sys.stderr.isatty() else 10,
                bar_format="{l_bar}{bar}| {remaining} left",
            )

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Watcher:
    """One thread for all waits, since starting a timer costs more than a quick query does."""

    def __init__(self) -> None:
        self.waits: dict[object, tuple[float, str]] = {}  # when each is due, and its label
        self.thread = threading.Thread()

    def add(self, key: object, label: str) -> None:
        self.waits[key] = time.monotonic() + QUIET_SECONDS, label
        if not self.thread.is_alive():
            self.thread = threading.Thread(target=self._watch, daemon=True)
            self.thread.start()

    def _watch(self) -> None:
        while True:
            time.sleep(QUIET_SECONDS / 8)
            if not self.waits:
                return
            for key, (due, label) in list(self.waits.items()):
                if due <= time.monotonic():
                    self.waits.pop(key, None)
                    logger.info("%s...", label)


_WATCHER = _Watcher()


@contextlib.contextmanager
def waiting(label: str) -> Iterator[None]:
    """Says what is going on, if work of unknown length takes a while."""
    key = object()
    _WATCHER.add(key, label)
    try:
        yield
    finally:
        _WATCHER.waits.pop(key, None)
