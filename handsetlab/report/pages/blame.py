"""The page of `study blame`."""

from collections.abc import Sequence

import numpy as np

from handsetlab.report.figures import COLOURS, GREY, INK, drawing
from handsetlab.report.page import Cell, Chart, Page, Section, Table
from handsetlab.report.study import (
    Scale,
    audio_section,
    chain_name,
    corpus_name,
    error_columns,
    method,
    span,
    study_page,
)
from handsetlab.study.blame import REAL_BAND, UNEXPLAINED, BlameResult
from handsetlab.study.core.shapley import Interaction, Share


def page(result: BlameResult) -> Page:
    chain, scale = chain_name(result), Scale.of(result)
    real = " except real" * bool(result.settings["real"])
    columns: dict[str, Sequence[Cell]] = {
        "Condition": [each.name for each in result.conditions],
        scale.column: [scale.shown(each.accuracy_pct) for each in result.conditions],
        **error_columns(result.conditions),
    }
    conditions = Table(
        "conditions",
        list(columns),
        list(zip(*columns.values(), strict=True)),
        "The measurements that the shares are worked out from.",
        printed=False,
    )
    return study_page(
        result,
        f"Which impairment of {chain} is to blame, on {corpus_name(result)}",
        _finding(result, scale),
        [
            Section("Shares", [_shares_chart(result, scale), _shares_table(result, scale)]),
            *_interaction_sections(result),
            audio_section(result),
            Section("Method", [_sharing(result), method(result), conditions]),
        ],
        f"Every degraded condition{real} is a simulation, by {chain}.",
    )


def _is_clear(figure: Share | Interaction) -> bool:
    """Whether the interval leaves out zero."""
    return figure.interval_pts is not None and figure.interval_pts[0] * figure.interval_pts[1] > 0


def _finding(result: BlameResult, scale: Scale) -> str:
    beyond = "+".join(result.settings["beyond"])
    start = f"with {beyond} alone" if beyond else "on clean speech"
    end = "on the real corpus" if result.settings["real"] else "through the whole chain"
    sentences = [
        f"{scale.name} goes from {scale.shown(result.start_pct):.1f}% {start} to "
        f"{scale.shown(result.end_pct):.1f}% {end}: {_change(result.total_loss_pts)}."
    ]
    shares = list(result.shares)
    remainder = shares.pop() if result.settings["real"] else None
    largest = max(shares, key=lambda each: each.loss_pts, default=None)
    if largest and largest.loss_pts > 0:
        sentences.append(f"The largest share goes to {largest.name}: {_amount(largest)}.")
    unclear = [each.name for each in shares if not _is_clear(each) and each.name not in result.idle]
    if unclear:
        sentences.append(f"With this much speech, no cost is certain for {', '.join(unclear)}.")
    if result.idle:
        sentences.append(f"No sentence was changed by {', '.join(result.idle)}.")
    if remainder and remainder.loss_pts >= 0:
        sentences.append(f"The simulation leaves {_amount(remainder)} unexplained.")
    elif remainder:
        sentences.append(
            f"The simulation is harsher than the real channel, by {-remainder.loss_pts:.1f} points."
        )
    return " ".join(sentences)


def _change(loss_pts: float) -> str:
    if not loss_pts:
        return "no loss"
    return f"a {'loss' if loss_pts > 0 else 'gain'} of {abs(loss_pts):.1f} points"


def _amount(share: Share) -> str:
    interval = f" ({span(share.interval_pts)})" if share.interval_pts else ""
    return f"{share.loss_pts:.1f} points{interval}"


def _shares_table(result: BlameResult, scale: Scale) -> Table:
    total = Share("total", result.total_loss_pts, result.total_interval_pts)
    rows = [(each.name, each.loss_pts, span(each.interval_pts)) for each in (*result.shares, total)]
    return Table("shares", ["Impairment", "Loss, points", "95% interval"], rows, scale.size)


def _shares_chart(result: BlameResult, scale: Scale) -> Chart:
    shares = result.shares
    with drawing(8, 1.1 + 0.42 * len(shares)) as figure:
        axes = figure.subplots()
        colours = [COLOURS[each.name in (REAL_BAND, UNEXPLAINED)] for each in shares]
        axes.barh(range(len(shares)), [each.loss_pts for each in shares], 0.6, color=colours)
        for row, share in enumerate(shares):
            if share.interval_pts:
                axes.hlines(row, *share.interval_pts, color=INK, linewidth=1.2)
        axes.axvline(0, color=GREY, linewidth=1)
        axes.set_yticks(range(len(shares)), [each.name for each in shares])
        axes.invert_yaxis()
        axes.set_xlabel(f"Share of the loss, points of {scale.name.lower()}")
        axes.grid(axis="y", visible=False)
    caption = "The bars sum to the total loss. Whiskers are 95% intervals, paired by speaker."
    return Chart("shares", figure, caption)


def _interaction_sections(result: BlameResult) -> list[Section]:
    if not result.interactions:
        return []
    ranked = sorted(result.interactions, key=lambda each: -abs(each.loss_pts))
    table = Table(
        "interactions",
        ["Pair", "Interaction, points", "95% interval"],
        [(" with ".join(each.names), each.loss_pts, span(each.interval_pts)) for each in ranked],
        printed=False,
    )
    meaning = (
        "An interaction is what two impairments cost together beyond what they cost apart. Above "
        "zero, each makes the other worse; below, they spoil the same speech. The shares already "
        "include it, split evenly between the two."
    )
    chart = [_interaction_chart(result)] if len(ranked) > 1 else []
    return [Section("Interactions", [meaning, *chart, table])]


def _interaction_chart(result: BlameResult) -> Chart:
    names = list(dict.fromkeys(name for each in result.interactions for name in each.names))
    size = len(names) - 1
    grid = np.full((size, size), np.nan)
    reach = max(1, *(abs(each.loss_pts) for each in result.interactions))
    with drawing(max(8, 2 + 0.6 * size), 1.2 + 0.5 * size) as figure:
        axes = figure.subplots()
        for each in result.interactions:
            column, row = names.index(each.names[0]), names.index(each.names[1]) - 1
            grid[row, column] = each.loss_pts
            text = f"{round(each.loss_pts, 1) + 0:+.1f}{'*' * _is_clear(each)}"
            axes.text(column, row, text, ha="center", va="center")
        # The palette's dark ends would hide the figures.
        axes.imshow(grid, cmap="RdBu_r", vmin=-2 * reach, vmax=2 * reach, aspect="auto")
        axes.set_xticks(range(size), names[:-1], rotation=45 * (size > 6))
        axes.set_yticks(range(size), names[1:])
        axes.grid(visible=False)
    caption = "Interactions in points. A star marks one whose 95% interval leaves out zero."
    return Chart("interactions", figure, caption)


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
