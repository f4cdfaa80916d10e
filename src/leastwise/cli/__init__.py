"""The `leastwise` command. Nothing slow is imported before `main` can answer Ctrl-C."""

import gc
import os
import signal
import sys
import warnings
from typing import Any


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # There is nothing to clean up yet, and an import may garble an exit.
    for name in ("stdin", "stdout", "stderr"):
        if getattr(sys, name) is None:  # The caller closed it.
            setattr(sys, name, open(os.devnull, "r" if name == "stdin" else "w"))  # noqa: SIM115
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    from leastwise.cli.commands import app
    from leastwise.errors import LeastwiseError, LeastwiseWarning

    signals: list[int] = []

    def stop(number: int, _: Any) -> None:
        """Unwinds, so that a half-written file is removed."""
        signals.append(number)
        sys.exit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", LeastwiseWarning)
    gc.freeze()  # What the imports made lives to the end, so the collector need not look at it again.
    try:
        try:
            app(prog_name="leastwise")
        finally:
            sys.stdout.flush()
    except LeastwiseError as error:
        sys.exit(f"Error: {error}")
    except MemoryError:
        sys.exit("Error: There is not enough memory for this. Use fewer terms or levels, or set LEASTWISE_THREADS=1.")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: {error.strerror or error}.")
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        gc.freeze()  # Nor on the way out, where it would take a tenth of a short run.
        if (
            signals
        ):  # A library that was being imported may have turned the exit into an error of its own, or hidden it.
            sys.exit(128 + signals[0])
