"""A tank that fills at the rate 1, as a function and as a program."""

import math
import sys


def level(times, k):
    return [(1 - math.exp(-k * time)) / k for time in times]


if __name__ == "__main__":
    print("time,x")
    for time, x in enumerate(level(range(3), float(sys.argv[1]))):
        print(f"{time},{x}")
