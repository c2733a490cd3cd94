"""The errors that users see. Each message names the file or option, the cause and the way out."""

import importlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType

_LISTED_PROBLEMS = 10


class HandsetlabError(Exception):
    """Work that could not be done. The command line exits with status 1."""


class UsageError(HandsetlabError):
    """A request that is wrong as it stands. The command line exits with status 2."""


class WriteError(HandsetlabError):
    """The output cannot be written, so there is no point in going on to the next file.

    It names that output, and so never gets the name of an input in front of it.
    """


class concerning:
    """Put `subject`, such as a file or a step, in front of any of our errors raised inside.

    As a class, one instance serves a step for every file.
    """

    def __init__(self, subject: object) -> None:
        self.subject = subject

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, HandsetlabError) and not isinstance(error, WriteError):
            raise type(error)(f"{self.subject}: {error}") from None


@contextmanager
def noting(problems: list[str]) -> Iterator[None]:
    """Add a failure of the work inside to `problems`, and go on. Wrong usage still stops it."""
    try:
        yield
    except UsageError:
        raise
    except HandsetlabError as error:
        problems.append(str(error))


def because(message: str, problems: Sequence[str]) -> HandsetlabError:
    """The error for work that too many failures have stopped, with the first few of them."""
    return HandsetlabError("\n  ".join([message, *problems[:_LISTED_PROBLEMS]]))


def counted(count: int, noun: str) -> str:
    """Such as `1 file` or `1,200 files`."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def unknown(what: str, given: object, valid: Iterable[str]) -> UsageError:
    """The error for a mistyped name, with the nearest valid one."""
    import difflib

    names = list(valid)
    nearest = difflib.get_close_matches(str(given).lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return UsageError(f"unknown {what} '{given}'.{hint} Choose from: {', '.join(names)}.")


def refuse_unused(reason: str, **options: object) -> None:
    """Refuse those of `options` that are set, since the work would ignore them for `reason`."""
    if flags := [f"--{name.replace('_', '-')}" for name, value in options.items() if value]:
        raise UsageError(f"{reason}, so {' and '.join(flags)} would do nothing. Leave that out.")


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise HandsetlabError(
            f"{purpose} needs the '{extra}' extra. Install it from handsetlab's source folder "
            f'with: pip install ".[{extra}]"'
        ) from None
