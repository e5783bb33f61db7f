"""A progress bar that appears only when work turns out to be long."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager

PATIENCE = 1.5
"""Seconds of work before a bar is shown."""


def progress[Item](items: Collection[Item], description: str) -> Iterator[Item]:
    """Iterate over the items, with a bar on standard error for those that remain after a while."""
    with meter(len(items), description) as advance:
        for item in items:
            yield item
            advance(1)


@contextmanager
def meter(total: int, description: str, done: int = 0) -> Iterator[Callable[[int], None]]:
    """The same bar for work that ends in no order. Call the result with each amount that is done, which may be 0."""
    deadline, bar = time.monotonic() + PATIENCE, None

    def advance(amount: int) -> None:
        nonlocal done, bar
        done += amount
        if bar is not None:
            bar.update(bar.task_ids[0], completed=done)
        elif done < total and time.monotonic() > deadline:
            from rich.console import Console
            from rich.markup import escape
            from rich.progress import Progress

            console = Console(stderr=True)
            bar = Progress(console=console, transient=True, redirect_stdout=console.is_terminal and sys.stdout.isatty())
            bar.add_task(escape(description), total=total, completed=done)
            if console.is_terminal or console.is_jupyter:
                stack.enter_context(bar)

    with ExitStack() as stack:
        yield advance
