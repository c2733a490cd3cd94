"""`detector train` and `detector label`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.output import fail_if_any

app = typer.Typer()


@app.command()
def train(
    *,
    out: Annotated[Path, o.option("The file to write.", "FILE")],
    corpus: Annotated[
        Path | None,
        typer.Argument(
            metavar="[CORPUS]", help="<handset>/<speaker>/<file>, or clean speech to simulate."
        ),
    ] = None,
    carbon: Annotated[
        list[str] | None, o.option("The carbon-button handsets.  [default: cb*, carbon*]", "LIST")
    ] = None,
    electret: Annotated[
        list[str] | None, o.option("The electret handsets.  [default: el*, electret*]", "LIST")
    ] = None,
    simulate: Annotated[
        bool, typer.Option("--simulate", help="The handsets are chains, by default the stand-ins.")
    ] = False,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: Annotated[
        int, o.option("Gaussians for each type; the paper has 1024.", "N", min=1)
    ] = 256,
    separate: Annotated[
        bool,
        typer.Option("--separate", help="Train each type's mixture alone, as the 1997 paper does."),
    ] = False,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
) -> None:
    """Train on the same speakers through carbon-button and electret handsets.

    With no CORPUS, --carbon and --electret each name a corpus of their own.

    Example: handsetlab detector train HTIMIT --carbon cb3,cb4 --electret el1,el2 --out detector
    """
    from handsetlab.recognize.detector.model import Detector
    from handsetlab.study.detector.training import train_detector

    carbons, electrets = o.names(carbon), o.names(electret)
    with Detector.holding(out, *([corpus] if corpus else carbons + electrets)) as file:
        done = train_detector(
            corpus,
            carbon=carbons,
            electret=electrets,
            simulate=simulate,
            front_end=front_end,
            band=band,
            components=components,
            separate=separate,
            selection=o.selection(subset, sex, speakers, channel),
            seed=seed,
            jobs=jobs,
        )
        detector = done.detector
        detector.save(file)
    through = "through simulated" if detector.simulated else "through"
    typer.echo(
        f"Trained {len(detector.carbon.weights)} Gaussians a type on {detector.speakers} speakers "
        f"{through} carbon ({', '.join(done.carbon)}) and "
        f"electret ({', '.join(done.electret)}).\nRight for {detector.held_out_pct:.1f}% of "
        f"utterances by speakers who were left out, on those handsets. Detector: {file}"
    )
    if len(detector.carbon.weights) < components:
        typer.echo(
            f"That is fewer than {components} Gaussians, because each needs a second of speech to "
            "learn from. Give more speech to get more."
        )
    fail_if_any(done.left_out, "left out")


@app.command()
def label(
    detector: Annotated[Path, typer.Argument(metavar="DETECTOR", help="What `train` wrote.")],
    files: o.Files,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
) -> None:
    """Say which type of handset each file came through.

    Each line has the file, carbon or electret, and the posterior of that label, between tabs.

    Example: handsetlab detector label detector call.wav
    """
    from handsetlab.recognize.detector.labelling import label_handsets

    result = label_handsets(detector, files, channel=channel, jobs=jobs)
    if result.simulated:
        typer.echo("This detector was trained on simulated handsets.", err=True)
    for found in result.labels:
        typer.echo(f"{found.file}\t{found.handset}\t{found.posterior:.3f}")
    fail_if_any(result.problems, "failed")
