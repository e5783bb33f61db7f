"""Timing on a noisy machine. Importing this first keeps numerical libraries on one thread."""

import os
import time

os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")


def best(*functions, rounds=20, calls=3):
    """The least time of each, in seconds. They take turns of a few calls, so all are warm and meet the same noise."""
    least = [float("inf")] * len(functions)
    for _ in range(rounds):
        for index, function in enumerate(functions):
            for _ in range(calls):
                start = time.perf_counter()
                function()
                least[index] = min(least[index], time.perf_counter() - start)
    return least
