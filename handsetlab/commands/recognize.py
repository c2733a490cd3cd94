"""`enrol`, `identify` and `verify`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.output import fail_if_any, say

app = typer.Typer()

Models = Annotated[Path, typer.Argument(metavar="MODELS", help="What `enrol` wrote.")]
Own = Annotated[
    str | None,
    typer.Option(
        "--recognizer",
        "--recogniser",
        metavar="MODULE:NAME",
        help="Your own recogniser again, if it made the models. Loading them never runs code.",
    ),
]


@app.command()
def enrol(
    *,
    corpus: o.CorpusArgument,
    out: Annotated[Path, o.option("The file to write.", "MODELS")],
    recognizer: Annotated[
        str,
        typer.Option(
            "--recognizer",
            "--recogniser",
            metavar="NAME",
            help="gmm, ubm, robust, hf:MODEL, or your own as module:name.",
        ),
    ] = "gmm",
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
        int | None,
        o.option("Gaussians in the universal model beside gmm.  [default: 256]", "N", min=1),
    ] = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
) -> None:
    """Make a model of each speaker, from all of their files.

    The default is best when tests come through the same microphone as the enrolment speech. For
    telephone speech or a change of microphone, add --recognizer robust.

    Example: handsetlab enrol speech --out speakers.models
    """
    from handsetlab.recognize.speaker_models import SpeakerModels
    from handsetlab.study import enrolment

    with SpeakerModels.holding(out, corpus, *(background or ())) as file:
        models = enrolment.enrol(
            corpus,
            recognizer=recognizer,
            front_end=front_end,
            band=band,
            components=components,
            background=background or (),
            background_components=background_components,
            detector=detector,
            selection=o.selection(subset, sex, speakers, channel),
            seed=seed,
            jobs=jobs,
        )
        models.save(file)
    name, about = models.recognizer.name, models.recognizer.settings()
    system = f"{name} on {about['front_end']}" if "front_end" in about else name
    typer.echo(f"Speakers enrolled: {len(models.voices)}, by {system}. Models: {file}")
    fail_if_any(models.left_out, "left out")


@app.command()
def identify(
    models: Models,
    files: o.Files,
    top: Annotated[int, o.option("How many speakers to list for each file.", "N", min=1)] = 1,
    recognizer: Own = None,
    channel: o.Side = None,
    jobs: o.JobsOption = None,
) -> None:
    """Say which of the enrolled speakers is in each file.

    Each line has the file, the speaker and their score, between tabs. Higher is more alike.

    Example: handsetlab identify speakers.models call.wav
    """
    from handsetlab.recognize import identification
    from handsetlab.recognize.telephone_speech import ADVICE

    result = identification.identify(
        models, files, top=top, recognizer=recognizer, channel=channel, jobs=jobs
    )
    for match in result.matches:
        ranked = zip(match.speakers, match.scores, strict=True)
        typer.echo(match.file + "".join(f"\t{name}\t{score:.3f}" for name, score in ranked))
    if result.narrowed:
        say(
            f"{len(result.narrowed):,} of the files hold telephone speech, and were scored in its "
            f"band alone, which these wideband models do poorly. {ADVICE}"
        )
    fail_if_any(result.problems, "failed")


@app.command()
def verify(
    models: Models,
    speaker: Annotated[str, typer.Argument(metavar="SPEAKER", help="Who is claimed to speak.")],
    files: o.Files,
    against: Annotated[
        str | None,
        o.option(
            "All other speakers, the claimant's own background set, or the universal model.  "
            "[default: others, or ubm for models of ubm]",
            "others|bkg|ubm",
        ),
    ] = None,
    norm: Annotated[str | None, o.option("Normalise the score.", "znorm|tnorm|hnorm")] = None,
    threshold: Annotated[
        float | None,
        o.option("The least score to accept.  [default: 3% of the background passes]", "SCORE"),
    ] = None,
    recognizer: Own = None,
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
        recognizer=recognizer,
        channel=channel,
        jobs=jobs,
    )
    typer.echo(f"Threshold for {result.speaker}: {result.threshold:.3f}", err=True)
    for decision in result.decisions:
        verdict = "accept" if decision.accepted else "reject"
        typer.echo(f"{decision.file}\t{verdict}\t{decision.score:.3f}")
    fail_if_any(result.problems, "failed")
