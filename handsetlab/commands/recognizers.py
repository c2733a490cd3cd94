"""The options that choose a recogniser."""

from typing import Annotated, Any

import typer

from handsetlab.commands.options import option
from handsetlab.runtime.errors import UsageError

FrontEnd = Annotated[
    str | None,
    option("1995, 1995-ntimit, 1996, 1997, plain, or parts such as cep+dcep-bl-cms+rasta.", "NAME"),
]
Band = Annotated[str | None, option("The band to analyse, such as 300-3400, or full.", "LOW-HIGH")]
Components = Annotated[int | None, option("Gaussians in each model.  [default: 32]", "N", min=1)]
PlugIn = Annotated[
    str | None,
    typer.Option(
        "--recognizer",
        metavar="MODULE:NAME",
        help="Your own recogniser: an embedding, text or enrol-and-score.",
    ),
]


def recognizer(
    front_end: str | None, band: str | None, components: int | None, plug_in: str | None
) -> Any:
    """The user's plug-in, or their choices for the built-in recogniser."""
    from handsetlab.recognize.recognizer import GmmOptions

    options = GmmOptions(front_end, band, components)
    if plug_in is None:
        return options
    if options != GmmOptions():
        raise UsageError(
            "--front-end, --band and --components set the built-in recogniser. Leave them out "
            "with --recognizer."
        )
    return plug_in
