"""New values in the text of a file, with every other byte kept."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from metamodel.errors import InputError
from metamodel.sbml.source import Element, Source
from metamodel.sbml.system import Slot

_ATTRIBUTE = rb"""\s+([^\s=]+)\s*=\s*(?:"([^"]*)"|'([^']*)')"""
_OPENING = re.compile(rb"(<[^\s/>]+)(?:" + _ATTRIBUTE + rb")*")
"""A start tag, up to the end of its last attribute."""


def with_values(source: Source, values: Mapping[Slot, float]) -> Source:
    """The source with each slot's value replaced."""
    data, model = source.text.encode(), source.tree().find("model")[0]
    holders = dict(_holders(model))
    edits = []
    for slot, value in values.items():
        own, number = slot.quantity, repr(float(value)).removesuffix(".0").encode()
        element = holders.get((own.reaction, own.id, bool(slot.attribute)))
        if element is None or element.find("replacedBy"):
            raise InputError(f"{own.id} belongs to a submodel, so its value cannot be written to {source.path.name}.")
        edits += (
            _set_attribute(data, element, slot.attribute, number)
            if slot.attribute
            else _set_number(data, element, number)
        )
    pieces, done = [], 0
    for start, end, text in sorted(edits):
        pieces += [data[done:start], text]
        done = end
    return replace(source, text=b"".join([*pieces, data[done:]]).decode())


def _holders(model: Element) -> Iterator[tuple[tuple[str, str, bool], Element]]:
    """Each element that can hold a value, by its reaction if it is local, its id, and whether that is an attribute."""

    def id_of(element: Element) -> str:
        return element.attributes.get("id") or element.attributes.get("name", "")  # Level 1 has only names

    for listing in ("listOfCompartments", "listOfSpecies", "listOfParameters"):
        yield from ((("", id_of(element), True), element) for element in model.find(listing, "*"))
    for reaction in model.find("listOfReactions", "reaction"):
        for element in reaction.find("listOfReactants", "*") + reaction.find("listOfProducts", "*"):
            yield ("", element.attributes.get("id", ""), True), element
        for listing in ("listOfParameters", "listOfLocalParameters"):
            for element in reaction.find("kineticLaw", listing, "*"):
                yield (id_of(reaction), id_of(element), True), element
    for assignment in model.find("listOfInitialAssignments", "initialAssignment"):
        for element in assignment.find("math", "cn"):
            yield ("", assignment.attributes["symbol"], False), element


def _attribute(data: bytes, element: Element, name: str) -> tuple[re.Match[bytes] | None, int]:
    """The attribute if it is there, and the end of the last one."""
    opening = _OPENING.match(data, element.start)
    assert opening
    found = re.compile(_ATTRIBUTE).finditer(data, opening.end(1), opening.end())
    return next((one for one in found if one[1] == name.encode()), None), opening.end()


def _set_attribute(data: bytes, element: Element, name: str, number: bytes) -> list[tuple[int, int, bytes]]:
    found, end = _attribute(data, element, name)
    if found is None:
        return [(end, end, b' %s="%s"' % (name.encode(), number))]
    return [(*found.span(found.lastindex or 0), number)]


def _set_number(data: bytes, element: Element, number: bytes) -> list[tuple[int, int, bytes]]:
    """A ``cn`` with no `type` holds any real number."""
    kind, end = _attribute(data, element, "type")
    content = (data.index(b">", end) + 1, element.end, b" %s " % number)
    return [(*kind.span(), b""), content] if kind else [content]
