"""The options that choose recognisers."""

from pathlib import Path
from typing import Annotated, Any

import typer

from handsetlab.commands.options import option
from handsetlab.runtime.errors import UsageError

CACHE_FOLDER = ".handsetlab-cache"

FrontEnd = Annotated[
    str | None,
    option(
        "plain, 1995, 1995-timit, 1995-ntimit, 1996, 1997, or parts such as "
        "cep+dcep-bl-cms+rasta. The part mel24 gives the 1995 paper's 24 filters.",
        "NAME",
    ),
]
Band = Annotated[str | None, option("The band to analyse, such as 300-3400, or full.", "LOW-HIGH")]
Components = Annotated[
    int | None, option("Gaussians in each model.  [default: 32, or 256 for ubm]", "N", min=1)
]
Recognizers = Annotated[
    list[str] | None,
    typer.Option(
        "--recognizer",
        "--recogniser",
        metavar="NAME",
        help="gmm, ubm, robust, hf:MODEL, stoi, si-sdr, pesq, or your own as module:name. Give it "
        "again to compare several on the same audio.  [default: gmm]",
    ),
]
Enrol = Annotated[
    str, option("Enrol speakers on each condition's speech, or on clean speech.", "matched|clean")
]
Cache = Annotated[
    Path | None,
    option("Keep slow recognisers' work here, for reruns.  [default: inside --out]", "DIR"),
]


def recognizers(
    front_end: str | None, band: str | None, components: int | None, names: list[str] | None
) -> list[Any]:
    """What --recognizer names, with the user's choices for `gmm` and `ubm`."""
    from dataclasses import replace

    from handsetlab.recognize.catalogue import mixture_options

    found = [(name, mixture_options(name)) for name in names or ["gmm"]]
    if (front_end or band or components) and not any(options for _, options in found):
        raise UsageError(
            "--front-end, --band and --components set the built-in recognisers gmm and ubm. Leave "
            "them out with any other --recognizer."
        )
    return [
        replace(options, front_end=front_end, band=band, components=components) if options else name
        for name, options in found
    ]


def cache(given: Path | None, out: Path) -> Path:
    return given or out / CACHE_FOLDER
