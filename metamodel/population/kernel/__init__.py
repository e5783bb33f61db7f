"""The compiled sampler of a population. It sees arrays only."""
