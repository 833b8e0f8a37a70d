"""Timing work that may only be queued on a device."""

import statistics
import time
from collections.abc import Callable
from itertools import pairwise

import torch

_LEAST_RUNS = 3


def now(device: torch.device) -> float:
    """Seconds, once the device has finished all that it was given."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def median_seconds(work: Callable[[int], object], device: torch.device, seconds: float) -> float:
    """Of `work(0)`, `work(1)` and so on, for about `seconds`. The first may compile, and is left out."""
    work(0)
    marks = [now(device)]
    while len(marks) <= _LEAST_RUNS or marks[-1] - marks[0] < seconds:
        work(len(marks))
        marks.append(now(device))
    return statistics.median(end - start for start, end in pairwise(marks))
