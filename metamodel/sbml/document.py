"""From text to a libsbml document that holds one model and needs no package."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import libsbml

from metamodel.sbml.source import Element, Source

_DESCRIPTIVE = {"layout", "render", "groups"}
"""Packages that, like notes, say nothing about how a model runs."""
_PACKAGE = re.compile(r"(.*/(\w+)/version\d+) required")
_DECLARATION = re.compile(r"\A\ufeff?(?:<\?xml\s[^>]*>)?")
_ABOUT_NOTES = (range(10401, 10405), range(10801, 10806))
"""libsbml's codes for faults in annotations and notes."""


def load(source: Source) -> tuple[Any, list[str]]:
    """The document, with any submodels merged into its model, and a remark on each part that has no effect."""
    root = source.tree()
    remarks = list(_packages(source, root))
    # libsbml is given UTF-8, whatever the file declares. Its lines stay where they are.
    text = _DECLARATION.sub(
        lambda old: '<?xml version="1.0" encoding="UTF-8"?>' + "\n" * old[0].count("\n"), source.text
    )
    document = libsbml.readSBMLFromString(text)
    remarks += _faults(source, document)
    if document.getModel() is None:
        raise source.error(root.line, "the file has no <model>. Add one.")
    if root.find("model", "listOfSubmodels", "*"):
        _check_external(source, root, (source.path.resolve(),))
        _flatten(source, document)
    return document, remarks


def _packages(source: Source, root: Element) -> Iterator[str]:
    used: dict[str, int] = {}
    stack = [root]
    while stack:
        element = stack.pop()
        for namespace in (element.namespace, *(name.rpartition(" ")[0] for name in element.attributes)):
            if element is not root:
                used.setdefault(namespace, element.line)
        stack += reversed(element.children)
    for attribute, required in root.attributes.items():
        found = _PACKAGE.fullmatch(attribute)
        if not found or found[1] not in used or found[2] in (*_DESCRIPTIVE, "comp"):
            continue
        # distrib changes a model only through its random draws, and those are refused where they stand.
        if required in ("true", "1") and found[2] != "distrib":
            message = f"the model needs the package {found[2]}, which is not supported. Export it as core SBML."
            raise source.error(used[found[1]], message)
        yield f"{source.where(used[found[1]])}: what the package {found[2]} says is not used."


def _faults(source: Source, document: Any) -> Iterator[str]:
    """Raises the first fault that could change a run, and yields the others."""
    for fault in map(document.getError, range(document.getNumErrors())):
        code = fault.getErrorId()
        if fault.getSeverity() < libsbml.LIBSBML_SEV_ERROR or code == libsbml.RequiredPackagePresent:
            continue
        # After the rule and its reference, libsbml says what in this file breaks it.
        rule, *rest = re.split(r"Reference: .*", fault.getMessage())
        detail = " ".join(("".join(rest).strip() or rule).split())
        if fault.getPackage() in _DESCRIPTIVE or any(code in codes for codes in _ABOUT_NOTES):
            yield f"{source.where(fault)}: {fault.getShortMessage()}. That has no effect on runs."
        else:
            raise source.error(fault, f"this is not valid SBML. {fault.getShortMessage()}: {detail:.400}")


def _check_external(source: Source, root: Element, parents: tuple[Path, ...]) -> None:
    """Hold the files of submodels to the same limits, since libsbml opens them itself."""
    for element in root.find("listOfExternalModelDefinitions", "externalModelDefinition"):
        name = next((value for key, value in element.attributes.items() if key.split()[-1] == "source"), "")
        path = (source.path.parent / name.removeprefix("file:")).resolve()
        if not path.is_file():
            raise source.error(element.line, f"the submodel {name!r} is not a file here. Put it beside this one.")
        if path not in parents:
            other = Source.read(path)
            _check_external(other, other.tree(), (*parents, path))


def _flatten(source: Source, document: Any) -> None:
    document.setLocationURI(f"file:{source.path}")
    document.getErrorLog().clearLog()
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        list(_faults(source, document))
        raise source.error(0, "libsbml cannot merge the submodels. Export the model without the package comp.")
