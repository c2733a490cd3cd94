"""Progress on standard error, for work that turns out to be long."""

import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, TypeVar

T = TypeVar("T")
Say = Callable[[str], None]
"""Where long work sends its messages for the user."""

# Work that is over sooner needs no bar, and is spared importing one.
QUIET_S = 1.5
_shown = False


def silently(message: str) -> None:
    """The default `Say`."""


def show_progress(shown: bool = True) -> None:
    """Turn progress on or off. The command line turns it on; the library starts silent."""
    global _shown
    _shown = shown


@cache
def _bar_class() -> Any:
    """A class of our own, so that the caller's bars stay as they are.

    tqdm's monitor thread would outlive the bar and make later forks unsafe, and making its lock
    would settle multiprocessing's start method.
    """
    from tqdm import tqdm

    return type("Bar", (tqdm,), {"monitor_interval": 0, "_lock": threading.RLock()})


def tracked(items: Iterable[T], label: str, total: int) -> Iterator[T]:
    """Yield `items`, with a bar once they have taken long enough to need one."""
    remaining = iter(items)
    started = time.monotonic()
    for done, item in enumerate(remaining, start=1):
        yield item
        if _shown and done < total and time.monotonic() - started > QUIET_S:
            on_terminal = sys.stderr.isatty()
            yield from _bar_class()(
                remaining,
                desc=label,
                total=total,
                initial=done,
                leave=not on_terminal,
                mininterval=0.2 if on_terminal else 5,
            )
