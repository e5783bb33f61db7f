"""The numbers by which the generated code, the tables and the passes find each other."""

SKIPPED, DETERMINED, NOISY, FLAT, OBSERVED = range(5)
"""Kinds of row."""

KIND, NODE, PLAIN, SLOPING, FIRST_READ, READS, SLOPES, FIRST_DATUM, DATA, RECORD = range(10)
"""Columns of a table of rows. `PLAIN` and `SLOPING` are the addresses of its function without and with slopes."""

MEAN, SD, NOISE = range(3)
"""The start of a conditional's record."""
COST, RESIDUAL, LEVEL = 1, 2, 3
"""In an observation's, after the mean: minus its log density, which nearby is ``level + residual²/2``."""
HEADS = (0, 1, 3, 3, 4)
"""Where the slopes start in the record of each kind. An observation's are in the units of its residual."""
