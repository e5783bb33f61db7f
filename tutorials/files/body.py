"""A made-up slow program: insulin enters the plasma, and is cleared. Usage: body.py CLEARANCE SUPPLY.csv"""

import sys
import time
from itertools import pairwise
from pathlib import Path

clearance = float(sys.argv[1])
supply = [tuple(map(float, row.split(","))) for row in Path(sys.argv[2]).read_text().splitlines()[1:]]

time.sleep(0.02)
insulin, STEPS = 30.0, 50
print(f"time,insulin\n{supply[0][0]},{insulin}")
for (start, first), (end, last) in pairwise(supply):
    for step in range(STEPS):
        inflow = first + (last - first) * (step + 0.5) / STEPS
        insulin += (end - start) / STEPS * (inflow - clearance * insulin)
    print(f"{end},{insulin}")
