"""The ``metamodel`` command."""

from metamodel.cli.commands import main

__all__ = ["main"]
