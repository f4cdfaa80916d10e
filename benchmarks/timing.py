"""Timing of whole processes."""

import subprocess
import sys


class Timed:
    """The result of a call that measured itself."""

    def __init__(self, seconds, answer, megabytes=None):
        self.seconds, self.answer, self.megabytes = seconds, answer, megabytes


def process(*words, answer=float):
    """A whole process, timed and weighed by a small one, so that this one's memory does not count."""
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], "
        "check=True); "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024)"
    )

    def run():
        printed = subprocess.run(
            [sys.executable, "-c", measure, sys.executable, *map(str, words)],
            capture_output=True,
            text=True,
            check=True,
        ).stdout
        *lines, last = printed.splitlines()
        seconds, megabytes = map(float, last.split())
        return Timed(seconds, answer("\n".join(lines)), megabytes)

    return run
