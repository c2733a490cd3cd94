"""Progress on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
Say = Callable[[str], None]
"""Where long work sends its messages for the user."""

QUIET_S = 1.5
_shown = False


def silently(message: str) -> None:
    """The default `Say`."""


def show_progress(shown: bool = True) -> None:
    """Turn progress on or off. The command line turns it on; the library starts silent."""
    global _shown
    _shown = shown


def tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, with a bar once they have taken long enough to need one."""
    remaining = iter(items)
    started = time.monotonic()
    for done, item in enumerate(remaining, start=1):
        yield item
        if _shown and done < total and time.monotonic() - started > QUIET_S:
            from tqdm import tqdm

            # Its monitor thread would outlive the bar and make later forks unsafe.
            tqdm.monitor_interval = 0
            on_terminal = sys.stderr.isatty()
            yield from tqdm(
                remaining,
                desc=label,
                total=total,
                initial=done,
                leave=not on_terminal,
                mininterval=0.2 if on_terminal else 5,
            )
