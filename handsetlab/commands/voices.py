"""`voices`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite

app = typer.Typer()


@app.command()
def voices(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")],
    speakers: Annotated[int, o.option("How many speakers to make.", "N", min=1)] = 12,
    sentences: Annotated[int, o.option("How many sentences each one says.", "N", min=1)] = 6,
    seconds: Annotated[float, o.option("About how long a sentence lasts.", "S")] = 2.0,
    timit: Annotated[
        bool, typer.Option("--timit", help="Lay the corpus out as TIMIT is, with phone labels.")
    ] = False,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Make a corpus of synthetic voices, for trying the other commands with no data.

    The voices babble syllables, and say no words. Another --seed gives other speakers.

    Example: handsetlab voices speech --speakers 20
    """
    from handsetlab.corpus.voices import write_voices

    write_voices(
        folder,
        speakers=speakers,
        sentences=sentences,
        sentence_s=seconds,
        layout="timit" if timit else "folders",
        seed=seed,
        jobs=jobs,
        overwrite=overwrite,
    )
    typer.echo(f"Wrote {speakers * sentences:,} sentences of synthetic speech to {folder}.")
