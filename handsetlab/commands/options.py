"""The options that commands share, and their meaning in the library's terms."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from handsetlab.runtime.errors import UsageError, refuse_unused

if TYPE_CHECKING:
    from handsetlab.corpus.selection import Selection
    from handsetlab.runtime.workers import Jobs


def option(about: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(help=about, metavar=metavar, **more)


CorpusArgument = Annotated[
    Path,
    typer.Argument(metavar="CORPUS", help="A folder of speech, or a manifest."),
]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Audio, or folders of it.")]
Out = Annotated[Path, option("A new or empty folder, or this command's earlier one.", "DIR")]
ChainOption = Annotated[str, option("A preset's name or a chain file.", "C")]
SpeechDb = Annotated[
    float | None, option("The speaking level in dB SPL, in place of the chain's own.", "DB")
]
Seed = Annotated[int, option("Seeds all that is random.", "N")]
JobsOption = Annotated[int | None, option("Worker processes.  [default: every core]", "N", min=1)]
Scheduler = Annotated[str | None, option("Run on the Dask scheduler at this address.", "ADDRESS")]

Subset = Annotated[str | None, option("Use only this part of the corpus, such as test.", "NAME")]
Sex = Annotated[str | None, option("Use only these speakers.", "f|m")]
Speakers = Annotated[str | None, option("How many speakers, or a file that lists them.", "N|FILE")]
Side = Annotated[int | None, option("The side of two-channel files to use, from 1.", "N", min=1)]
Real = Annotated[Path | None, option("The same speech through a real channel.", "CORPUS")]
Rotate = Annotated[bool, typer.Option("--rotate", help="Test every file in turn.")]


def comma_separated(text: str) -> list[str]:
    """The items of a list with commas or semicolons."""
    return [item.strip() for item in re.split("[,;]", text) if item.strip()]


def words(text: str) -> list[str]:
    """The items, in lower case, of a list where spaces may separate them too."""
    return " ".join(comma_separated(text.lower())).split()


def numbers(name: str, text: str) -> list[float]:
    try:
        return [float(word) for word in words(re.sub("(?i)hz|db", "", text))]
    except ValueError:
        raise UsageError(f"{name} {text}: give numbers with commas between them.") from None


def names(given: list[str] | None) -> list[str]:
    """The names in an option that may be repeated or hold a list. A path stays whole."""
    lists = ([text] if os.access(text, os.F_OK) else comma_separated(text) for text in given or ())
    return [name for found in lists for name in found]


def workers(jobs: int | None, scheduler: str | None) -> "Jobs":
    """What --jobs and --scheduler mean."""
    from handsetlab.runtime.cluster import Cluster

    if scheduler:
        refuse_unused("the cluster has its own workers", jobs=jobs)
        return Cluster(scheduler)
    return jobs


def selection(
    subset: str | None, sex: str | None, speakers: str | None, channel: int | None
) -> "Selection":
    """What --subset, --sex, --speakers and --channel mean."""
    from handsetlab.corpus.selection import Selection

    chosen = None if speakers is None else int(speakers) if speakers.isdecimal() else Path(speakers)
    return Selection(subset=subset, sex=sex, speakers=chosen, channel=channel)
