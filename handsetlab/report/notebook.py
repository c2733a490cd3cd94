"""How audio and results look in a notebook. Its own style sheet dresses the tables."""

from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.signal import Audio, is_finite
from handsetlab.report.clips import render_clips
from handsetlab.report.page import Chart, Clips, Table
from handsetlab.report.pages import page_of
from handsetlab.report.templates import template
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.results import Result

# A notebook stores what it shows, and a minute of audio is 2.5 MB of it.
_LONGEST_S = 60
_MOST_CHANNELS = 4
_MOST_ROWS = 40


def audio_html(audio: Audio) -> str | None:
    """A spectrogram and a player for each channel; None if there is nothing to hear."""
    start = audio.samples[: _LONGEST_S * audio.rate_hz]
    shown = audio.with_samples(start[:, :_MOST_CHANNELS] if start.ndim == 2 else start)
    if len(shown) < 2 or not is_finite(shown):
        return None
    sides = [(_label(side, number), side) for number, side in enumerate(shown.channels(), start=1)]
    notes = [f"{audio.duration_s:,.2f} s at {audio.rate_hz:,} Hz."]
    if len(shown) < len(audio):
        notes.append(f"These are the first {_LONGEST_S} s.")
    if shown.channel_count < audio.channel_count:
        notes.append(f"It has {audio.channel_count} channels in all.")
    notes.append("It is played at a set volume, and at 16 kHz or less.")
    clips = render_clips(Clips("audio", sides, longest_s=_LONGEST_S))
    return template("notebook.html").render(page=None, blocks=[], clips=clips, note=" ".join(notes))


def _label(side: Audio, number: int) -> str:
    level_dbov = active_level_dbov(side)
    level = "no activity" if level_dbov is None else f"active level {level_dbov:.1f} dBov"
    return f"Channel {number}: {level}"


def result_html(result: Result) -> str | None:
    """The finding, the tables that its command prints, and the charts; None if it has no page."""
    from handsetlab.report.figures import render

    try:
        page = page_of(result)
    except UsageError:
        return None
    blocks = [
        (block, render(block.figure)[0] if isinstance(block, Chart) else None)
        for block in page.blocks
        if isinstance(block, Chart) or (isinstance(block, Table) and block.printed)
    ]
    clips = [
        clip for block in page.blocks if isinstance(block, Clips) for clip in render_clips(block)
    ]
    return template("notebook.html").render(
        page=page, blocks=blocks, clips=clips, note="", most_rows=_MOST_ROWS
    )
