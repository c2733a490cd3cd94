"""`enrol`, `identify`, `verify`, `detector train` and `detector label`."""

import os
from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.output import fail_if_any

app = typer.Typer()
detector_app = typer.Typer()

Models = Annotated[Path, typer.Argument(metavar="MODELS", help="What `enrol` wrote.")]
Files = Annotated[list[Path], typer.Argument(metavar="FILE...", help="Audio, or folders of it.")]


def names(given: list[str] | None) -> list[str]:
    """The names in an option that may be repeated or hold commas. A path stays whole."""
    lists = ([each] if os.access(each, os.F_OK) else each.split(",") for each in given or ())
    return [name.strip() for listed in lists for name in listed if name.strip()]


@app.command()
def enrol(
    corpus: o.CorpusArgument,
    out: Annotated[Path, o.option("The file to write.", "MODELS")],
    background: Annotated[
        list[Path] | None,
        o.option("Other people's speech, for `verify`.  [default: the other speakers]", "CORPUS"),
    ] = None,
    detector: Annotated[Path | None, o.option("Labels handsets for H-norm.", "FILE")] = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    background_components: Annotated[
        int, o.option("Gaussians in the universal background model.", "N", min=1)
    ] = 256,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
) -> None:
    """Train a model for each speaker, on all of their files.

    The default front end is best when tests come through the same microphone as the training
    speech. For telephone speech or a change of microphone, add --front-end 1997.

    Example: handsetlab enrol speech --out speakers.models
    """
    from handsetlab.recognize import enrolment
    from handsetlab.recognize.front_end import parse_front_end
    from handsetlab.recognize.recognizer import COMPONENTS

    file = enrolment.MODELS_FILE.check_out(out, corpus, *(background or ()))
    models = enrolment.enrol(
        corpus,
        front_end=parse_front_end(front_end or enrolment.DEFAULT_FRONT_END, band),
        components=components or COMPONENTS,
        background=background or (),
        background_components=background_components,
        detector=detector,
        selection=o.selection(subset, sex, speakers, channel),
        seed=seed,
        jobs=jobs,
    )
    enrolment.MODELS_FILE.save(file, models)
    typer.echo(
        f"Speakers enrolled: {len(models.voices)}, by {models.front_end.name}. Models: {file}"
    )
    fail_if_any(models.left_out, "left out")


@app.command()
def identify(
    models: Models,
    files: Files,
    top: Annotated[int, o.option("How many speakers to list for each file.", "N", min=1)] = 1,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
) -> None:
    """Say which of the enrolled speakers is in each file.

    Each line has the file, the speaker and the mean log-likelihood a frame, between tabs.

    Example: handsetlab identify speakers.models call.wav
    """
    from handsetlab.recognize import identification

    result = identification.identify(models, files, top=top, channel=channel, jobs=jobs)
    for match in result.matches:
        ranked = zip(match.speakers, match.scores, strict=True)
        typer.echo(match.file + "".join(f"\t{name}\t{score:.3f}" for name, score in ranked))
    fail_if_any(result.problems, "failed")


@app.command()
def verify(
    models: Models,
    speaker: Annotated[str, typer.Argument(metavar="SPEAKER", help="Who is claimed to speak.")],
    files: Files,
    against: Annotated[
        str,
        o.option(
            "All other speakers, the claimant's own background set, or the universal model.",
            "others|bkg|ubm",
        ),
    ] = "others",
    norm: Annotated[str | None, o.option("Normalise the score.", "znorm|tnorm|hnorm")] = None,
    threshold: Annotated[
        float | None,
        o.option("The least score to accept.  [default: 3% of the background passes]", "SCORE"),
    ] = None,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
) -> None:
    """Accept or reject each file as the speech of SPEAKER.

    Each line has the file, accept or reject, and the score, between tabs.

    Example: handsetlab verify speakers.models alice call.wav --against ubm --norm tnorm
    """
    from handsetlab.recognize import claims

    result = claims.verify(
        models,
        speaker,
        files,
        against=against,
        norm=norm,
        threshold=threshold,
        channel=channel,
        jobs=jobs,
    )
    typer.echo(f"Threshold for {result.speaker}: {result.threshold:.3f}", err=True)
    for each in result.decisions:
        typer.echo(f"{each.file}\t{'accept' if each.accepted else 'reject'}\t{each.score:.3f}")
    fail_if_any(result.problems, "failed")


@detector_app.command()
def train(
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
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
) -> None:
    """Train on the same speakers through carbon-button and electret handsets.

    With no CORPUS, --carbon and --electret each name a corpus of their own.

    Example: handsetlab detector train HTIMIT --carbon cb3,cb4 --electret el1,el2 --out detector
    """
    from handsetlab.recognize.detector import DETECTOR_FILE
    from handsetlab.study.detection import train_detector

    file = DETECTOR_FILE.check_out(out, *([corpus] if corpus else names(carbon) + names(electret)))
    done = train_detector(
        corpus,
        carbon=names(carbon),
        electret=names(electret),
        simulate=simulate,
        front_end=front_end,
        band=band,
        components=components,
        selection=o.selection(subset, sex, speakers, channel),
        seed=seed,
        jobs=jobs,
    )
    detector = done.detector
    DETECTOR_FILE.save(file, detector)
    typer.echo(
        f"Trained {len(detector.carbon.weights)} Gaussians a type on {detector.speakers} speakers "
        f"through {'simulated ' * detector.simulated}carbon ({', '.join(done.carbon)}) and "
        f"electret ({', '.join(done.electret)}).\nRight for {detector.held_out_pct:.1f}% of "
        f"utterances by speakers left out in turn, on those handsets. Detector: {file}"
    )
    fail_if_any(done.left_out, "left out")


@detector_app.command()
def label(
    detector: Annotated[Path, typer.Argument(metavar="DETECTOR", help="What `train` wrote.")],
    files: Files,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
) -> None:
    """Say which type of handset each file came through.

    Each line has the file, carbon or electret, and the posterior of that label, between tabs.

    Example: handsetlab detector label detector call.wav
    """
    from handsetlab.recognize.detector import label_handsets

    result = label_handsets(detector, files, channel=channel, jobs=jobs)
    if result.simulated:
        typer.echo("This detector was trained on simulated handsets.", err=True)
    for each in result.labels:
        typer.echo(f"{each.file}\t{each.handset}\t{each.posterior:.3f}")
    fail_if_any(result.problems, "failed")
