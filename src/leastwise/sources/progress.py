"""A progress bar that appears on a terminal once work turns out to be slow."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_PATIENCE = 1.0  # Seconds before a progress bar appears.


@contextmanager
def progress(total: int | None) -> Iterator[Callable[[], None]]:
    """Gives a function to call after each item."""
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
