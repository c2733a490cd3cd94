"""`preview`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting
from handsetlab.runtime.errors import UsageError

app = typer.Typer()


@app.command()
def preview(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An audio file.")],
    out: o.Out,
    chain: o.ChainOption = "ntimit",
    start: Annotated[float, o.option("Where in the file to begin.", "SECONDS", min=0)] = 0,
    seconds: Annotated[float, o.option("How much of it to hear, up to 120.", "SECONDS")] = 20,
    channel: Annotated[int, o.option("The side of a two-channel file.", "N", min=1)] = 1,
    raw: Annotated[
        str | None, o.option("The form of audio with no header, as in ulaw:8000.", "ENCODING:RATE")
    ] = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Hear and see one file after each impairment of a chain, with the values drawn.

    Edit the chain, run this again into the same folder, and reload the page.

    Example: handsetlab preview speech.wav --chain volte --out preview
    """
    from handsetlab.degrade.chain_file import load_chain
    from handsetlab.degrade.preview import preview

    if not file.is_file():
        cause = "this is a folder. Name one file in it" if file.is_dir() else "no such file"
        raise UsageError(f"{file}: {cause}.")
    loaded = load_chain(chain, speech_db=speech_db)
    with reporting(out, "preview", file, *loaded.files(), overwrite=overwrite):
        shown = preview(
            file, loaded, seed=seed, start_s=start, duration_s=seconds, channel=channel, raw=raw
        )
        publish(out, shown)
