"""The `leastwise` command."""

import gc
import os
import signal
import sys
import warnings
from typing import Any

from leastwise.cli.commands import app
from leastwise.errors import LeastwiseError, LeastwiseWarning
from leastwise.wording import printable


def _show_warning(message: Any, *_: Any, **__: Any) -> None:
    print(f"Warning: {printable(str(message))}", file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # Unwinds, so that a half-written file is removed.
    warnings.showwarning = _show_warning
    warnings.simplefilter("default", LeastwiseWarning)
    gc.freeze()  # What the imports made lives to the end, so the collector need not look at it again.
    try:
        app(prog_name="leastwise")
    except LeastwiseError as error:
        sys.exit("Error: " + "\n".join(map(printable, str(error).split("\n"))))
    except MemoryError:
        sys.exit("Error: There is not enough memory for this. Use fewer terms or levels, or set LEASTWISE_THREADS=1.")
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: {error.strerror or error}.")
    finally:
        gc.freeze()  # Nor on the way out, where it would take a tenth of a short run.
