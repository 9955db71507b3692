"""Taking turns, and printing a row."""

import subprocess
import time
from statistics import median


def medians(rounds, *ways):
    """Each way's median seconds. They take turns, so that a slow spell of the machine falls on all."""
    return [median(seconds) for seconds in zip(*([timed(way) for way in ways] for _ in range(rounds)), strict=True)]


def timed(work):
    # What the last turn left running, such as the start of a spare container, is no part of this one.
    time.sleep(2)
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def run(*command, **options):
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)


def row(work, baseline, farm, target, note=""):
    """`target` is the least ratio that will do."""
    ratio = baseline / farm
    verdict = f"{target:.2g}x, {'met' if ratio >= target else 'MISSED'}"
    print(f"{work:44}{baseline:9.3f}s{farm:9.3f}s{ratio:7.2f}x  {verdict}  {note}", flush=True)
