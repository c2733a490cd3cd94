"""The command line, and the one place where errors become messages."""

import os
import sys
from typing import Annotated

import typer

from handsetlab.commands import (
    collect,
    degrade,
    demo,
    fit_filter,
    fit_twin,
    measure,
    recognize,
    study_blame,
    study_gap,
    study_handsets,
    study_steps,
)
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.progress import show_progress
from handsetlab.runtime.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)


def _group(name: str, about: str, *members: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help=about)
    for member in members:
        group.add_typer(member)
    app.add_typer(group, name=name)


for module in (demo, degrade, measure, recognize):
    app.add_typer(module.app)
_group("fit", "Fit a model of a channel, and save it as a chain.", fit_filter.app, fit_twin.app)
_group("collect", "Record a corpus through a handset.", collect.app)
_group("detector", "Tell carbon-button handsets from electret ones.", recognize.detector_app)
_group(
    "study",
    "Measure what a channel costs a recogniser.",
    *(module.app for module in (study_steps, study_blame, study_gap, study_handsets)),
)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"handsetlab {__version__}")
        raise typer.Exit


@app.callback()
def handsetlab(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """A telephone-degradation simulator and measurement lab.

    Example: handsetlab demo
    """


def main() -> None:
    # Work is spread over processes, so a pool of BLAS threads would only slow each start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    show_progress()
    try:
        app(prog_name="handsetlab")
    except HandsetlabError as error:
        _fail(str(error), 2 if isinstance(error, UsageError) else 1)
    except MemoryError:
        _fail("out of memory. Try fewer --jobs or shorter files.", 1)
    except OSError as error:
        _fail(f"{error.filename or 'the system'}: {error.strerror or error}.", 1)
    except SystemExit as leaving:
        if leaving.code == 130:
            _fail("interrupted. What was finished is intact; run again to go on.", 130)
        raise


def _fail(message: str, status: int) -> None:
    typer.echo(f"handsetlab: {message}", err=True)
    sys.exit(status)
