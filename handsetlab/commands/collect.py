"""`collect playback` and `collect live`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from handsetlab.commands import bench_options as b
from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, fail_if_any, say

if TYPE_CHECKING:
    from handsetlab.measure.collect.collection import Collection

app = typer.Typer()

Out = Annotated[Path, typer.Argument(metavar="OUT", help="Gets a folder for each handset.")]
Handset = Annotated[str, o.option("The handset's name, and so its folder's.", "H")]


@app.command()
def playback(
    *,
    corpus: o.CorpusArgument,
    out: Out,
    handset: Handset,
    device: b.Device = None,
    through: b.Through = None,
    input_device: b.InputDevice = None,
    output_device: b.OutputDevice = None,
    input_channel: b.InputChannel = 1,
    output_channel: b.OutputChannel = 1,
    card_rate_hz: b.CardRate = None,
    buffer_ms: b.Buffer = None,
    calibrate: b.Calibrate = False,
    meter_db: b.MeterDb = None,
    speech_db: Annotated[
        float | None, o.option("The speaking level.  [default: the chain's, or 88]", "DB")
    ] = None,
    rate_hz: Annotated[
        int | None, o.option("The rate to save; HTIMIT's is 8000.  [default: as it came]", "HZ")
    ] = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    notes: b.Notes = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Play a corpus through a handset, as for HTIMIT, into OUT/H/<speaker>/.

    Each take is checked, aligned and cut back into sentences with their labels. Run it again to go
    on after an interruption.

    Example: handsetlab collect playback TIMIT handsets --device usb --handset cb1
    """
    from handsetlab.measure.collect.playback import collect_playback

    open_channel = b.channel_opener(
        device=device,
        through=through,
        input_device=input_device,
        output_device=output_device,
        input_channel=input_channel,
        output_channel=output_channel,
        card_rate_hz=card_rate_hz,
        buffer_ms=buffer_ms,
        calibrate=calibrate,
        meter_db=meter_db,
    )
    selection = o.selection(subset, sex, speakers, channel)
    collection = collect_playback(
        corpus,
        out,
        open_channel(seed),
        handset=handset,
        speech_db=speech_db,
        rate_hz=rate_hz,
        selection=selection,
        notes=notes,
        seed=seed,
        jobs=jobs,
        say=say,
        overwrite=overwrite,
    )
    _report(collection, "Simulated sentences" if collection.simulated else "Sentences")


@app.command()
def live(
    out: Out,
    device: Annotated[
        str,
        typer.Option(
            "--device",
            "--input-device",
            metavar="D",
            help="The sound card, by name or number: see `devices`.",
        ),
    ],
    speaker: Annotated[str, o.option("The speaker's name, and so their folder's.", "S")],
    handset: Handset,
    prompts: Annotated[Path | None, o.option("Your own prompts, one a line.", "FILE")] = None,
    input_channel: b.InputChannel = 1,
    rate_hz: Annotated[int, o.option("The rate to save; LLHDB's is 8000.", "HZ")] = 16_000,
    card_rate_hz: b.CardRate = None,
    buffer_ms: b.Buffer = None,
) -> None:
    """Record a person speaking into a handset, as for LLHDB, into OUT/H/S/.

    They read a passage and ten sentences, and describe a picture for 40 s. Run it again to go on
    with the prompts that are left.

    Example: handsetlab collect live handsets --device usb --speaker f01 --handset cb1
    """
    from handsetlab.measure.collect.live import collect_live
    from handsetlab.measure.collect.prompts import PROMPTS, read_prompts

    collection = collect_live(
        out,
        device,
        speaker=speaker,
        handset=handset,
        prompts=read_prompts(prompts) if prompts else PROMPTS,
        input_channel=input_channel,
        rate_hz=rate_hz,
        card_rate_hz=card_rate_hz,
        buffer_ms=buffer_ms,
    )
    _report(collection, "\nPrompts")


def _report(collection: "Collection", what: str) -> None:
    counts = {"already done": collection.already_done, "left": collection.left}
    more = "".join(f"; {count:,} {state}" for state, count in counts.items() if count)
    typer.echo(f"{what} in {collection.folder}: {collection.made:,} recorded{more}.")
    fail_if_any(collection.problems, "failed")
