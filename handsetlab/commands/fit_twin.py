"""`fit twin`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import bench_options as b
from handsetlab.commands import options as o
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()

Minutes = Annotated[float, o.option("How much of the pairs to fit the handset to.", "N")]
PlayedDb = Annotated[
    float | None, o.option("The level in dB SPL at which each sentence was played.", "DB")
]


@app.command()
def twin(
    *,
    out: o.Out,
    clean: Annotated[Path | None, o.option("Speech before the channel.", "CORPUS")] = None,
    real: o.Real = None,
    recordings: Annotated[
        Path | None, o.option("Recordings of the calibration signals, in place of pairs.", "DIR")
    ] = None,
    model: Annotated[str, o.option("linear is a filter and noise only.", "twin|linear")] = "twin",
    rig: b.Rig = None,
    minutes: Minutes = 5.0,
    speech_db: PlayedDb = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    overwrite: Overwrite = False,
) -> None:
    """Fit a model of a real channel, and save it as DIR/chain.toml.

    Give the same speech before and after the channel, or bench recordings of it.

    Example: handsetlab fit twin --clean TIMIT --real NTIMIT --subset train --out twin
    """
    from handsetlab.fit.twin.fit import fit_twin

    with reporting(out, "fit twin", clean, real, recordings, rig, overwrite=overwrite):
        fit = fit_twin(
            clean,
            real,
            recordings=recordings,
            model=model,
            rig=rig,
            selection=o.selection(subset, sex, speakers, channel),
            minutes=minutes,
            speech_db=speech_db,
            seed=seed,
            jobs=jobs,
        )
        publish(out, fit, fit.unreadable)
