"""Times ours and the alternatives in one run, and prints Markdown rows."""

import ctypes
import gc
import os
import statistics
import time
from pathlib import Path

ROUNDS = 3
TIMED_ONCE_FROM = 2.0  # seconds


def data_folder():
    """The outside test data, or None."""
    folder = os.environ.get("GEOMRECON_TEST_DATA")
    return Path(folder) if folder else None


def median_seconds(functions, budget=0.4, warm_up=True):
    """The median time of each function. They take turns, so that drift hits all alike."""
    times = [[] for _ in functions]
    for function in functions if warm_up else ():
        function()
    for _ in range(ROUNDS):
        for function, found in zip(functions, times, strict=True):
            if found and found[0] > TIMED_ONCE_FROM:
                continue
            deadline = time.perf_counter() + budget
            while True:
                start = time.perf_counter()
                function()
                found.append(time.perf_counter() - start)
                if time.perf_counter() > deadline:
                    break
    return [statistics.median(found) for found in times]


def peak_megabytes(function):
    """How far one call raises resident memory, whoever allocates it. Needs Linux and glibc."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _status_kilobytes("VmRSS")
    function()
    return max(_status_kilobytes("VmHWM") - before, 0) * 1024 / 1e6


def _status_kilobytes(field):
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def print_header():
    print("| work | by | time (ms) | peak memory (MB) | ours is faster by |")
    print("| --- | --- | ---: | ---: | ---: |")


def compare(work, ours, alternatives=None, check=None, peak=peak_megabytes):
    """Print a row for `ours` and for each of `alternatives`, a dict of name to function.

    `check(our_result, their_result)` must raise unless the two agree.
    """
    alternatives = alternatives or {}
    result = ours()
    for function in alternatives.values():
        check(result, function())
    functions = {"geomrecon": ours, **alternatives}
    seconds = median_seconds(list(functions.values()), warm_up=False)
    for (name, function), taken in zip(functions.items(), seconds, strict=True):
        label, ratio = (work, "") if function is ours else ("", f"{taken / seconds[0]:,.1f}×")
        memory = peak(function)
        print(f"| {label} | {name} | {taken * 1e3:,.2f} | {memory:,.1f} | {ratio} |", flush=True)
