"""How every command with `--out` begins and ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handsetlab.runtime.errors import HandsetlabError

if TYPE_CHECKING:
    from handsetlab.runtime.results import Result

Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace output files that you have changed or added.")
]


@contextmanager
def reporting(
    out: Path, command: str, *inputs: Path | None, overwrite: bool = False
) -> Iterator[None]:
    """Hold `--out` during the work, so that a wrong one is refused first."""
    from handsetlab.runtime.folders import hold
    from handsetlab.runtime.workers import import_meanwhile

    with hold(out, command, filter(None, inputs), overwrite=overwrite) as folder:
        folder.require_replaceable()
        if command.startswith("study"):
            import_meanwhile(
                "matplotlib.figure", "matplotlib.backends.backend_agg", "scipy.special"
            )
        yield


def publish(out: Path, result: "Result", left_out: Sequence[str] = ()) -> None:
    """Write the report and print its summary; then fail if any input had to be left out."""
    from handsetlab.report.folder import write_page
    from handsetlab.report.pages import page_of
    from handsetlab.report.tables import summary

    page = page_of(result)
    path = write_page(result, page, out)
    typer.echo(f"{summary(page)}\n\nReport: {path}")
    if (out / "chain.toml").exists():
        typer.echo(f"Chain: {out / 'chain.toml'}")
    fail_if_any(left_out, "left out")


def fail_if_any(problems: Sequence[str], outcome: str) -> None:
    if problems:
        raise HandsetlabError("\n  ".join([f"{len(problems):,} {outcome}:", *problems]))


def say(message: str) -> None:
    typer.echo(message, err=True)
