"""A progress bar for long work. Pipes and `--json` get none."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from casework.cli.output import Output


@contextmanager
def progress_bar(out: Output, unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yields a function that takes how much is done, and of how much."""
    if not (out.for_people and sys.stderr.isatty()):
        yield lambda done, total: None
        return
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.MofNCompleteColumn(), unit
    with progress.Progress(
        *columns, progress.TimeRemainingColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
