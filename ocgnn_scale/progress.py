"""Progress on stderr. The library is silent until the command, or a caller, turns it on with `show()`."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_LOG_EVERY = 10.0  # seconds between lines where stderr is a log and not a terminal
_shown = False


def show(shown: bool = True) -> None:
    """Turn progress bars and notes on or off for this process."""
    global _shown
    _shown = shown


@contextmanager
def hidden() -> Iterator[None]:
    """Silence the steps of a job that has a bar of its own."""
    was_shown = _shown
    show(False)
    try:
        yield
    finally:
        show(was_shown)


def say(message: str) -> None:
    """Tell the user about a choice that was made for them."""
    if _shown:
        print(message, file=sys.stderr, flush=True)


@contextmanager
def bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a progress bar by so many units. Bars may nest."""
    if _shown and sys.stderr.isatty():
        display = _display()
        task = display.add_task(description, total=total)
        display.start()
        try:
            yield lambda units: display.advance(task, units)
        finally:
            display.remove_task(task)
            if not display.tasks:
                display.stop()
        return

    done, last = 0, time.monotonic()

    def log(units: int) -> None:
        nonlocal done, last
        done += units
        if time.monotonic() - last > _LOG_EVERY:
            last = time.monotonic()
            say(f"{description}: {done / total:.0%}" if total else f"{description}: {done:,}")

    yield log


@cache
def _display() -> "Progress":
    from rich import progress
    from rich.console import Console

    title = progress.TextColumn("{task.description}", markup=False)
    columns = title, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    return progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
