"""The band in which a real channel carries speech, found from the same sentences clean."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from handsetlab.audio.signal import TELEPHONE_BAND_HZ, Audio, Band, common_band
from handsetlab.audio.spectra import frames, power_spectra
from handsetlab.corpus.split import Sentence
from handsetlab.recognize.filterbank import TOP_HZ
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.sequences import spread

Powers = NDArray[np.float64]

_SENTENCES, _SECONDS = 16, 20
_FRAMES_PER_S, _WINDOW_S = 100, 0.04
_MIDDLE_HZ = (500.0, 2500.0)
# A telephone has fallen by this much an octave under its band and an eighth over it.
_GONE_DB = -15
_UNDER, _OVER = 0.5, 1.125
_NARROWBAND_TOP_HZ = 4000.0


def carried_band(sentences: Sequence[Sentence], nominal_hz: Band | None) -> Band | None:
    """The narrowest likely band outside which the second corpus has lost the first's speech.

    Its edges are those of `nominal_hz` or of a telephone. None if nothing is lost.
    """
    pairs = []
    for sentence in spread([paired for paired in sentences if all(paired.recordings)], _SENTENCES):
        with suppress(HandsetlabError):  # The study reports a bad file when its turn comes.
            clean, real = (
                _spectrogram(spoken.read()) for spoken in filter(None, sentence.recordings)
            )
            pairs += _matched(clean, real)
    bands = [TELEPHONE_BAND_HZ, nominal_hz or TELEPHONE_BAND_HZ]
    if not pairs:
        return common_band(bands)
    lows_hz = [low for low, _ in bands if low and _is_gone(pairs, (0, _UNDER * low))]
    highs_hz = [
        high
        for high in (*(high for _, high in bands), _NARROWBAND_TOP_HZ)
        if _is_gone(pairs, (_OVER * high, TOP_HZ))
    ]
    if not (lows_hz or highs_hz):
        return None
    return max(lows_hz, default=0.0), min(highs_hz, default=TOP_HZ)


def _spectrogram(audio: Audio) -> Powers:
    """Powers shaped (frames, bins), with the same times and frequencies at every rate."""
    samples = audio.samples[: _SECONDS * audio.rate_hz]
    length = round(_WINDOW_S * audio.rate_hz)
    if len(samples) < 2 * length:
        raise HandsetlabError("too short.")
    starts = np.arange(0, len(samples) - length, audio.rate_hz / _FRAMES_PER_S).astype(int)
    return power_spectra(frames(samples - samples.mean(), length, 1)[starts]).astype(float)


def _power_in(spectrogram: Powers, band_hz: Band) -> Powers:
    low, high = (round(edge * _WINDOW_S) for edge in band_hz)
    return spectrogram[:, low : high + 1].sum(axis=1)


def _matched(clean: Powers, real: Powers) -> list[tuple[Powers, Powers]]:
    """The two in step and at one level in mid-band; nothing if they have no speech in common."""
    sent, got = (np.sqrt(_power_in(side, _MIDDLE_HZ)) for side in (clean, real))
    delay = int(np.correlate(got - got.mean(), sent - sent.mean(), "full").argmax()) + 1 - len(sent)
    clean, real = clean[max(0, -delay) :], real[max(0, delay) :]
    clean, real = clean[: len(real)], real[: len(clean)]
    if len(clean) < 2:
        return []
    shared, own = _covariances(clean, real, _MIDDLE_HZ)
    return [(clean / np.sqrt(own), real * np.sqrt(own) / shared)] if shared > 0 else []


def _covariances(clean: Powers, real: Powers, band_hz: Band) -> tuple[float, float]:
    """Of the clean power with the real, and with itself. Their ratio is the gain to speech, and
    noise adds nothing to it, since noise does not rise and fall with the speech."""
    sent = _power_in(clean, band_hz)
    sent = sent - sent.mean()
    return float(sent @ _power_in(real, band_hz)), float(sent @ sent)


def _is_gone(pairs: Sequence[tuple[Powers, Powers]], band_hz: Band) -> bool:
    found = [_covariances(clean, real, band_hz) for clean, real in pairs]
    gains = [shared / own for shared, own in found if own > 0]
    # Loud noise scatters the gains about zero, so speech must show in most of the sentences.
    return bool(gains) and bool(np.quantile(gains, 0.25) < 10 ** (_GONE_DB / 10))
