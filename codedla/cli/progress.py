"""Progress on standard error: a bar on a terminal, and occasional plain lines in a log."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

BAR_AFTER_SECONDS = 0.5
LINE_SECONDS = 10.0


@contextlib.contextmanager
def progress(label: str, quiet: bool) -> Iterator[Callable[[float | str], object]]:
    """Yield a function that takes the fraction done, or words. Short work shows nothing."""
    if quiet or not sys.stderr.isatty():
        start = last = time.monotonic()

        def line(done: float | str) -> None:
            nonlocal last
            if not quiet and time.monotonic() - last >= LINE_SECONDS:
                last = time.monotonic()
                text = done if isinstance(done, str) else f"{done:.0%}"
                click.echo(f"{label}: {text} after {last - start:.0f} s", err=True)

        yield line
        return
    from tqdm import tqdm

    form = "{l_bar}{bar}| {elapsed}<{remaining}"
    with tqdm(
        desc=label, total=1000, delay=BAR_AFTER_SECONDS, bar_format=form, leave=False, miniters=0
    ) as bar:

        def show(done: float | str) -> None:
            if isinstance(done, str):
                bar.bar_format = "{desc} [{elapsed}]"
                bar.set_description_str(f"{label}: {done}", refresh=False)
            bar.update(0 if isinstance(done, str) else round(1000 * done) - bar.n)

        yield show
