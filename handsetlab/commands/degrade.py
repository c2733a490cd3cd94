"""`degrade` and `chains`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, fail_if_any, say
from handsetlab.runtime.errors import UsageError, counted, refuse_unused, unknown

app = typer.Typer()


@app.command()
def degrade(
    *,
    source: Annotated[Path, typer.Argument(metavar="IN", help="A file, corpus, manifest, or -.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="A file, a folder, or -.")],
    chain: o.ChainOption = "ntimit",
    format: Annotated[
        str | None, o.option("The type of file to write.  [default: as it came]", "wav|flac|sph")
    ] = None,
    encoding: Annotated[
        str | None,
        o.option("How samples are stored.  [default: as it came]", "pcm16|pcm24|float|ulaw|alaw"),
    ] = None,
    raw: Annotated[
        str | None, o.option("The form of audio with no header, as in ulaw:8000.", "ENCODING:RATE")
    ] = None,
    speech_db: o.SpeechDb = None,
    speech_dbov: Annotated[
        float | None,
        o.option("The level of speech that goes from a pipe to a pipe.  [default: -26]", "DB"),
    ] = None,
    draw_per: Annotated[
        str,
        o.option("What has draws of its own, where a list names segments.", "segment|recording"),
    ] = "segment",
    overwrite: Overwrite = False,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Send a file or a corpus through a chain.

    A corpus keeps its tree, names and labels, its lists lead to the new audio, and it gets a log,
    degrade.jsonl. Run it again to go on after an interruption. With - for IN or OUT, WAV comes
    from a pipe or goes to one.

    Example: handsetlab degrade TIMIT simulated-ntimit --chain ntimit
    """
    from handsetlab.corpus.list_files import is_manifest
    from handsetlab.degrade.chain_file import load_chain

    if str(source) != "-" and not source.exists():
        raise UsageError(f"{source}: no such file or folder.")
    loaded = load_chain(chain, speech_db=speech_db)
    format, encoding = format and format.lower(), encoding and encoding.lower()
    if (draw_per := draw_per.lower()) not in ("segment", "recording"):
        raise unknown("--draw-per", draw_per, ("segment", "recording"))
    if str(source) == "-" or not (source.is_dir() or is_manifest(source)):
        from handsetlab.audio.pipes import is_pipe
        from handsetlab.degrade.files.flows import saturated_samples
        from handsetlab.degrade.files.one_file import degrade_file

        refuse_unused("one file is done on this machine", scheduler=scheduler)
        refuse_unused("one file has no segments", draw_per=draw_per == "recording")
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
            jobs=jobs,
            say=say,
        )
        clipped = saturated_samples(log)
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
        raw=raw,
        draw_per="recording" if draw_per == "recording" else "segment",
        overwrite=overwrite,
        jobs=o.workers(jobs, scheduler),
    )
    counts = {
        "already done": done.already_done,
        "with a second copy": done.duplicates,
        "with saturated samples": done.clipped_files,
        "kept from earlier runs, whose inputs are gone": done.leftovers,
    }
    notes = "".join(f"; {count:,} {what}" for what, count in counts.items() if count)
    made = counted(done.made, "recording")
    typer.echo(f"Degraded {made} through {loaded.name}{notes}. Log: {done.log}")
    for note in done.notes:
        say(note)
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
