"""`signals`, `devices`, `measure`, `analyse` and `compare`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import bench_options as b
from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting, say

app = typer.Typer()

Name = Annotated[str | None, o.option("What to call the device in the report.", "TEXT")]


@app.command()
def signals(
    *,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write.")],
    frequencies: b.Frequencies = b.FREQUENCIES,
    levels: b.Levels = b.LEVELS,
    only: b.Only = None,
    overwrite: Overwrite = False,
) -> None:
    """Write the calibration signals as WAV files.

    Example: handsetlab signals my-signals --levels 78,88,98
    """
    from handsetlab.measure.signals import write_signals

    chosen = b.chosen_signals(frequencies, levels, only)
    paths = write_signals(folder, chosen, overwrite=overwrite)
    typer.echo(f"Wrote {len(paths)} signals to {folder}. Give their recordings the same names.")


@app.command()
def devices() -> None:
    """List the sound cards.

    Example: handsetlab devices
    """
    from handsetlab.measure.card.portaudio import list_devices
    from handsetlab.report.page import Cell, Table
    from handsetlab.report.tables import to_text

    rows: list[list[Cell]] = [
        [card.index, card.name, card.host, card.inputs, card.outputs, card.rate_hz]
        for card in list_devices()
    ]
    typer.echo(to_text(Table("devices", ["Number", "Name", "Host", "In", "Out", "Hz"], rows)))


@app.command()
def measure(
    *,
    out: o.Out,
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
    frequencies: b.Frequencies = b.FREQUENCIES,
    levels: b.Levels = b.LEVELS,
    only: b.Only = None,
    repeats: Annotated[int, o.option("Takes of each tone and sweep.", "N")] = 1,
    rig: b.Rig = None,
    name: Name = None,
    notes: b.Notes = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Play tones and sweeps through a device, and report how linear it is.

    It plays from quiet to loud, by default up to 108 dB SPL, for about two minutes. Each take is
    saved as it is made; run it again to go on after an interruption.

    Example: handsetlab measure --through carb --out carb-report
    """
    from handsetlab.measure.session import measure_channel

    chosen = b.chosen_signals(frequencies, levels, only)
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
    with reporting(out, "measure", rig, overwrite=overwrite):
        measured = measure_channel(
            open_channel(seed),
            out,
            signals=chosen,
            repeats=repeats,
            rig=rig,
            name=name,
            notes=notes,
            seed=seed,
            jobs=jobs,
            say=say,
        )
        publish(out, measured, measured.problems)


@app.command()
def analyse(
    recordings: Annotated[
        Path, typer.Argument(metavar="RECORDINGS", help="A folder with the signals' names.")
    ],
    out: o.Out,
    rig: b.Rig = None,
    channel: o.Side = None,
    calibrated: Annotated[
        bool, typer.Option("--calibrated", help="The level was set against a sound level meter.")
    ] = False,
    name: Name = None,
    notes: b.Notes = None,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Analyse recordings of the calibration signals that were made elsewhere.

    They may have any rate, delay, polarity and clock drift, and some may be missing.

    Example: handsetlab analyse my-recordings --out my-report
    """
    from handsetlab.measure.analysis import analyse

    with reporting(out, "analyse", recordings, rig, overwrite=overwrite):
        measured = analyse(
            recordings,
            rig=rig,
            channel=channel,
            name=name,
            notes=notes,
            calibrated=calibrated,
            jobs=jobs,
        )
        publish(out, measured, measured.problems)


@app.command()
def compare(
    first: Annotated[Path, typer.Argument(metavar="FIRST", help="A measurement's folder.")],
    second: Annotated[Path, typer.Argument(metavar="SECOND", help="Another, drawn dashed.")],
    out: o.Out,
    overwrite: Overwrite = False,
) -> None:
    """Lay two measurements over each other.

    Example: handsetlab compare carb-report nohs-report --out both
    """
    from handsetlab.measure.comparison import compare

    with reporting(out, "compare", first, second, overwrite=overwrite):
        publish(out, compare(first, second))
