"""A progress bar that appears only when work turns out to be long."""

from __future__ import annotations

import time
from collections.abc import Collection, Iterator
from typing import TypeVar

Item = TypeVar("Item")
PATIENCE = 1.5
"""Seconds of work before a bar is shown."""


def progress(items: Collection[Item], description: str) -> Iterator[Item]:
    """Iterate over the items, with a bar on standard error for those that remain after a while."""
    remaining, deadline = iter(items), time.monotonic() + PATIENCE
    for done, item in enumerate(remaining, 1):
        yield item
        if time.monotonic() > deadline and done < len(items):
            from rich.console import Console
            from rich.progress import track

            console = Console(stderr=True)
            yield from track(remaining, description, len(items), completed=done, console=console, transient=True)
