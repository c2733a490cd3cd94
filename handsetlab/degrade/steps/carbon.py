import math
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Annotated

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.envelopes import glide, tick_powers
from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter, excerpt
from handsetlab.audio.gaussian import gaussian_noise
from handsetlab.audio.levels import FULL_SCALE_DB, sine_amplitude
from handsetlab.audio.limiting import tanh
from handsetlab.audio.oversampling import MAX_FACTOR, oversampled
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fade
from handsetlab.degrade.step import Draw, Step
from handsetlab.degrade.strength import Strength, Within

NOMINAL_DB = 88.0
SPAN_DB = 20.0
"""Each strength is what happens this far from the nominal level: at 68 dB or at 108 dB."""

_TICK_S = 0.002
_ENVELOPE_TICKS = 11
_SHAPING_RATE_HZ = 32_000
_BLOCK_TICKS = 1 << 14
_MARGIN_TICKS = 64


@dataclass(frozen=True, kw_only=True)
class Carbon(Step):
    """A parametric carbon-button microphone: flat, with 0 dB of gain, for a tone at 88 dB.

    It follows the sound level over about 10 ms. Faint sound fails to move the granules, and loses
    `faint_loss_db` at 68 dB. Loud sound is compressed, by `compression_db` at 108 dB. The
    diaphragm's peak at `resonance_hz` grows by `resonance_db` from 88 to 108 dB and shrinks as much
    towards 68. The current through a varying resistance, s / (1 - m s), is lopsided, with its
    second harmonic at `second_harmonic_db` for an 88 dB tone; the swing s is limited softly at
    `overload_db`. The granules add noise `grain_db` under the signal at 88 dB.
    """

    kind = "carbon"
    second_harmonic_db: Annotated[Strength, Within(-120, -10)] = -26.0
    compression_db: Annotated[Strength, Within(0, 18)] = 5.0
    faint_loss_db: Annotated[Strength, Within(0, 30)] = 5.0
    overload_db: Annotated[Strength, Within(85, 140)] = 102.0
    resonance_hz: Annotated[Strength, Within(200, 8000)] = 2000.0
    resonance_db: Annotated[Strength, Within(-20, 20)] = -5.0
    grain_db: Annotated[Strength, Within(-200, 0)] = -30.0
    oversample: Annotated[int, Within(1, MAX_FACTOR)] | None = None

    def apply(self, audio: Audio, draw: Draw) -> Audio:
        tick = round(_TICK_S * audio.rate_hz)
        block, margin = _BLOCK_TICKS * tick, _MARGIN_TICKS * tick
        factor = self.oversample or max(2, math.ceil(_SHAPING_RATE_HZ / audio.rate_hz))
        out = np.empty_like(audio.samples)
        for start in range(0, len(audio), block):
            kept = out[start : start + block]
            span = excerpt(
                audio.samples, start - margin, start + -(-len(kept) // tick) * tick + margin
            )
            kept[:] = _button(audio.with_samples(span), tick, factor, draw)[
                margin : margin + len(kept)
            ]
        return audio.with_samples(out)


def _button(audio: Audio, tick: int, factor: int, draw: Draw) -> Samples:
    smoothly = partial(glide, tick=tick, length=len(audio))
    window = np.hanning(_ENVELOPE_TICKS + 2)[1:-1]
    power = np.convolve(tick_powers(audio.samples, tick), window / window.sum(), "same")
    loudness = (10 * np.log10(power + 1e-20) + FULL_SCALE_DB - NOMINAL_DB) / SPAN_DB
    gain = 10 ** (_gain_db(loudness, draw) / 20)
    peak = 10 ** (draw["resonance_db"] * loudness.clip(-1, 1.25) / 20) - 1
    ringing = _resonance(draw["resonance_hz"], audio.rate_hz)(audio).samples
    swing = audio.samples * smoothly(gain) + ringing * smoothly(gain * peak)

    limit, depth, makeup, harmonic_db = _curve(draw["overload_db"], draw["second_harmonic_db"])
    draw["achieved_second_harmonic_db"] = harmonic_db

    def distortion(samples: Samples) -> Samples:
        return _current(samples, limit, depth) * makeup - samples

    added = oversampled(audio.with_samples(swing), factor, distortion).samples
    # The noise follows the granules' motion, but falls more slowly than the signal does.
    nominal_rms = 10 ** ((NOMINAL_DB - FULL_SCALE_DB) / 20)
    agitation = nominal_rms * (np.sqrt(power) * gain / nominal_rms) ** 0.8
    grain = gaussian_noise(draw.rng, len(audio))
    grain *= smoothly(agitation * 10 ** (draw["grain_db"] / 20))
    coupling, grain_colour = _line_filters(audio.rate_hz)
    swing += coupling(audio.with_samples(added)).samples
    return swing + grain_colour(audio.with_samples(grain)).samples


def _gain_db(loudness: NDArray[np.float64], draw: Draw) -> NDArray[np.float64]:
    """Smooth through 0 dB at the nominal level; the faint loss levels off at twice its value."""
    faint, loud = np.maximum(-loudness, 0), np.maximum(loudness, 0)
    lost_db = draw["faint_loss_db"] * 2 * faint**2 / (1 + faint**2)
    return -lost_db - draw["compression_db"] * np.where(loud < 1, loud**1.5, loud)


def _current(swing: Samples, limit: float, depth: float) -> Samples:
    moved = tanh(swing, 1 / limit)
    return moved * np.float32(limit) / (1 - np.float32(depth) * moved)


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
def _line_filters(rate_hz: int) -> tuple[Filter, Filter]:
    """The line's coupling, which blocks rectified current, and the 1/f colour of the granules."""
    hz = gain_grid_hz(rate_hz)
    coupling = fade(hz / 150)
    colour = coupling / np.sqrt(1 + hz / 500)
    # Unit power in the telephone band's 4 kHz, so that the grain is the same at every rate.
    colour /= np.sqrt(np.mean(np.where(hz <= 4000, colour**2, 0)))
    return from_gains(coupling, rate_hz), from_gains(colour, rate_hz)
