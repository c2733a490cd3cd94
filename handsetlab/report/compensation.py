"""The page of `study compensation`."""

import io
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Cell, Chart, Page, Section, Table
from handsetlab.report.study import corpus_name, left_out_sections, notice
from handsetlab.study.compensation import CompensationResult
from handsetlab.study.figures_of_merit import ByMatch, SystemFigures
from handsetlab.study.systems import BEST_LINEAR, ROBUST

KINDS = ("combined", "matched", "mismatched")
# Reynolds 1996, Tables 1 and 2: identification error, then false rejections at 3% acceptances.
PAPER_PCT = {
    "cep-rasta": (22, 5, 34, 23, 5, 36),
    "cep-cms": (19, 5, 28, 21, 5, 32),
    "cep-bl-cms": (15, 5, 23, 18, 5, 26),
    "cep+dcep-bl-cms": (14, 5, 21, 16, 5, 24),
    "cep+dcep+pit-bl-cms": (15, 5, 22, 19, 6, 27),
    "cep+dcep-bl-cms10": (15, 5, 22, 17, 5, 25),
    "cep+dcep-bl-cms5dB": (16, 5, 24, 17, 5, 26),
    "cep+dcep-bl-cms+rasta": (13, 5, 18, 12, 3, 17),
    "cep+dcep-bl-cms+rasta-bkg": (9, 0, 12, 5, 0, 9),
}
_DET_TICKS_PCT = (0.1, 0.5, 2, 5, 10, 20, 40, 60)


def compensation_page(result: CompensationResult) -> Page:
    main = {"ID error": "id_error_pct", "FR at 3% FA": "fr_at_fa3_pct", "EER": "eer_pct"}
    pooled = {"FR at 3% FA": "pooled_fr_at_fa3_pct", "FA at 10% FR": "fa_at_fr10_pct"}
    return Page(
        title=f"Remedies for a change of handset, on {corpus_name(result)}",
        finding=_finding(result),
        notice=notice(result),
        sections=[
            Section(
                "Errors",
                [
                    _gaps(result),
                    _table(
                        "systems", result, main, "FR gives each claimant its own threshold.", True
                    ),
                ],
            ),
            Section(
                "Verification with one threshold",
                [
                    _det(result),
                    _table("pooled", result, pooled, "One threshold serves every claimant."),
                    _costs(result),
                ],
            ),
            *_paper_sections(result),
            Section("Method", [_method(result)]),
            *left_out_sections(result),
        ],
        data=_lists(result),
    )


def _finding(result: CompensationResult) -> str:
    errors = {each.name: each.id_error_pct for each in result.systems}
    first = BEST_LINEAR if BEST_LINEAR in errors else next(iter(errors))
    matched, mismatched = errors[first].matched, errors[first].mismatched
    text = f"Among {result.speakers} speakers, {first} gives "
    if matched is None or mismatched is None:
        kind = "mismatched" if matched is None else "matched"
        return f"{text}{errors[first].combined:.1f}% of tests to the wrong one. All are {kind}."
    text += (
        f"{matched:.1f}% of tests to the wrong one on a handset that the speaker trained on, and "
        f"{mismatched:.1f}% on another."
    )
    if "cep" in errors and first != "cep":
        text += f" With no remedy the errors are {_both(errors['cep'])}."
    best = min(errors, key=lambda name: errors[name].mismatched or 0)
    if best != first:
        text += f" The best system on mismatched handsets is {best}, with {_both(errors[best])}."
    return text


def _both(errors: ByMatch[float]) -> str:
    return f"{errors.matched:.1f}% matched and {errors.mismatched:.1f}% mismatched"


def _table(
    name: str,
    result: CompensationResult,
    figures: dict[str, str],
    caption: str,
    printed: bool = False,
) -> Table:
    columns = [
        f"{title} {kind}" if kind == KINDS[0] else kind for title in figures for kind in KINDS
    ]
    rows = [
        [
            each.name,
            *(value for key in figures.values() for value in vars(getattr(each, key)).values()),
        ]
        for each in result.systems
    ]
    words = "FR is false rejections, FA false acceptances, and EER the rate where they are equal."
    return Table(
        name, ["System", *columns], rows, f"In percent. {words} {caption}", printed=printed
    )


def _costs(result: CompensationResult) -> Table:
    rows = [(each.name, *vars(each.min_dcf).values()) for each in result.systems]
    caption = (
        "The least detection cost, with a miss costing 10, a false acceptance 1, and 1% of claims "
        "true. Rejecting everybody costs 1."
    )
    return Table("min-dcf", ["System", *KINDS], rows, caption, decimals=3, printed=False)


def _paper_sections(result: CompensationResult) -> list[Section]:
    rows = [(each.name, *PAPER_PCT[each.name]) for each in result.systems if each.name in PAPER_PCT]
    columns = ["System", "ID error combined", *KINDS[1:], "FR at 3% FA combined", *KINDS[1:]]
    caption = (
        "In percent, for 26 claimants and 80 impostors of Switchboard, with 64 Gaussians, four "
        "conversations to train on and 30 s tests. Compare the pattern, not the sizes."
    )
    return [
        Section("The 1996 paper", [Table("paper", columns, rows, caption, printed=False)])
    ] * bool(rows)


def _gaps(result: CompensationResult) -> Chart:
    rows = range(len(result.systems))
    panels = {"id_error_pct": "Identification error", "eer_pct": "Equal error rate"}
    with drawing(8, 1.4 + 0.3 * len(rows)) as figure:
        both = figure.subplots(1, 2, sharey=True)
        for axes, (key, title) in zip(both, panels.items(), strict=True):
            figures = [getattr(each, key) for each in result.systems]
            ends = [
                np.array([getattr(each, kind) for each in figures], float) for kind in KINDS[1:]
            ]
            axes.hlines(rows, *ends, color=GREY, linewidth=1.5)
            marks = [axes.plot(end, rows, mark)[0] for end, mark in zip(ends, "os", strict=True)]
            axes.set(title=title, xlabel="%")
            axes.set_xlim(left=0)
        both[0].set_yticks(rows, [each.name for each in result.systems])
        both[0].set_ylim(len(rows) - 0.5, -0.5)
        figure.legend(marks, KINDS[1:], loc="outside lower right", ncols=2)
    return Chart("errors", figure, "Each line is the gap that a system leaves.")


def _det(result: CompensationResult) -> Chart:
    shown = _telling(result.systems)
    ticks, labels = _deviates(_DET_TICKS_PCT), [f"{each:g}" for each in _DET_TICKS_PCT]
    with drawing(8, 5) as figure:
        both = figure.subplots(1, 2, sharey=True)
        for axes, kind in zip(both, KINDS[1:], strict=True):
            lines = [
                axes.plot(
                    _deviates(result.det_fa_pct if curve else ()),
                    _deviates(curve or ()),
                    color=colour,
                )[0]
                for each, colour in zip(shown, COLOURS, strict=False)
                for curve in [getattr(each.det_fr_pct, kind)]
            ]
            axes.set_xticks(ticks, labels)
            axes.set_yticks(ticks, labels)
            axes.set(title=f"{kind.capitalize()} handsets", xlabel="False acceptances, %")
            axes.set(xlim=(ticks[0], ticks[-1]), ylim=_deviates([0.1, 80]))
        both[0].set_ylabel("False rejections, %")
        figure.legend(lines, [each.name for each in shown], loc="outside lower center", ncols=2)
    caption = "DET curves, on normal-deviate scales. results.json holds the curve of every system."
    return Chart("det", figure, caption)


def _telling(systems: Sequence[SystemFigures]) -> list[SystemFigures]:
    """As many systems as there are colours: the landmarks, and then the best of the rest."""
    landmarks = ("cep", BEST_LINEAR, ROBUST)
    ranked = sorted(systems, key=lambda each: (each.name not in landmarks, each.eer_pct.combined))
    return [each for each in systems if each in ranked[: len(COLOURS)]]


def _deviates(rates_pct: Sequence[float]) -> list[float]:
    # 0 and 100% lie infinitely far out; just off the axes is far enough.
    return [NormalDist().inv_cdf(min(max(rate / 100, 1e-4), 1 - 1e-4)) for rate in rates_pct]


def _method(result: CompensationResult) -> str:
    settings = result.settings
    impostors = (
        "The impostors are the speakers who have no model."
        if len(settings["groups"]) == 1
        else "The speakers are cut into two halves, and a claimant's impostors are the other half."
    )
    limits = "".join(
        f" {what} is limited to {settings[key]:g} s of speech."
        for what, key in (("Training", "train_s"), ("Each test", "test_s"))
        if settings[key]
    )
    return (
        f"After Reynolds (ICASSP 1996), with {settings['components']} Gaussians a speaker. "
        f"Enrolments: {', '.join(result.enrolments)}. Each system makes {result.trials:,} "
        f"closed-set identifications, {result.matched_trials:,} of them on matched handsets, and "
        f"meets {result.impostor_trials:,} false claims.{limits} {impostors} No impostor is in the "
        "claimant's background set, background model or cohort. Matched and mismatched figures "
        "share the same false claims, from every handset."
    )


def _lists(result: CompensationResult) -> list[Table]:
    design = result.design
    if design is None:
        return []
    training = [
        (name, speaker, take.handset, take.utterance.key)
        for name, trained_on in zip(result.enrolments, design.run.trained_on, strict=True)
        for speaker in design.speakers
        for take in trained_on[speaker]
    ]
    tests = [(take.speaker, take.handset, take.utterance.key) for take in design.tests]
    known = np.flatnonzero(design.is_target.any(axis=1))
    trials: list[Sequence[Cell]] = []
    for system, outcome in result.outcomes.items():
        for at, enrolment in enumerate(result.enrolments):
            columns = (
                design.matched[at, known].astype(int).tolist(),
                [design.speakers[best] for best in outcome.identified[at, known]],
                outcome.right[at, known].astype(int).tolist(),
                outcome.claims[at, known, design.truth[known]].tolist(),
            )
            rows = zip(known, *columns, strict=True)
            trials += [(system, enrolment, *tests[row], *rest) for row, *rest in rows]
    listed = ["speaker", "handset", "utterance"]
    found = ["matched", "identified_as", "correct", "own_score"]
    return [
        Table("train", ["enrolment", *listed], training),
        Table("test", listed, tests),
        Table("trials", ["system", "enrolment", *listed, *found], trials),
    ]


def claim_files(result: CompensationResult) -> dict[str, bytes]:
    """Every claim's score, shaped (systems, enrolments, tests, claimants); NaN for no trial."""
    if result.design is None:
        return {}
    file = io.BytesIO()
    np.savez(
        file,
        systems=list(result.outcomes),
        enrolments=result.enrolments,
        speakers=result.design.speakers,
        is_target=result.design.is_target,
        is_impostor=result.design.is_impostor,
        matched=result.design.matched,
        scores=[each.claims for each in result.outcomes.values()],
    )
    return {"scores.npz": file.getvalue()}
