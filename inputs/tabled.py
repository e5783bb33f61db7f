"""The parameters of a shipped model, from its table of numbers."""

from collections.abc import Mapping

from metamodel import LogNormal, Parameter


def parameters_of(
    numbers: Mapping[str, tuple[float, str | None, str]], sd_log: Mapping[str, float]
) -> dict[str, Parameter]:
    """From each one's value, unit and meaning. Those with an `sd_log` are free, and log-normal about their value."""
    return {
        name: Parameter(value, prior=LogNormal(value, sd_log[name]) if name in sd_log else None, unit=unit, doc=doc)
        for name, (value, unit, doc) in numbers.items()
    }
