"""`study handsets` and `study compensation`."""

from pathlib import Path
from typing import Annotated

import typer

from handsetlab.commands import options as o
from handsetlab.commands import recognizers as r
from handsetlab.commands.output import Overwrite, publish, reporting

app = typer.Typer()

Tree = Annotated[
    Path,
    typer.Argument(
        metavar="CORPUS", help="<handset>/<speaker>/<file>, or clean speech to simulate."
    ),
]
Simulate = Annotated[
    bool, typer.Option("--simulate", help="Send clean speech through the ten stand-in handsets.")
]
Chains = Annotated[
    list[str] | None,
    typer.Option(
        "--chain", "--chains", metavar="C", help="Simulate these chains instead, one a handset."
    ),
]
Handsets = Annotated[list[str] | None, o.option("Only these handsets, such as cb1,el1.", "LIST")]


@app.command()
def handsets(
    *,
    corpus: Tree,
    out: o.Out,
    simulate: Simulate = False,
    chain: Chains = None,
    handsets: Handsets = None,
    clean: Annotated[
        Path | None, o.option("The same speech clean, for the control.", "CORPUS")
    ] = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    rotate: o.Rotate = False,
    front_end: r.FrontEnd = None,
    band: r.Band = None,
    components: r.Components = None,
    recognizer: r.Recognizers = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Enrol on each handset and test on each: Table 2 of the 1997 paper.

    The front end is that paper's, unless --front-end names another.

    Example: handsetlab study handsets TIMIT --subset test --simulate --out handsets
    """
    from handsetlab.study.handsets import study_handsets

    with reporting(out, "study handsets", corpus, clean, overwrite=overwrite):
        result = study_handsets(
            corpus,
            simulate=o.names(chain) or simulate,
            handsets=o.names(handsets),
            clean=clean,
            selection=o.selection(subset, sex, speakers, channel),
            recognizer=r.recognizers(front_end, band, components, recognizer),
            speech_db=speech_db,
            rotate=rotate,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)


@app.command()
def compensation(
    *,
    corpus: Tree,
    out: o.Out,
    simulate: Simulate = False,
    chain: Chains = None,
    handsets: Handsets = None,
    enrol_on: Annotated[
        list[str] | None, o.option("Enrol on only these handsets.  [default: each]", "LIST")
    ] = None,
    split: Annotated[int, o.option("Enrol on one handset at a time, or on two.", "1|2")] = 1,
    systems: Annotated[
        list[str] | None, o.option("Such as cep-cms,1996-hnorm,robust.  [default: all]", "LIST")
    ] = None,
    train_s: Annotated[
        float | None,
        o.option("Seconds of speech to enrol on, shared equally among conversations.", "S"),
    ] = None,
    test_s: Annotated[float | None, o.option("Seconds of speech in a test, at most.", "S")] = None,
    every_frame: Annotated[
        bool,
        typer.Option(
            "--every-frame",
            help="Score every frame with the mixtures, as the paper does. By default they score "
            "every other one, which is about as accurate and much quicker.",
        ),
    ] = False,
    detector: Annotated[
        Path | None, o.option("Labels handsets for H-norm.  [default: trained here]", "FILE")
    ] = None,
    subset: o.Subset = None,
    sex: o.Sex = None,
    speakers: o.Speakers = None,
    channel: o.Side = None,
    front_end: Annotated[
        str | None, o.option("The front end of the rows that compare ways of scoring.", "NAME")
    ] = None,
    band: Annotated[str | None, o.option("The band of the band-limited rows.", "LOW-HIGH")] = None,
    components: Annotated[
        int | None, o.option("Gaussians in each speaker's own mixture.  [default: 32]", "N", min=1)
    ] = None,
    recognizer: Annotated[
        list[str] | None,
        typer.Option(
            "--recognizer",
            "--recogniser",
            metavar="NAME",
            help="Add a row for gmm, ubm, robust, hf:MODEL, or your own as module:name.",
        ),
    ] = None,
    speech_db: o.SpeechDb = None,
    seed: o.Seed = 0,
    jobs: o.JobsOption = None,
    scheduler: o.Scheduler = None,
    cache: r.Cache = None,
    overwrite: Overwrite = False,
) -> None:
    """Each remedy on matched and mismatched handsets: the 1996 paper's tables.

    CORPUS may also be a table of file, speaker, handset and role (train or test).

    Example: handsetlab study compensation TIMIT --subset test --simulate --out remedies
    """
    from handsetlab.recognize.mixtures import COMPONENTS
    from handsetlab.study.compensation.study import study_compensation
    from handsetlab.study.compensation.systems import BEST_LINEAR

    with reporting(out, "study compensation", corpus, detector, overwrite=overwrite):
        result = study_compensation(
            corpus,
            simulate=o.names(chain) or simulate,
            handsets=o.names(handsets),
            enrol_on=o.names(enrol_on),
            split=split,
            systems=o.names(systems),
            front_end=front_end or BEST_LINEAR,
            band=band,
            components=components or COMPONENTS,
            recognizer=recognizer,
            detector=detector,
            train_s=train_s,
            test_s=test_s,
            every_frame=every_frame,
            selection=o.selection(subset, sex, speakers, channel),
            speech_db=speech_db,
            seed=seed,
            jobs=o.workers(jobs, scheduler),
            cache=r.cache(cache, out),
        )
        publish(out, result, result.left_out)
