"""The compiled part of the nonlinear engines, which sees only arrays."""
