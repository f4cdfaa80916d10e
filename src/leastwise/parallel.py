"""Run work on every core, in order, and merge the summaries that it returns."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, lru_cache, reduce
from itertools import chain, islice, starmap
from typing import Any, Protocol, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
U = TypeVar("U")

_PATIENCE = 1.0  # Seconds before a progress bar appears.


class Runner(Protocol):
    """Applies `work(number, piece)` to each numbered piece, and merges the results in order."""

    def __call__(self, work: Callable[[int, Any], Any], pieces: Sequence[tuple[int, Any]]) -> Any: ...


def run_here(work: Callable[[int, Any], Any], pieces: Sequence[tuple[int, Any]]) -> Any:
    return merge_all(in_parallel(lambda numbered: work(*numbered), pieces))


def run_in_turn(work: Callable[[int, Any], Any], pieces: Sequence[tuple[int, Any]]) -> Any:
    return merge_all(starmap(work, pieces))


def merge(a: Any, b: Any) -> Any:
    """Merge two summaries: tuples and dicts part by part, anything else with `+`. None is the empty one."""
    if a is None or b is None:
        return b if a is None else a
    if type(a) is tuple:
        return tuple(map(merge, a, b))
    if type(a) is dict:
        return {key: merge(a.get(key), b.get(key)) for key in a | b}
    return a + b


def merge_all(summaries: Iterable[Any]) -> Any:
    return reduce(merge, summaries, None)


def cores() -> int:
    """How many threads to use: `LEASTWISE_THREADS`, or else the cores that this process may run on."""
    if (wanted := os.environ.get("LEASTWISE_THREADS", "")).isdecimal():
        return max(int(wanted), 1)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(work: Callable[[T], U], items: Iterable[T], total: int | None = None) -> Iterator[U]:
    """`map` on a thread pool, holding only a few items at a time. `total` sizes the progress bar.

    The pool is shared, so `work` must not itself wait for work on it.
    """
    total = len(items) if isinstance(items, Sized) else total
    remaining = iter(items)
    first = list(islice(remaining, 2))
    if len(first) < 2:
        yield from map(work, first)
        return
    threads, pending = cores(), deque[Future[U]]()
    pool = _pool(threads, os.getpid())
    with one_blas_thread(), _progress(total) as advance:
        try:
            for item in chain((first.pop(0) for _ in range(2)), remaining):
                pending.append(pool.submit(work, item))
                if len(pending) > threads + 1:
                    yield pending.popleft().result()
                    advance()
            while pending:
                yield pending.popleft().result()
        finally:
            for future in pending:
                future.cancel()


@contextmanager
def _progress(total: int | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each item. A bar appears on a terminal once the work turns out to be slow."""
    started, done, bars = time.monotonic(), 0, list[Any]()
    visible = threading.current_thread() is threading.main_thread() and sys.stderr and sys.stderr.isatty()

    def advance() -> None:
        nonlocal done
        done += 1
        if visible and not bars and time.monotonic() - started > _PATIENCE:
            from rich.console import Console
            from rich.progress import Progress

            bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
            bars.append(stack.enter_context(bar))
            bars[0].add_task("Reading rows", total=total)
        for bar in bars:
            bar.update(bar.task_ids[0], completed=done)

    with ExitStack() as stack:
        yield advance


@lru_cache(maxsize=1)
def _pool(threads: int, process: int) -> ThreadPoolExecutor:
    """Kept between passes, since a new thread must fault all its memory in. A forked process needs its own."""
    # Once glibc has seen a large array freed, it keeps that much for reuse. Until then it hands each block's working
    # memory back to the system, and faulting it in again doubles the time of a pass. This array is never touched.
    np.empty(31 << 20, np.uint8)
    return ThreadPoolExecutor(threads, "leastwise")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """BLAS's thread count belongs to the whole process, and only the thread that set it can restore it.

    So the first to come holds the limit for as long as its own work lasts, and the others leave it alone.
    """
    with ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_controller().limit(limits=1, user_api="blas"))
        yield


_limiting = threading.Lock()
_controller = cache(ThreadpoolController)
