"""The units that a file states, as text that pint reads. One with no such name is None."""

import math
from typing import Any

import libsbml

Powers = dict[str, float]

PREFIXES = {"": 1, "k": 1e3, "d": 0.1, "c": 0.01, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15, "a": 1e-18}
_METRIC = {"mole": "mol", "litre": "L", "liter": "L", "metre": "m", "meter": "m", "gram": "g", "second": "s"}
_METRIC |= {"ampere": "A", "coulomb": "C", "farad": "F", "hertz": "Hz", "joule": "J", "kelvin": "K", "newton": "N"}
_METRIC |= {"ohm": "ohm", "pascal": "Pa", "siemens": "S", "volt": "V", "watt": "W"}
SYMBOLS = {kind: {prefix + symbol: size for prefix, size in PREFIXES.items()} for kind, symbol in _METRIC.items()}
SYMBOLS["second"] |= {"min": 60, "h": 3600, "day": 86400}
SYMBOLS |= {"kilogram": {symbol: size / 1000 for symbol, size in SYMBOLS["gram"].items()}, "item": {"count": 1}}


class Units:
    """Before Level 3, a file that states no units has moles and seconds. Few mean that, so those count as unknown."""

    def __init__(self, model: Any) -> None:
        self.model = model
        self.time = self.named(model.getTimeUnits() or "time")
        self.flux = ratio(self.named(model.getExtentUnits() or "substance"), self.time)

    def named(self, name: str) -> Powers | None:
        definition = self.model.getUnitDefinition(name)
        if definition is None:
            return _powers([(name, 1.0, 1.0)])
        return _powers(
            [
                (
                    libsbml.UnitKind_toString(u.getKind()),
                    u.getMultiplier() * 10.0 ** u.getScale(),
                    u.getExponentAsDouble(),
                )
                for u in definition.getListOfUnits()
                if abs(u.getScale()) < 100
            ]
        )

    def amount(self, species: Any) -> Powers | None:
        return self.named(species.getSubstanceUnits() or self.model.getSubstanceUnits() or "substance")

    def size(self, compartment: Any) -> Powers | None:
        kind = {1: "length", 2: "area", 3: "volume"}.get(compartment.getSpatialDimensionsAsDouble(), "")
        return self.named(compartment.getUnits() or (kind and getattr(self.model, f"get{kind.title()}Units")()) or kind)

    def concentration(self, species: Any, compartment: Any) -> Powers | None:
        """A file that states its unit of substance has thought about units, and means the default litre."""
        stated = compartment.isSetUnits() or self.model.getUnitDefinition("volume") is not None
        litres = self.model.getLevel() < 3 and compartment.getSpatialDimensions() == 3 and not stated
        size = self.named(species.getSpatialSizeUnits()) or ({"L": 1.0} if litres else self.size(compartment))
        return ratio(self.amount(species), size)


def _powers(units: list[tuple[str, float, float]]) -> Powers | None:
    powers: Powers = {}
    for kind, size, exponent in units:
        if (kind, size) != ("dimensionless", 1):
            symbol = next((s for s, own in SYMBOLS.get(kind, {}).items() if math.isclose(own, size)), None)
            if symbol is None or not abs(exponent) < 20:
                return None
            powers[symbol] = powers.get(symbol, 0) + exponent
    return powers if units else None


def ratio(above: Powers | None, below: Powers | None) -> Powers | None:
    if above is None or below is None:
        return None
    return {symbol: above.get(symbol, 0) - below.get(symbol, 0) for symbol in above | below}


def spelled(powers: Powers | None) -> str | None:
    """As in ``mmol/L/min``."""
    if powers is None:
        return None
    terms = [
        (symbol + (f"^{abs(power):.4f}".rstrip("0").rstrip(".") * (abs(power) != 1)), power)
        for symbol, power in powers.items()
    ]
    above = "*".join(term for term, power in terms if power > 0) or "1"
    return "/".join([above, *(term for term, power in terms if power < 0)])
