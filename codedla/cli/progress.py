"""Progress on standard error: a bar on a terminal, and occasional plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

BAR_AFTER_SECONDS = 0.5
LINE_SECONDS = 10.0


@contextlib.contextmanager
def progress(label: str, quiet: bool) -> Iterator[Callable[[float], object]]:
    """Yield a function that takes the fraction done. Short work shows nothing."""
    if quiet or not sys.stderr.isatty():
        start = last = time.monotonic()

        def line(done: float) -> None:
            nonlocal last
            if not quiet and time.monotonic() - last >= LINE_SECONDS:
                last = time.monotonic()
                click.echo(f"{label}: {done:.0%} after {last - start:.0f} s", err=True)

        yield line
        return
    from tqdm import tqdm

    form = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(desc=label, total=1000, delay=BAR_AFTER_SECONDS, bar_format=form, leave=False) as bar:
        yield lambda done: bar.update(round(1000 * done) - bar.n)
