"""Time leastwise beside its peers: `run.py [word ...]` runs the cases whose titles hold any of the words.

Each case runs in a process of its own, on Linux. Its calls take turns, and the best time of each counts.
"""

import compileall
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from remedies import CASES
from timing import Timed

import leastwise

BUDGET, SETTLE = 4.0, 0.1  # Seconds to spend on a call at most; and to let the last call's threads fall idle.


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def timed(call):
    start = time.perf_counter()
    answer = call()
    return answer if isinstance(answer, Timed) else Timed(time.perf_counter() - start, answer)


def measure(title):
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        calls = CASES[title](Path(folder))
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before, results = megabytes("VmRSS"), {"ours": timed(calls["ours"])}
        peak = results["ours"].megabytes or megabytes("VmHWM") - before
        best, spent = dict.fromkeys(calls, np.inf), dict.fromkeys(calls, 0.0)
        for _ in range(2):
            for name, call in calls.items():
                time.sleep(SETTLE)
                start, turns = time.perf_counter(), 0
                # Several calls in a row, since some allocators are slow until their memory is warm.
                while spent[name] < BUDGET and (turns < 4 or time.perf_counter() - start < BUDGET / 20):
                    before = time.perf_counter()
                    results[name] = timed(call)
                    best[name], turns = min(best[name], results[name].seconds), turns + 1
                    spent[name] += time.perf_counter() - before
    ours, want = best.pop("ours"), results["ours"].answer
    parts = {name.removeprefix("Part: "): best.pop(name) for name in list(best) if name.startswith("Part: ")}
    shares = "; ".join(f"{name}: {seconds / ours:.0%}" for name, seconds in parts.items())
    peers = sorted(best, key=best.get)
    ratios = "; ".join(f"{name} {duration(best[name])} (**{best[name] / ours:.1f}×**)" for name in peers)
    agreed = "; ".join(digits(want, results[name].answer) for name in peers if want is not None)
    return f"| {title} | {duration(ours)} | {ratios or 'none'} | {peak:.0f} MB | {agreed} | {shares} |"


def duration(seconds):
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"


def digits(ours, theirs):
    gap = np.max(np.abs(np.asarray(theirs, float) / np.asarray(ours, float) - 1))
    return f"{max(-np.log10(max(gap, 1e-15)), 0):.0f}" if np.isfinite(gap) else "0"


if __name__ == "__main__":
    print("| Work | Ours | Peers, fastest first (their time over ours) | Our peak | Digits agreeing | Of our time |")
    print("|" + " --- |" * 6)
    compileall.compile_dir(Path(leastwise.__file__).parent, quiet=1)  # As an installer does.
    titles = [title for title in CASES if not sys.argv[1:] or any(word in title for word in sys.argv[1:])]
    for title in titles:
        # Forking saves the imports, but Polars is four times as slow in a forked process.
        with multiprocessing.get_context(
            "spawn" if title.startswith(("ols", "correlate", "per_group", "mixed", "bayes")) else "fork"
        ).Pool(1) as pool:
            print(pool.apply(measure, [title]), flush=True)
