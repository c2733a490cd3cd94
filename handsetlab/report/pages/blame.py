"""The page of `study blame`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from handsetlab.report.det import det_sections
from handsetlab.report.figures import COLOURS, GREY, INK, drawing
from handsetlab.report.page import Cell, Chart, Page, Section, Table
from handsetlab.report.study import (
    DETECTION_COST,
    Scale,
    audio_section,
    chain_name,
    corpus_name,
    enrols_clean,
    further_columns,
    is_clear,
    measured_columns,
    method,
    study_page,
)
from handsetlab.study.blame import REAL_BAND, UNEXPLAINED, BlameResult
from handsetlab.study.core.scores import Measured
from handsetlab.study.core.shapley import Share

_PALE = "#c3c8d0"
_ALONE = (
    "An impairment's cost alone is its loss with none of the others on. Where that is less than "
    "its share, the others make it worse; where it is more, they would have spoilt the same speech."
)


def page(result: BlameResult) -> Page:
    chain, scale = chain_name(result), Scale.of(result)
    real = " except real" if result.settings["real"] else ""
    columns = measured_columns(scale, result.conditions) | further_columns(result.conditions)
    conditions = Table(
        "conditions",
        list(columns),
        list(zip(*columns.values(), strict=True)),
        "The measurements that the shares are worked out from.",
        scale.decimals,
        printed=False,
    )
    total = Share("total", result.total_loss_pts, result.total_interval_pts)
    sections = [Section("Shares", _share_blocks("shares", result.shares, total, scale))]
    if result.min_dcf_total:
        blocks = _share_blocks(
            "min-dcf-shares", result.min_dcf_shares, result.min_dcf_total, DETECTION_COST
        )
        sections.append(Section("Shares of the detection cost", blocks))
    return study_page(
        result,
        f"Which impairment of {chain} is to blame, on {corpus_name(result)}",
        _finding(result, scale),
        [
            *sections,
            *_interaction_sections(result, scale),
            *det_sections(result, _landmarks(result)),
            audio_section(result),
            Section("Method", [_sharing(result), _ALONE, method(result), conditions]),
        ],
        f"Every degraded condition{real} is a simulation, by {chain}.",
    )


def _ends(result: BlameResult) -> tuple[Measured, Measured]:
    """The conditions that the total lies between. Results of 0.1.0 have only their accuracies."""
    named = {condition.name: condition for condition in result.conditions}
    return (
        named.get(result.start or "", Measured(name="start", accuracy_pct=result.start_pct)),
        named.get(result.end or "", Measured(name="end", accuracy_pct=result.end_pct)),
    )


def _landmarks(result: BlameResult) -> list[Measured]:
    """The two ends, and between them each impairment alone."""
    start, end = _ends(result)
    kept_on = set(result.settings["beyond"])
    alone = [row for row in result.conditions if len(set(row.name.split("+")) - kept_on) == 1]
    return [start, *(row for row in alone if row is not end), end]


def _finding(result: BlameResult, scale: Scale) -> str:
    beyond, (first, last) = "+".join(result.settings["beyond"]), _ends(result)
    start = f"with {beyond} alone" if beyond else "on clean speech"
    end = "on the real corpus" if result.settings["real"] else "through the whole chain"
    sentences = [
        f"{scale.name} goes from {scale.text(first)} {start} to {scale.text(last)} {end}: "
        f"{scale.change(result.total_loss_pts)}."
    ]
    shares = list(result.shares)
    remainder = shares.pop() if result.settings["real"] else None
    largest = max(shares, key=lambda share: share.loss_pts, default=None)
    if largest and largest.loss_pts > 0:
        sentences.append(f"The largest share goes to {largest.name}: {_amount(largest, scale)}.")
    changing = [share for share in shares if share.name not in result.idle]
    if unclear := [share.name for share in changing if not is_clear(share.interval_pts)]:
        sentences.append(f"With this much speech, no cost is certain for {', '.join(unclear)}.")
    if result.idle:
        sentences.append(f"No sentence was changed by {', '.join(result.idle)}.")
    if remainder and remainder.loss_pts >= 0:
        sentences.append(f"The simulation leaves {_amount(remainder, scale)} unexplained.")
    elif remainder:
        gain = scale.amount(-remainder.loss_pts)
        sentences.append(f"The simulation is harsher than the real channel, by {gain}.")
    if enrols_clean(result):
        sentences.append("Speakers are enrolled on clean speech throughout.")
    return " ".join(sentences)


def _amount(share: Share, scale: Scale) -> str:
    interval = f" ({scale.span(share.interval_pts)})" if share.interval_pts else ""
    return scale.amount(share.loss_pts) + interval


def _share_blocks(
    name: str, shares: Sequence[Share], total: Share, scale: Scale
) -> list[Chart | Table]:
    rows: list[Sequence[Cell]] = [
        (
            *(share.name, share.loss_pts, scale.span(share.interval_pts), share.alone_pts),
            None if share.alone_pts is None else scale.span(share.alone_interval_pts),
        )
        for share in (*shares, total)
    ]
    losses = scale.loss_label(), "95% interval", scale.loss_label("Alone"), "Its 95% interval"
    table = Table(name, ["Impairment", *losses], rows, scale.size, scale.decimals)
    return [_shares_chart(name, shares, scale), table]


def _shares_chart(name: str, shares: Sequence[Share], scale: Scale) -> Chart:
    with drawing(8, 1.4 + 0.55 * len(shares)) as figure:
        axes = figure.subplots()
        bars: dict[str, Any] = {}
        for row, share in enumerate(shares):
            colour = COLOURS[1] if share.name in (REAL_BAND, UNEXPLAINED) else COLOURS[0]
            drawn = [("share of the loss", share.loss_pts, share.interval_pts, colour)]
            if share.alone_pts is not None:
                drawn.append(("cost alone", share.alone_pts, share.alone_interval_pts, _PALE))
            for at, (label, loss, interval, fill) in enumerate(drawn):
                place = row + 0.38 * (at - (len(drawn) - 1) / 2)
                bars.setdefault(label, axes.barh(place, loss, 0.36, color=fill))
                if interval:
                    axes.hlines(place, *interval, color=INK, linewidth=1.2)
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set_yticks(range(len(shares)), [share.name for share in shares])
        axes.invert_yaxis()
        axes.set_xlabel(scale.loss_label())
        axes.grid(axis="y", visible=False)
        figure.legend(bars.values(), bars, loc="outside lower center", ncols=2)
    caption = "The shares sum to the total loss. Whiskers are 95% intervals, paired by speaker."
    return Chart(name, figure, caption)


def _interaction_sections(result: BlameResult, scale: Scale) -> list[Section]:
    if not result.interactions:
        return []
    ranked = sorted(result.interactions, key=lambda pair: -abs(pair.loss_pts))
    table = Table(
        "interactions",
        ["Pair", scale.loss_label("Interaction"), "95% interval"],
        [
            (" with ".join(pair.names), pair.loss_pts, scale.span(pair.interval_pts))
            for pair in ranked
        ],
        decimals=scale.decimals,
        printed=False,
    )
    meaning = (
        "An interaction is what two impairments cost together beyond what they cost apart. Above "
        "zero, each makes the other worse; below, they spoil the same speech. The shares already "
        "include it, split evenly between the two."
    )
    chart = [_interaction_chart(result, scale)] if len(ranked) > 1 else []
    return [Section("Interactions", [meaning, *chart, table])]


def _interaction_chart(result: BlameResult, scale: Scale) -> Chart:
    names = list(dict.fromkeys(name for pair in result.interactions for name in pair.names))
    size = len(names) - 1
    grid = np.full((size, size), np.nan)
    reach = max(10 ** (1 - scale.decimals), *(abs(pair.loss_pts) for pair in result.interactions))
    with drawing(max(8, 2 + 0.6 * size), 1.5 + 0.5 * size) as figure:
        axes = figure.subplots()
        for pair in result.interactions:
            column, row = names.index(pair.names[0]), names.index(pair.names[1]) - 1
            grid[row, column] = pair.loss_pts
            star = "*" if is_clear(pair.interval_pts) else ""
            text = f"{round(pair.loss_pts, scale.decimals) + 0:+.{scale.decimals}f}{star}"
            axes.text(column, row, text, ha="center", va="center")
        # The palette's dark ends would hide the figures.
        axes.imshow(grid, cmap="RdBu_r", vmin=-2 * reach, vmax=2 * reach, aspect="auto")
        axes.set_xticks(range(size), names[:-1], rotation=45 if size > 6 else 0)
        axes.set_yticks(range(size), names[1:])
        axes.set_title(scale.loss_label("Extra cost of each pair"))
        axes.grid(visible=False)
    return Chart("interactions", figure, "A star marks a 95% interval that leaves out zero.")


def _sharing(result: BlameResult) -> str:
    orders = (
        "every order in which they could be switched on"
        if result.exact
        else f"{result.settings['orders']} random orders of switching them on, whose scatter is "
        "counted in the intervals"
    )
    text = (
        "A share is a Shapley value: the loss that an impairment adds to those already on, "
        f"averaged over {orders}. Those that are on always act in the chain's order, with the same "
        "random draws. Intervals come from the differences among speakers."
    )
    if result.shared_band_hz:
        low_hz, high_hz = result.shared_band_hz
        text += f" The real corpus is analysed over {low_hz:g} to {high_hz:g} Hz."
        if any(share.name == REAL_BAND for share in result.shares):
            text += f" The share {REAL_BAND} is what that band alone costs after the whole chain."
    return text
