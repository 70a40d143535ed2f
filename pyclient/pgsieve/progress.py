"""Progress and remarks. They go to standard error, which leaves standard output to results."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def new_bar() -> Progress:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    return Progress(*columns, console=console, transient=True, redirect_stdout=False)


@contextmanager
def step(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a bar on a terminal and one line elsewhere. Yields a function that advances the bar."""
    if not console.is_terminal:
        console.print(f"{description} ...")
        yield lambda amount: None
        return
    with new_bar() as progress:
        task = progress.add_task(description, total=total)
        yield lambda amount: progress.advance(task, amount)
