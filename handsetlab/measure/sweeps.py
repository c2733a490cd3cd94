"""Sweeps: the response with harmonics kept out of it, and the harmonics against frequency.

Deconvolution gathers the fundamental into one impulse response. A rising sweep's harmonics reach
each frequency sooner than the fundamental does, so they land before it and a window shuts them out.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.filter_design import FLAT_SHARE
from handsetlab.audio.levels import decibels, sine_amplitude
from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio
from handsetlab.audio.spectra import fade, fast_size
from handsetlab.measure.results import HarmonicCurve, MeasuredResponse, rounded
from handsetlab.measure.signals import EXPSWEEP_HZ, EXPSWEEP_RISE_S, Signal
from handsetlab.measure.tones import CutShortError, NotFoundError

Floats = NDArray[np.float64]

RESPONSE_HZ = np.arange(100.0, 3901.0, 12.5)
CURVE_HZ = 100 * 2 ** (np.arange(126) / 24)
CURVE_ORDERS = (1, 2, 3, 4, 5)
# No telephone passes more, and above it there is only noise to gather.
_HIGHEST_HARMONIC_HZ = 5000.0
# The window on the response. It ends before the exponential sweep's fifth harmonic meets its
# fourth, and holds a telephone filter's ringing.
_BEFORE_S, _AFTER_S = 0.04, 0.12
# A sweep passes each frequency quickly, so its readings need more room over the noise than a tone.
READABLE_DB = 20.0
# Gaussian noise does not reach nine standard deviations.
_PROMINENCE = 9.0
# How far under the fundamental a sweep's own start and end still leak into a harmonic's window.
_LEAKAGE_DB = 80.0


@dataclass(frozen=True)
class ImpulseResponse:
    """A deconvolved recording, which wraps round, and the place of its main peak."""

    samples: Floats
    rate_hz: int
    peak: int

    @classmethod
    def of(cls, spectrum: NDArray[np.complex128], size: int, rate_hz: int) -> "ImpulseResponse":
        samples = np.fft.irfft(spectrum, size)
        peak = int(np.argmax(np.abs(samples)))
        found = cls(samples, rate_hz, peak)
        if not abs(samples[peak]) > _PROMINENCE * np.std(found.span(-1.0, 1.0)):
            cause = "no sweep stands out of the noise" if samples.any() else "it is silent"
            raise NotFoundError(f"{cause}.")
        return found

    def delay_s(self, recorded: Audio) -> float:
        is_early = self.peak > len(recorded)
        return (self.peak - len(self.samples) if is_early else self.peak) / self.rate_hz

    def span(self, start_s: float, end_s: float) -> Floats:
        """The samples between two times, counted from the peak."""
        lags = np.arange(round(start_s * self.rate_hz), round(end_s * self.rate_hz))
        return self.samples[(self.peak + lags) % len(self.samples)]

    @staticmethod
    def window(times_s: Floats, before_s: float, after_s: float) -> Floats:
        """One over the inner half of each side of time zero, then fading to nothing."""
        outward = np.maximum(-times_s / before_s, times_s / after_s)
        return fade(2 * (1 - outward))

    def gain_db(self, frequencies_hz: Floats, centre_s: float = 0.0) -> Floats:
        part = self.span(centre_s - _BEFORE_S, centre_s + _AFTER_S)
        part *= self.window(np.arange(len(part)) / self.rate_hz - _BEFORE_S, _BEFORE_S, _AFTER_S)
        size = fast_size(self.rate_hz)
        gains_db = decibels(np.abs(np.fft.rfft(part, size)) ** 2)
        return np.interp(frequencies_hz, np.fft.rfftfreq(size, 1 / self.rate_hz), gains_db)

    def noise_db(self, frequencies_hz: Floats, centre_s: float) -> Floats:
        """The gain in a window that holds only noise, averaged over neighbouring frequencies."""
        nearby_hz = np.clip(frequencies_hz[:, None] + np.arange(-120, 121, 5), 20, None)
        return decibels(np.mean(10 ** (self.gain_db(nearby_hz, centre_s) / 10), axis=1))


def _seconds_to_hold(*parts: Audio) -> int:
    return fast_size(math.ceil(sum(part.duration_s for part in parts) + 1))


def deconvolve(sent: Audio, recorded: Audio) -> ImpulseResponse:
    """The impulse response at the recording's rate, over the frequencies that were sent.

    H = Y X* / (|X|^2 + e), where e is small inside the swept range and large outside it (Kirkeby
    and Nelson, "Digital filter design for inversion problems in sound reproduction", 1999).
    Transforms of equal duration have equal bins, so neither signal needs resampling.
    """
    seconds = _seconds_to_hold(sent, recorded)
    size = seconds * recorded.rate_hz
    spectrum = _transform(recorded, seconds)
    stimulus = _transform(sent, seconds)[: len(spectrum)]
    power = np.abs(stimulus) ** 2
    spectrum[: len(power)] *= stimulus.conj() / (power + _regulariser(power, seconds))
    spectrum[len(power) :] = 0
    return ImpulseResponse.of(spectrum, size, recorded.rate_hz)


def swept_range_hz(sent: Audio) -> tuple[float, float]:
    """The frequencies that a stimulus covers."""
    seconds = _seconds_to_hold(sent)
    return _range_hz(np.abs(_transform(sent, seconds)) ** 2, seconds)


def _transform(audio: Audio, seconds: int) -> NDArray[np.complex128]:
    samples = audio.samples.astype(float)
    return np.fft.rfft(samples - samples.mean(), seconds * audio.rate_hz) / audio.rate_hz


def _range_hz(power: Floats, seconds: int) -> tuple[float, float]:
    # Half way between the spectra of a linear and an exponential sweep, both are nearly level.
    tilted = power * np.sqrt(np.arange(len(power)))
    by_power = np.sort(tilted)
    typical = by_power[np.searchsorted(np.cumsum(by_power), by_power.sum() / 2)]
    # 15 dB down is past the ripple of a sweep's spectrum, and on the steep edge beyond its ends.
    strong = np.flatnonzero(tilted >= typical / 30)
    return float(strong[0] / seconds), float(strong[-1] / seconds)


def _regulariser(power: Floats, seconds: int) -> Floats:
    """Next to nothing inside the range that was sent; outside, enough to keep noise down."""
    low_hz, high_hz = _range_hz(power, seconds)
    frequencies_hz = np.arange(len(power)) / seconds
    usual = np.median(power[round(low_hz * seconds) : round(high_hz * seconds) + 1])
    outside = np.maximum(frequencies_hz - high_hz, 4 * (low_hz - frequencies_hz)) / 50
    return usual * (1e-5 + np.clip(outside, 0, 1) ** 2) + 1e-300


def require_whole(delay_s: float, sent: Audio, recorded: Audio, slack_s: float = 0.02) -> None:
    lost_s = max(-delay_s, delay_s + sent.duration_s - recorded.duration_s)
    if lost_s > slack_s:
        end = "start" if -delay_s == lost_s else "end"
        raise CutShortError(
            f"{lost_s:.2f} s at the {end} of the signal is not in the recording. "
            "Record from before it starts until after it has ended."
        )


def analyse_sweep(recorded: Audio, signal: Signal) -> tuple[MeasuredResponse, ImpulseResponse]:
    """The response along a sweep, whatever the rate, delay and polarity. Drift does not move it."""
    sent = signal.audio()
    impulse = deconvolve(sent, recorded)
    delay_s = impulse.delay_s(recorded)
    # A recorder that stops with the player loses the top of the sweep, and the rest still holds.
    require_whole(delay_s, sent, recorded, slack_s=0.15 if delay_s > 0 else 0.02)
    heard = min(1.0, (recorded.duration_s - delay_s) / sent.duration_s)
    reached_hz = 4000 * (heard if signal.kind != "expsweep" else 80 ** (heard - 1)) - 99
    frequencies_hz = RESPONSE_HZ[min(reached_hz, 0.475 * recorded.rate_hz) >= RESPONSE_HZ]
    # Noise is read after the response has died away, or before it where the recording ends first.
    late_db, early_db = (impulse.noise_db(frequencies_hz, centre) for centre in (0.25, -0.25))
    noise_db = np.where(frequencies_hz < 3000, late_db, np.maximum(late_db, early_db))
    response = MeasuredResponse(
        input_db=signal.level_db,
        frequency_hz=rounded(frequencies_hz),
        gain_db=rounded(impulse.gain_db(frequencies_hz)),
        noise_db=rounded(noise_db),
    )
    return response, impulse


def analyse_expsweep(recorded: Audio, signal: Signal) -> list[HarmonicCurve]:
    """Each harmonic against the input's frequency, by the sweep's analytic inverse.

    For a sweep from f0 with rise time L, harmonic k comes L ln(k) ahead of the fundamental (Farina,
    "Simultaneous measurement of impulse response and distortion with a swept-sine technique",
    2000). The inverse is 2 sqrt(f / L) exp(i (pi / 4 - 2 pi f L (1 - ln(f / f0)))) (Novak, Lotton
    and Simon, "Synchronized swept-sine: theory, application, and implementation", 2015). As with
    tones, a harmonic is at the floor where it is under the noise of the whole telephone band.
    """
    sent, rise_s = signal.audio(), EXPSWEEP_RISE_S
    seconds = _seconds_to_hold(sent, recorded)
    spectrum = _transform(recorded, seconds)
    hz = np.maximum(np.arange(len(spectrum)) / seconds, 1e-9)
    phase = np.pi / 4 - 2 * np.pi * hz * rise_s * (1 - np.log(hz / EXPSWEEP_HZ[0]))
    kept = np.clip((1.2 * _HIGHEST_HARMONIC_HZ - hz) / 500, 0, 1)
    spectrum *= 2 * np.sqrt(hz / rise_s) * np.exp(1j * phase) * kept
    spectrum /= sine_amplitude(signal.level_db)
    impulse = ImpulseResponse.of(spectrum, seconds * recorded.rate_hz, recorded.rate_hz)
    require_whole(impulse.delay_s(recorded), sent, recorded)

    top_hz = min(FLAT_SHARE * recorded.rate_hz / 2, _HIGHEST_HARMONIC_HZ)
    gap_s = -rise_s * math.log(2) * 0.55
    band_hz = np.arange(TELEPHONE_BAND_HZ[0], min(TELEPHONE_BAND_HZ[1], top_hz), 10)
    # The window lasts this long, and the sweep spends rise_s / f seconds on each hertz.
    window_s = 0.6875 * (_BEFORE_S + _AFTER_S)
    density = 10 ** (impulse.gain_db(band_hz, gap_s) / 10) * rise_s / band_hz / window_s
    floor_db = float(decibels(10 * density.sum()))
    fundamental_db = impulse.gain_db(CURVE_HZ)
    curves = []
    for order in CURVE_ORDERS:
        inputs_hz = CURVE_HZ[order * CURVE_HZ <= top_hz]
        gain_db = impulse.gain_db(order * inputs_hz, -rise_s * math.log(order))
        # Above the sweep's top, the gap holds the click of its end.
        hidden_db = impulse.noise_db(np.minimum(order * inputs_hz, 3800), gap_s) + READABLE_DB
        hidden_db = np.maximum(hidden_db, fundamental_db.max() - _LEAKAGE_DB)
        curves.append(
            HarmonicCurve(
                input_db=signal.level_db,
                order=order,
                frequency_hz=rounded(inputs_hz),
                level_db=rounded(signal.level_db + gain_db),
                at_floor=(gain_db <= np.maximum(hidden_db, floor_db)).tolist(),
                resolved=(gain_db > hidden_db).tolist(),
            )
        )
    return curves
