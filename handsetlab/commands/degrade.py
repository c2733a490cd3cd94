"""`degrade` and `chains`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.bundles import bundled
from handsetlab.commands.output import fail_if_any
from handsetlab.runtime.errors import UsageError, refuse_unused

app = typer.Typer()


@app.command()
@bundled
def degrade(
    *,
    source: Annotated[Path, typer.Argument(metavar="IN", help="An audio file, a corpus, or -.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A file, a folder, or -.")],
    chain: o.ChainOption = "ntimit",
    format: Annotated[str | None, o.option("[default: as it came]", "wav|flac|sph")] = None,
    encoding: Annotated[
        str | None, o.option("[default: as it came]", "pcm16|float|ulaw|alaw")
    ] = None,
    raw: Annotated[
        str | None, o.option("The form of audio with no header, as in ulaw:8000.", "ENCODING:RATE")
    ] = None,
    speech_db: o.SpeechDb = None,
    speech_dbov: Annotated[
        float | None,
        o.option("The level of speech that goes from a pipe to a pipe.  [default: -26]", "DB"),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace OUT if it is a single file.")
    ] = False,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """Send a file or a corpus through a chain.

    A corpus keeps its tree, names and label files, and gets a log, degrade.jsonl. Run it again to
    go on after an interruption. With - for IN or OUT, WAV comes from a pipe or goes to one.

    Example: handsetlab degrade TIMIT simulated-ntimit --chain ntimit
    """
    from handsetlab.degrade.chain_file import load_chain

    if str(source) != "-" and not source.exists():
        raise UsageError(f"{source}: no such file or folder.")
    loaded = load_chain(chain, speech_db=speech_db)
    format, encoding = format and format.lower(), encoding and encoding.lower()
    if str(source) == "-" or not source.is_dir():
        from handsetlab.audio.pipes import is_pipe
        from handsetlab.degrade.files.one_file import degrade_file

        refuse_unused(
            "one file is done on this machine", scheduler=not isinstance(jobs, int | None)
        )
        log = degrade_file(
            source,
            out,
            loaded,
            seed=seed,
            format=format,
            encoding=encoding,
            raw=raw,
            speech_dbov=speech_dbov,
            overwrite=overwrite,
            jobs=jobs if isinstance(jobs, int) else None,
            say=partial(typer.echo, err=True),
        )
        clipped = log.get("clipped_samples")
        note = f"{clipped:,} samples saturated." if clipped else ""
        if not is_pipe(out):
            typer.echo(f"Wrote {log['output']} through {loaded.name}. {note}".strip())
        elif note:
            typer.echo(note, err=True)
        return

    if str(out) == "-":
        raise UsageError(f"{source}: a corpus cannot go to a pipe. Name a folder.")
    refuse_unused("each file of a corpus is measured", speech_dbov=speech_dbov is not None)
    from handsetlab.degrade.files.whole_corpus import degrade_corpus

    done = degrade_corpus(
        source,
        out,
        loaded,
        seed=seed,
        format=format,
        encoding=encoding,
        jobs=jobs,
    )
    counts = {
        "already done": done.already_done,
        "with a second copy": done.duplicates,
        "with saturated samples": done.clipped_files,
        "kept from earlier runs, whose inputs are gone": done.leftovers,
    }
    notes = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    typer.echo(f"Utterances through {loaded.name}: {done.made:,} made{notes}. Log: {done.log}")
    fail_if_any(done.failures, "failed")


@app.command()
def chains(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", help="A preset.")] = None,
) -> None:
    """List the presets, or print one as TOML to edit.

    Example: handsetlab chains ntimit > my-line.toml
    """
    from handsetlab.degrade.chain_file import chain_path, preset_descriptions
    from handsetlab.runtime.tables import read_text

    if name is not None:
        typer.echo(read_text(chain_path(name)), nl=False)
        return
    for preset, description in preset_descriptions().items():
        typer.echo(f"{preset:<15}{description}")
