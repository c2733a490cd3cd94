"""The command line, and the one place where errors become messages."""

import gc
import importlib
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.memory import keep_freed_memory
from handsetlab.runtime.progress import show_progress
from handsetlab.runtime.version import __version__

# Each top-level word, and the modules in `commands` that hold it. Building a command takes typer a
# few milliseconds, so a run loads only the modules of its own word.
COMMANDS = {
    "demo": "demo",
    "voices": "voices",
    **dict.fromkeys(("degrade", "chains"), "degrade"),
    "preview": "preview",
    "inspect": "inspect",
    "live": "live",
    **dict.fromkeys(("signals", "devices", "measure", "analyse", "compare"), "measure"),
    **dict.fromkeys(("enrol", "identify", "verify"), "recognize"),
}
GROUPS = {
    "fit": (
        "Fit a model of a channel, and save it as a chain.",
        ("fit_calls", "fit_filter", "fit_twin"),
    ),
    "collect": ("Record a corpus through a handset.", ("collect",)),
    "detector": ("Tell carbon-button handsets from electret ones.", ("detector",)),
    "study": (
        "Measure what a channel costs a recogniser.",
        ("study_chain", "study_gap", "study_handsets"),
    ),
}


def build_app(word: str | None = None) -> typer.Typer:
    """The whole app, or just enough of it for a command line that starts with `word`."""
    app = typer.Typer(
        callback=_handsetlab,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    words = [word] if word in COMMANDS or word in GROUPS else [*COMMANDS, *GROUPS]
    for module in dict.fromkeys(COMMANDS[name] for name in words if name in COMMANDS):
        app.add_typer(_commands_in(module))
    for name, (about, modules) in GROUPS.items():
        if name in words:
            group = typer.Typer(no_args_is_help=True, help=about)
            for module in modules:
                group.add_typer(_commands_in(module))
            app.add_typer(group, name=name)
    return app


def _commands_in(module: str) -> typer.Typer:
    app = importlib.import_module(f"handsetlab.commands.{module}").app
    for command in app.registered_commands:
        command.cls = _Command
    return app


class _Command(TyperCommand):
    """Refuses an option that is given twice, of which the parser would keep only the last."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        *_, typed = self.make_parser(ctx).parse_args(args=list(args))
        for option in typed:
            if typed.count(option) > 1 and not option.multiple:
                raise UsageError(
                    f"{option.opts[0]} is given {typed.count(option)} times, and only one can be "
                    "used. Give it once."
                )
        return super().parse_args(ctx, args)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"handsetlab {__version__}")
        raise typer.Exit


def _handsetlab(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    """A telephone-degradation simulator and measurement lab.

    Example: handsetlab demo
    """


def main() -> None:
    # This process is ours, so it is tuned as a caller's never is. `python -m benchmarks tricks`
    # shows what each line buys.
    # Starting BLAS threads that would go unused costs over a quarter of a one-file command.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    keep_freed_memory()
    show_progress()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app(next(iter(sys.argv[1:]), None))(prog_name="handsetlab")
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
    finally:
        # Spares Python a last sweep of every imported object: a tenth of a one-file command.
        gc.freeze()


def _fail(message: str, status: int) -> None:
    typer.echo(f"handsetlab: {message}", err=True)
    sys.exit(status)
