"""Ways to fill the gaps that lost packets leave in a waveform. Each works in place."""

from collections.abc import Callable

import numpy as np

from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames

_SHORTEST_PERIOD_S = 0.005
_LONGEST_PERIOD_S = 0.015
_MATCHED_S = 0.02
_STAGE_S = 0.01
_SILENT_AFTER_STAGES = 6


def leave_silent(samples: Samples, start: int, stop: int, rate_hz: int, packet: int) -> None:
    samples[start:stop] = 0


def repeat_packet(samples: Samples, start: int, stop: int, rate_hz: int, packet: int) -> None:
    last = excerpt(samples, start - packet, start)
    samples[start:stop] = last[np.arange(stop - start) % packet]


def continue_pitch(samples: Samples, start: int, stop: int, rate_hz: int, packet: int) -> None:
    """Loop the last pitch periods, in the manner of G.711 Appendix I but at any rate.

    The loop grows from one period to three, 10 ms at a time, lest it buzz. After 10 ms it fades,
    to silence at 60 ms. Every joint is cross-faded.
    """
    stage = round(_STAGE_S * rate_hz)
    history = excerpt(samples, start - 5 * stage - 4, start).copy()
    period = _pitch_period(history, rate_hz)
    overlap = max(1, period // 4)
    gap = stop - start
    fade_in = min(stage, overlap + round(0.4 * max(0, gap - stage)), len(samples) - stop)

    times = np.arange(min(gap + fade_in, _SILENT_AFTER_STAGES * stage))
    loops = [_loop(history, count * period, overlap) for count in (1, 2, 3)]
    voice = loops[0][times % period]
    for stages, loop in enumerate(loops[1:], start=1):
        share = np.clip((times - stages * stage + 1) / overlap, 0, 1)
        voice += share * (loop[times % len(loop)] - voice)
    voice *= np.interp(times, (stage, _SILENT_AFTER_STAGES * stage), (1, 0))
    filling = excerpt(voice, 0, gap + fade_in)

    lead_in = min(overlap, start)
    samples[start - lead_in : start] = loops[0][period - lead_in :]
    samples[start:stop] = filling[:gap]
    samples[stop : stop + fade_in] = _cross_fade(filling[gap:], samples[stop : stop + fade_in])


def _pitch_period(history: Samples, rate_hz: int) -> int:
    """The lag at which the last 20 ms best match what came before, by normalised correlation."""
    matched = round(_MATCHED_S * rate_hz)
    shortest, longest = round(_SHORTEST_PERIOD_S * rate_hz), round(_LONGEST_PERIOD_S * rate_hz)
    earlier = frames(history[-matched - longest : -shortest], matched, 1)
    match = np.vecdot(earlier, history[-matched:]) / np.sqrt(np.vecdot(earlier, earlier) + 1e-20)
    return longest - int(np.argmax(match))


def _loop(history: Samples, length: int, overlap: int) -> Samples:
    """The last `length` samples, with their end bent towards what led up to their start."""
    loop = history[-length:].copy()
    loop[-overlap:] = _cross_fade(loop[-overlap:], history[-length - overlap : -length])
    return loop


def _cross_fade(old: Samples, new: Samples) -> Samples:
    return old + (new - old) * (np.arange(1, len(old) + 1, dtype=np.float32) / (len(old) + 1))


Concealer = Callable[[Samples, int, int, int, int], None]
CONCEALERS: dict[str, Concealer] = {
    "pitch": continue_pitch,
    "repeat": repeat_packet,
    "silence": leave_silent,
}
