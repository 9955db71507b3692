"""Timing several contenders, and printing a row of results."""

import subprocess
import time
from statistics import median


def medians(rounds, *functions, pause=2):
    """Return each function's median seconds. Their runs alternate, so that a slow period affects all alike."""
    runs = [[timed(function, pause) for function in functions] for _ in range(rounds)]
    return [median(seconds) for seconds in zip(*runs, strict=True)]


def timed(work, pause):
    # What the last run left running, such as the start of a spare container, is no part of this one.
    time.sleep(pause)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run(*command, **options):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def row(work, baseline, farm, target, note=""):
    """Print one row of results. `target` is the lowest acceptable ratio."""
    ratio = baseline / farm
    verdict = f"{target:.2g}x, {'met' if ratio >= target else 'MISSED'}"
    print(f"{work:48}{baseline:9.3f}s{farm:9.3f}s{ratio:7.2f}x  {verdict}  {note}", flush=True)
