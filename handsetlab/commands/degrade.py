"""`degrade` and `chains`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands.bundles import bundled
from handsetlab.commands.output import fail_if_any
from handsetlab.runtime.errors import UsageError

app = typer.Typer()


@app.command()
@bundled
def degrade(
    *,
    source: Annotated[Path, typer.Argument(metavar="IN", help="An audio file or a corpus.")],
    out: Annotated[Path, typer.Argument(metavar="OUT", help="The file or folder to write.")],
    chain: o.ChainOption = "ntimit",
    format: Annotated[str | None, o.option("[default: as it came]", "wav|flac|sph")] = None,
    encoding: Annotated[
        str | None, o.option("[default: as it came]", "pcm16|float|ulaw|alaw")
    ] = None,
    speech_db: o.SpeechDb = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace OUT if it is a single file.")
    ] = False,
    seed: o.Seed = 0,
    jobs: o.Workers,
) -> None:
    """Send a file or a corpus through a chain.

    A corpus keeps its tree, names and label files, and gets a log, degrade.jsonl. Run it again to
    go on after an interruption.

    Example: handsetlab degrade TIMIT simulated-ntimit --chain ntimit
    """
    from handsetlab.degrade.chain_file import load_chain

    if not source.exists():
        raise UsageError(f"{source}: no such file or folder.")
    loaded = load_chain(chain, speech_db=speech_db)
    format, encoding = format and format.lower(), encoding and encoding.lower()
    if not source.is_dir():
        from handsetlab.degrade.files.one_file import degrade_file

        log = degrade_file(
            source, out, loaded, seed=seed, format=format, encoding=encoding, overwrite=overwrite
        )
        clipped = f" {log['clipped_samples']:,} samples saturated." * bool(log["clipped_samples"])
        typer.echo(f"Wrote {log['output']} through {loaded.name}.{clipped}")
        return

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
