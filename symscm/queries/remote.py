"""Runs chunks of a simulation on a Dask client or any concurrent.futures executor."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import itertools
import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from symscm.runtime.caching import keep_compiled_code_in, runtime_checksum
from symscm.runtime.errors import SymscmError
from symscm.runtime.progress import Progress
from symscm.storage import cache_entry

IN_FLIGHT = 128  # chunks at a time, which bounds the memory of results that wait their turn
_SAME_BUILD = "Install the same build of symscm on the client and on every worker."


def spread_over(executor: Any) -> Callable | None:
    """The ``spread`` argument of the simulator. The network travels with the work, as data."""
    if executor is None:
        return None
    if hasattr(executor, "get_executor"):
        executor = executor.get_executor(pure=False)
    if not hasattr(executor, "submit"):
        raise SymscmError(
            f"executor is {executor!r}. Give a Dask client or a concurrent.futures executor."
        )
    return functools.partial(_spread, executor)


def _spread(executor: Any, work: Callable, chunks: Iterable[Any]) -> Iterator[Any]:
    queue = list(chunks)
    # As bytes, which a worker opens only once it knows that its build is the same.
    layout = zlib.compress(pickle.dumps(queue[0].layout))

    def submit(chunk: Any) -> tuple[Any, concurrent.futures.Future | None]:
        job = vars(chunk) | {"layout": layout}
        with contextlib.suppress(concurrent.futures.BrokenExecutor):
            return chunk, executor.submit(run_remotely, work.__name__, job, runtime_checksum())
        return chunk, None

    waiting = iter(queue)
    running = collections.deque(map(submit, itertools.islice(waiting, IN_FLIGHT)))
    try:
        with Progress("Simulating") as progress:
            for done in range(len(queue)):
                running.extend(map(submit, itertools.islice(waiting, 1)))
                chunk, future = running[0]
                # A run depends only on its number, so a lost chunk is simply done again here.
                yield work(chunk) if future is None or _was_lost(future) else _result(future)
                running.popleft()
                progress.show(done / len(queue))
    finally:
        for _, future in running:
            if future:
                future.cancel()


def _was_lost(future: concurrent.futures.Future) -> bool:
    error = future.exception()
    return (
        isinstance(error, concurrent.futures.BrokenExecutor)
        or type(error).__name__ == "KilledWorker"
    )


def _result(future: concurrent.futures.Future) -> Any:
    try:
        return future.result()
    except (ImportError, TypeError) as error:  # the worker could not even take the call
        raise SymscmError(f"A worker cannot run the simulator ({error}). {_SAME_BUILD}") from error


def run_remotely(function: str, job: dict[str, Any], build: str) -> Any:
    """On a worker, call a function of the module ``jobs`` on a Job, given by its fields."""
    if build != runtime_checksum():
        raise SymscmError(
            f"A worker has build {runtime_checksum()} of symscm's runtime, and the client has "
            f"{build}. {_SAME_BUILD}"
        )
    from symscm.runtime.simulator import jobs

    keep_compiled_code_in(cache_entry)
    return getattr(jobs, function)(jobs.Job(**job | {"layout": _unpacked(job["layout"])}))


@functools.lru_cache(maxsize=8)
def _unpacked(layout: bytes) -> Any:
    return pickle.loads(zlib.decompress(layout))
