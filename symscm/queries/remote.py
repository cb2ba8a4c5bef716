"""Runs chunks of a simulation on a Dask client or any concurrent.futures executor."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import itertools
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from symscm.codegen.importing import import_generated
from symscm.runtime.errors import SymscmError
from symscm.runtime.progress import Progress

IN_FLIGHT = 128  # chunks at a time, which bounds the memory of results that wait their turn


def spread_over(executor: Any, simulator: ModuleType) -> Callable | None:
    """The ``spread`` argument of the generated simulator."""
    if executor is None:
        return None
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise SymscmError(
            f"executor is {executor!r}. Give a Dask client or a concurrent.futures executor."
        )
    # The source travels with the work, so workers need no shared disk.
    key = simulator.__name__.removeprefix("symscm_").partition(".")[0]
    source = Path(str(simulator.__file__)).read_text("utf-8")

    def spread(work: Callable, chunks: Iterable[Any]) -> Iterator[Any]:
        def submit(chunk: Any) -> tuple[Any, concurrent.futures.Future | None]:
            with contextlib.suppress(concurrent.futures.BrokenExecutor):
                return chunk, executor.submit(run_remotely, key, source, work.__name__, vars(chunk))
            return chunk, None

        queue = list(chunks)
        waiting, progress = iter(queue), Progress("Simulating")
        running = collections.deque(map(submit, itertools.islice(waiting, IN_FLIGHT)))
        try:
            for done in range(len(queue)):
                running.extend(map(submit, itertools.islice(waiting, 1)))
                chunk, future = running[0]
                # A run depends only on its number, so a lost chunk is simply done again here.
                yield work(chunk) if future is None or _was_lost(future) else future.result()
                running.popleft()
                progress.show(done / len(queue))
        finally:
            for _, future in running:
                if future:
                    future.cancel()
            progress.close()

    return spread


def _was_lost(future: concurrent.futures.Future) -> bool:
    error = future.exception()
    return (
        isinstance(error, concurrent.futures.BrokenExecutor)
        or type(error).__name__ == "KilledWorker"
    )


def run_remotely(key: str, source: str, function: str, job: dict[str, Any]) -> Any:
    simulator = import_generated(key, "gillespie", lambda: source)
    return getattr(simulator, function)(simulator.Job(**job))
