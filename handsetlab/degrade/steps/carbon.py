import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.envelopes import glide, tick_powers
from handsetlab.audio.filter_design import from_gains, gain_grid_hz, resampler
from handsetlab.audio.filters import Filter, Filtering
from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.levels import FULL_SCALE_DB, sine_amplitude
from handsetlab.audio.oversampling import MAX_FACTOR, distortion_share, raised_rate_hz
from handsetlab.audio.processors import Parallel, Pointwise, Processor, Series, Windowed
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fade
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

# The level of ordinary speech at the mouthpiece in Reynolds et al. (1995).
NOMINAL_DB = 88.0
SPAN_DB = 20.0
"""Each strength is what happens this far from the nominal level: at 68 dB or at 108 dB."""

# Eleven ticks under a Hann window follow the level over about 10 ms.
_TICK_S = 0.002
_ENVELOPE = np.hanning(13)[1:-1] / 6
"""The weights of the ticks in a level."""
# At this rate, harmonics up to the seventh of a 4 kHz tone leave no alias in the telephone band.
_SHAPING_RATE_HZ = 32_000
# Our choice for the line's transformer: below the pitch of nearly any voice.
_COUPLING_HZ = 75


@dataclass(frozen=True, kw_only=True)
class Carbon(Step):
    """A carbon-button microphone, which distorts, compresses and adds noise that follows speech.

    For a tone at 88 dB it is flat, with 0 dB of gain, so put a `response` beside it for a handset's
    curve. It follows the sound level over about 10 ms. The current through its varying resistance
    is the lopsided curve `s / (1 - m s)` of the diaphragm's swing s. The depth m stops at 0.85,
    which gives a second harmonic of about -21 dB with the default overload; lower `overload_db` for
    more. The log has the level achieved.

    The defaults are our choice, made to resemble the description by Reynolds and others (1995), and
    are no measurement.
    """

    kind = "carbon"
    second_harmonic_db: Annotated[Strength, Within(-120, -10)] = -26.0
    """The second harmonic of a tone at 88 dB, relative to the tone."""
    compression_db: Annotated[Strength, Within(0, 18)] = 5.0
    """The gain that is lost by 108 dB, besides what the overload takes."""
    faint_loss_db: Annotated[Strength, Within(0, 30)] = 5.0
    """The gain that is lost by 68 dB, where sound barely moves the granules. It levels off at twice
    this."""
    overload_db: Annotated[Strength, Within(85, 140)] = 102.0
    """The sound level at which the swing is softly limited."""
    resonance_hz: Annotated[Strength, Within(200, 8000)] = 2000.0
    """The centre of a broad peak that changes with level."""
    resonance_db: Annotated[Strength, Within(-20, 20)] = -5.0
    """How much that peak grows from 88 to 108 dB. It shrinks as much towards 68 dB."""
    grain_db: Annotated[Strength, Within(-200, 0)] = -30.0
    """The granules' noise, relative to the signal at 88 dB. Its power falls as 1/f."""
    oversample: Annotated[int, Within(1, MAX_FACTOR)] | None = None
    """The factor of oversampling, in place of the automatic one."""

    def open(self, incoming: Incoming, draw: Draw) -> Processor:
        rate_hz = incoming.rate_hz
        tick = round(_TICK_S * rate_hz)
        factor = self.oversample or max(2, math.ceil(_SHAPING_RATE_HZ / rate_hz))
        # A sample's gain glides towards the next tick's, which needs the rest of its envelope.
        reach = (len(_ENVELOPE) // 2 + 1) * tick
        swing = Windowed(partial(_swing, rate_hz, tick, draw), rate_hz, reach, reach, tick)
        agitation = Windowed(partial(_agitation, tick, draw), rate_hz, reach, reach, tick)
        grain = GaussianNoise(draw.rng, _grain_colour(rate_hz))
        return Parallel(
            np.add,
            Series(swing, Parallel(np.add, Series(), _distortion(rate_hz, factor, draw))),
            Series(agitation, Pointwise(lambda size: size * grain.take(len(size)))),
        )


def _loudness(samples: Samples, tick: int) -> NDArray[np.float64]:
    """At each tick, the level without any DC offset: 0 at the nominal level, 1 a span above."""
    means = samples.reshape(-1, tick) @ np.full(tick, 1 / tick, np.float32)
    power = np.convolve(tick_powers(samples, tick), _ENVELOPE, "same")
    power -= np.convolve(means, _ENVELOPE, "same") ** 2
    return (10 * np.log10(np.maximum(power, 1e-20)) + FULL_SCALE_DB - NOMINAL_DB) / SPAN_DB


def _swing(rate_hz: int, tick: int, draw: Draw, samples: Samples) -> Samples:
    """The sound with the gain and the resonance that its level gives it."""
    loudness = _loudness(samples, tick)
    gain = 10 ** (_gain_db(loudness, draw) / 20)
    peak = 10 ** (draw["resonance_db"] * loudness.clip(-1, 1.25) / 20) - 1
    ringing = Filtering(rate_hz, (_resonance(draw["resonance_hz"], rate_hz),))
    swing = samples * glide(gain, tick, len(samples))
    swing += ringing.process(samples, last=True) * glide(gain * peak, tick, len(samples))
    return swing


def _agitation(tick: int, draw: Draw, samples: Samples) -> Samples:
    """The grain's RMS. It follows the granules' motion, but falls more slowly than that does."""
    loudness = _loudness(samples, tick)
    motion_db = SPAN_DB * loudness + _gain_db(loudness, draw)
    # Our choice: 0.8 dB for each dB, so that faint speech is the grainier.
    level_dbov = NOMINAL_DB - FULL_SCALE_DB + draw["grain_db"] + 0.8 * motion_db
    return glide(10 ** (level_dbov / 20), tick, len(samples))


def _distortion(rate_hz: int, factor: int, draw: Draw) -> Processor:
    """What the varying resistance adds to the swing."""
    limit, depth, makeup, harmonic_db = _curve(draw["overload_db"], draw["second_harmonic_db"])
    draw["achieved_second_harmonic_db"] = harmonic_db
    up, down = _changes_of_rate(rate_hz, raised_rate_hz(rate_hz, factor))

    def added(swing: Samples) -> Samples:
        current = _current(swing, limit, depth)
        current *= np.float32(makeup)
        return np.subtract(current, swing, out=current)

    return Series(Filtering(rate_hz, (up,)), Pointwise(added), Filtering(down.rate_hz, (down,)))


def _gain_db(loudness: NDArray[np.float64], draw: Draw) -> NDArray[np.float64]:
    """Smooth through 0 dB at the nominal level; the faint loss levels off at twice its value."""
    faint, loud = np.maximum(-loudness, 0), np.maximum(loudness, 0)
    lost_db = draw["faint_loss_db"] * 2 * faint**2 / (1 + faint**2)
    return -lost_db - draw["compression_db"] * np.where(loud < 1, loud**1.5, loud)


def _current(swing: Samples, limit: float, depth: float) -> Samples:
    """limit s / (1 - depth s), with s = tanh(swing / limit). It works in place, at a high rate."""
    moved = swing * np.float32(1 / limit)
    np.tanh(moved, out=moved)
    resistance = moved * np.float32(-depth / limit)
    resistance += np.float32(1 / limit)
    return np.divide(moved, resistance, out=moved)


@lru_cache(maxsize=16)
def _curve(overload_db: float, second_harmonic_db: float) -> tuple[float, float, float, float]:
    """The limit, the depth and gain that give a nominal tone its harmonic and its own level, and
    the harmonic that it then has."""
    limit, amplitude = sine_amplitude(overload_db), sine_amplitude(NOMINAL_DB)
    tone = (amplitude * np.sin(np.linspace(0, 2 * np.pi, 64, endpoint=False))).astype(np.float32)
    # The depth stays under 1, where the resistance would vanish.
    depths = np.linspace(0, 0.85, 35)
    harmonics = np.abs(np.fft.rfft([_current(tone, limit, depth) for depth in depths])) / 32
    ratios = harmonics[:, 2] / harmonics[:, 1]
    depth = float(np.interp(10 ** (second_harmonic_db / 20), ratios, depths))
    makeup = float(amplitude / np.interp(depth, depths, harmonics[:, 1]))
    return limit, depth, makeup, min(second_harmonic_db, 20 * math.log10(ratios[-1]))


@lru_cache(maxsize=16)
def _resonance(centre_hz: float, rate_hz: int) -> Filter:
    """A bell about an octave and a half wide."""
    octaves = np.log2(np.maximum(gain_grid_hz(rate_hz, 62.5), 1) / centre_hz)
    return from_gains(np.exp(-0.5 * (octaves / 0.6) ** 2), rate_hz)


@lru_cache(maxsize=16)
def _changes_of_rate(rate_hz: int, inner_hz: int) -> tuple[Filter, Filter]:
    """Up, and down through the line's coupling, which blocks rectified current.

    The coupling subtracts a local mean. Doing so within the same taps adds little latency.
    """
    share = distortion_share(rate_hz)
    down = resampler(inner_hz, rate_hz, share)
    mean = np.hanning(2 * round(inner_hz / _COUPLING_HZ / 2) + 1)
    half = max(down.delay, len(mean) // 2)
    taps = np.pad(down.taps, half - down.delay)
    taps -= np.pad(mean, half - len(mean) // 2) * (taps.sum() / mean.sum())
    return resampler(rate_hz, inner_hz, share), Filter(taps, half, inner_hz, down.out_rate_hz)


@lru_cache(maxsize=16)
def _grain_colour(rate_hz: int) -> Filter:
    """The 1/f noise of the granules, through the coupling."""
    hz = gain_grid_hz(rate_hz)
    colour = fade(hz / (2 * _COUPLING_HZ)) / np.sqrt(1 + hz / 500)
    # Unit power in the telephone band's 4 kHz, so that the grain is the same at every rate.
    colour /= np.sqrt(np.mean(np.where(hz <= 4000, colour**2, 0)))
    return from_gains(colour, rate_hz)
