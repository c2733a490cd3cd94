"""How every command with `--out` ends."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.folders import check_folder

if TYPE_CHECKING:
    from handsetlab.report.page import Page
    from handsetlab.runtime.results import Result
    from handsetlab.study.core.scores import StudyResult


def publish(
    out: Path, result: "Result", page: "Page", extra_files: Mapping[str, bytes] | None = None
) -> None:
    """Write the report, and print its tables and its finding."""
    from handsetlab.report.folder import write_report
    from handsetlab.report.tables import summary

    path = write_report(out, result, page, extra_files)
    typer.echo(f"{summary(page)}\n\nReport: {path}")


def publish_study(
    out: Path, result: "StudyResult", page: "Page", extra_files: Mapping[str, bytes] | None = None
) -> None:
    """Publish with every score, and then fail if any file had to be left out."""
    from handsetlab.report.study import score_files

    publish(out, result, page, {**score_files(result), **(extra_files or {})})
    fail_if_any(result.left_out, "left out")


def fail_if_any(problems: Sequence[str], outcome: str) -> None:
    if problems:
        raise HandsetlabError("\n  ".join([f"{len(problems):,} {outcome}:", *problems]))


def check_out(out: Path, command: str, *inputs: Path | None) -> None:
    """Refuse a wrong `--out` before the work begins, and get ready to draw."""
    from handsetlab.runtime.workers import import_meanwhile

    check_folder(out, command, filter(None, inputs))
    import_meanwhile("jinja2", "matplotlib.figure", "matplotlib.backends.backend_agg")


def say(message: str) -> None:
    typer.echo(message, err=True)
