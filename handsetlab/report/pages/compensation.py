"""The page of `study compensation`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from handsetlab.report.compensation_trials import claim_files, trial_lists
from handsetlab.report.det import deviates
from handsetlab.report.figures import COLOURS, GREY, drawing
from handsetlab.report.page import Cell, Chart, Page, Section, Table
from handsetlab.report.study import corpus_name, is_clear, span, study_page
from handsetlab.study.compensation.figures_of_merit import ByMatch, SystemFigures
from handsetlab.study.compensation.study import CompensationResult
from handsetlab.study.compensation.systems import BEST_LINEAR, ROBUST
from handsetlab.study.core.intervals import Interval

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
_PAPER_COLUMNS: dict[str, slice] = {"id_error_pct": slice(3), "fr_at_fa3_pct": slice(3, 6)}
_PAPER_NOTE = (
    " The paper's three figures are combined, matched and mismatched, as ours are. They are for 26 "
    "claimants and 80 impostors of Switchboard, with 64 Gaussians, four conversations to enrol on "
    "and 30 s tests: compare the pattern, not the sizes."
)
_COSTS = (
    "The least detection cost, with a miss costing 10, a false acceptance 1, and 1% of claims "
    "true. Rejecting everybody costs 1."
)
_DET_TICKS_PCT = (0.1, 0.5, 2, 5, 10, 20, 40, 60, 80)
_POOLED = "False rejections at 3% false acceptances, %, with one threshold for all claimants."


def page(result: CompensationResult) -> Page:
    identification = _table(result, "id_error_pct", "ID error", "Identification error, %.")
    each_own = _table(
        result,
        "fr_at_fa3_pct",
        "FR at 3% FA",
        "False rejections at 3% false acceptances, %, averaged over claimants, each with a "
        "threshold of its own.",
    )
    equal = _table(result, "eer_pct", "EER", "Equal error rate, %.")
    pooled = [
        replace(_table(result, *figure), printed=False)
        for figure in (
            ("pooled_fr_at_fa3_pct", "FR at 3% FA", _POOLED),
            ("fa_at_fr10_pct", "FA at 10% FR", "False acceptances at 10% false rejections, %."),
            ("min_dcf", "Least cost", _COSTS),
        )
    ]
    common = study_page(
        result,
        f"Remedies for a change of handset, on {corpus_name(result)}",
        _finding(result),
        [
            Section("The gaps", [_gaps(result)]),
            Section("Identification", [identification, *_behind_the_best(result)]),
            Section("Verification, as in 1996", [each_own]),
            Section("Verification with one threshold", [_det(result), equal, *pooled]),
            Section("Method", [_method(result)]),
        ],
    )
    return replace(common, data=trial_lists(result), files=claim_files(result))


def _finding(result: CompensationResult) -> str:
    errors = {system.name: system.id_error_pct for system in result.systems}
    first = BEST_LINEAR if BEST_LINEAR in errors else next(iter(errors))
    matched, mismatched = errors[first].matched, errors[first].mismatched
    text = f"Among {result.speakers} speakers, {first} gives "
    if matched is None or mismatched is None:
        kind = "mismatched" if matched is None else "matched"
        return f"{text}{errors[first].combined:.1f}% of tests to the wrong one. All are {kind}."
    text += (
        f"{matched:.1f}% of tests to the wrong one on a handset that the speaker enrolled on, and "
        f"{mismatched:.1f}% on another."
    )
    if "cep" in errors and first != "cep":
        text += f" With no remedy the errors are {_both(errors['cep'])}."
    best = min(errors, key=lambda name: errors[name].mismatched or 0)
    if best != first:
        text += f" The best system on mismatched handsets is {best}, with {_both(errors[best])}."
    if close := [name for name, (_, ends) in _gaps_to(best, result).items() if not is_clear(ends)]:
        text += f" With this much speech, it is not certain that {best} beats {', '.join(close)}."
    rival = min(errors, key=lambda name: (name.startswith(ROBUST), errors[name].mismatched or 0))
    if rival not in (first, best):
        text += f" The best of the others is {rival}, with {_both(errors[rival])}."
    return text


def _gaps_to(best: str, result: CompensationResult) -> dict[str, tuple[float, Interval]]:
    """How many more mismatched errors each other system makes, with the interval of that."""
    gaps = {}
    for gap in (gap for gap in result.differences if gap.name == "mismatched"):
        if gap.than == best:
            gaps[gap.recognizer] = gap.difference_pts, gap.interval_pts
        elif gap.recognizer == best:
            gaps[gap.than] = -gap.difference_pts, (-gap.interval_pts[1], -gap.interval_pts[0])
    return gaps


def _behind_the_best(result: CompensationResult) -> list[Table]:
    ranked = sorted(result.systems, key=lambda system: system.id_error_pct.mismatched or 0)
    if not (gaps := _gaps_to(ranked[0].name, result)):
        return []
    rows: list[list[Cell]] = [
        [system.name, system.id_error_pct.mismatched, span(system.id_interval_pct.mismatched)]
        + ([gap[0], span(gap[1])] if (gap := gaps.get(system.name)) else [None, None])
        for system in ranked
    ]
    columns = ["System", "Mismatched %", "95% interval", "Over the best", "Its 95% interval"]
    caption = (
        "The mismatched errors, fewest first. Every system heard the very same audio, so the "
        "differences are paired by speaker. results.json has them for every pair."
    )
    return [Table("differences", columns, rows, caption, printed=False)]


def _both(errors: ByMatch[float]) -> str:
    return f"{errors.matched:.1f}% matched and {errors.mismatched:.1f}% mismatched"


def _table(result: CompensationResult, key: str, title: str, caption: str) -> Table:
    columns = [title, *KINDS]
    rows: list[list[Cell]] = [
        [system.name, *vars(getattr(system, key)).values()] for system in result.systems
    ]
    if key in _PAPER_COLUMNS and any(_published(system) for system in result.systems):
        columns.append("1996 paper")
        caption += _PAPER_NOTE
        for row, system in zip(rows, result.systems, strict=True):
            published = _published(system)[_PAPER_COLUMNS[key]]
            row.append(" / ".join(map(str, published)) or None)
    name = key.removesuffix("_pct").replace("_", "-")
    return Table(name, columns, rows, caption, decimals=1 if key.endswith("_pct") else 3)


def _published(system: SystemFigures) -> Sequence[int]:
    """The front end named `1996` is the paper's best."""
    return PAPER_PCT.get(system.name.replace("1996", BEST_LINEAR), ())


def _gaps(result: CompensationResult) -> Chart:
    rows = range(len(result.systems))
    panels = {"id_error_pct": "Identification error", "eer_pct": "Equal error rate"}
    with drawing(8, 1.4 + 0.3 * len(rows)) as figure:
        both = figure.subplots(1, 2, sharey=True)
        for axes, (key, title) in zip(both, panels.items(), strict=True):
            figures = [getattr(system, key) for system in result.systems]
            ends = [
                np.array([getattr(rates, kind) for rates in figures], float) for kind in KINDS[1:]
            ]
            axes.hlines(rows, *ends, color=GREY, linewidth=1.5)
            marks = [axes.plot(end, rows, mark)[0] for end, mark in zip(ends, "os", strict=True)]
            axes.set(title=title, xlabel="%")
            axes.set_xlim(left=0)
        both[0].set_yticks(rows, [system.name for system in result.systems])
        both[0].set_ylim(len(rows) - 0.5, -0.5)
        figure.legend(marks, KINDS[1:], loc="outside lower right", ncols=2)
    return Chart("errors", figure, "Each line is the gap that a system leaves.")


def _det(result: CompensationResult) -> Chart:
    shown = _telling(result.systems)
    ticks, labels = deviates(_DET_TICKS_PCT), [f"{tick:g}" for tick in _DET_TICKS_PCT]
    with drawing(8, 5) as figure:
        both = figure.subplots(1, 2, sharey=True)
        for axes, kind in zip(both, KINDS[1:], strict=True):
            lines = [
                axes.plot(
                    deviates(result.det_fa_pct if curve else ()),
                    deviates(curve or ()),
                    color=colour,
                )[0]
                for system, colour in zip(shown, COLOURS, strict=False)
                for curve in [getattr(system.det_fr_pct, kind)]
            ]
            axes.set_xticks(ticks, labels)
            axes.set_yticks(ticks, labels)
            axes.set(title=f"{kind.capitalize()} handsets", xlabel="False acceptances, %")
            axes.set(xlim=deviates([0.1, 60]), ylim=deviates([0.5, 90]))
        both[0].set_ylabel("False rejections, %")
        figure.legend(lines, [system.name for system in shown], loc="outside lower center", ncols=2)
    caption = "DET curves, on normal-deviate scales. results.json holds the curve of every system."
    return Chart("det", figure, caption)


def _telling(systems: Sequence[SystemFigures]) -> list[SystemFigures]:
    """As many systems as there are colours: the landmarks, and then the best of the rest."""
    landmarks = ("cep", BEST_LINEAR, ROBUST)
    ranked = sorted(systems, key=lambda one: (one.name not in landmarks, one.eer_pct.combined))
    return [system for system in systems if system in ranked[: len(COLOURS)]]


def _method(result: CompensationResult) -> str:
    settings = result.settings
    impostors = (
        "The impostors are the speakers who have no model."
        if len(settings["groups"]) == 1
        else "The speakers are cut into two halves, and a claimant's impostors are the other half."
    )
    limits = "".join(
        f" {what} is limited to {settings[key]:g} s of speech."
        for what, key in (("Enrolment", "train_s"), ("Each test", "test_s"))
        if settings[key]
    )
    # Results of release 0.1.0 have no such setting, and scored every frame.
    if not settings.get("every_frame", True):
        limits += " Mixtures score every other frame of a test."
    return (
        f"After Reynolds (ICASSP 1996), with {settings['components']} Gaussians a speaker. "
        f"Enrolments: {', '.join(result.enrolments)}. Each system makes {result.trials:,} "
        f"closed-set identifications, {result.matched_trials:,} of them on matched handsets, and "
        f"meets {result.impostor_trials:,} false claims.{limits} {impostors} No impostor is in the "
        "claimant's background set, background model or cohort. Matched and mismatched figures "
        "share the same false claims, from every handset."
    )
