"""A progress bar on stderr, for whatever can take long."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn


@contextmanager
def progress_bar(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that takes how much is done. It shows only in a terminal or notebook."""
    console = Console(stderr=True)
    # Even a disabled bar prints a line end in some versions of rich.
    if not (console.is_terminal or console.is_jupyter):
        yield lambda done: None
        return
    columns = (label, BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(label, total=total)
        yield lambda done: bar.update(task, completed=done)
