"""Scores of signal quality: each sentence as it was heard, against the same sentence clean.

Both are compared at the clean speech's rate, so a band that the channel lost counts as lost.
"""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from handsetlab.audio.filter_design import resample
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import fast_size
from handsetlab.recognize.interface import Judge
from handsetlab.runtime.errors import HandsetlabError, import_extra

# A real call is seldom a second late, and half a minute of it shows by how much.
_MAX_DELAY_S, _SEARCHED_S = 1.0, 30.0
# Within this of no delay, a peak of the correlation is a filter's phase, and is left as it is.
_IN_STEP_S = 0.001


@dataclass(frozen=True)
class Quality(Judge[Audio]):
    """A condition's figure is the mean of its sentences' scores, which lie within `bounds`.

    A sentence of over `longest_s` is scored in equal parts, and gets the mean of those with speech.
    """

    bounds: ClassVar[tuple[float, float]]
    longest_s: ClassVar[float] = math.inf
    needs_clean = True

    @property
    def name(self) -> str:
        return self.measure

    def features(self, audios: Sequence[Audio]) -> Sequence[Audio]:
        return audios

    def rate_for(self, clean_rate_hz: int) -> int:
        return clean_rate_hz

    @abstractmethod
    def compare(self, clean: Samples, heard: Samples, rate_hz: int) -> float | None:
        """The score of two signals that are in step; None if `clean` has too little speech."""

    def mark(self, heard: Audio, clean: Audio | None, text: str | None) -> Sequence[float]:
        assert clean is not None
        rate_hz = self.rate_for(clean.rate_hz)
        sent, received = (resample(audio, rate_hz).samples for audio in (clean, heard))
        delay = _delay(sent, received, rate_hz)
        received = excerpt(received, delay, delay + len(sent))
        count = max(1, math.ceil(clean.duration_s / self.longest_s))
        parts = zip(np.array_split(sent, count), np.array_split(received, count), strict=True)
        # A channel that delivers silence gets the worst score: leaving it out would flatter it.
        scores = [
            self.compare(before, after, rate_hz) if after.any() else self.bounds[0]
            for before, after in parts
            if before.any()
        ]
        if not (found := [score for score in scores if score is not None]):
            raise HandsetlabError(f"it has too little speech for {self.name}.")
        return float(np.clip(np.mean(found), *self.bounds)), 1


@dataclass(frozen=True)
class Stoi(Quality):
    """Short-time objective intelligibility (Taal and others, 2011), by pystoi."""

    measure = "stoi"
    bounds = (0.0, 1.0)
    # pystoi holds about 1.5 MB for each second.
    longest_s = 120.0

    def __post_init__(self) -> None:
        import_extra("pystoi", "quality", "--recognizer stoi")

    def compare(self, clean: Samples, heard: Samples, rate_hz: int) -> float | None:
        from pystoi import stoi

        # It needs 30 frames of speech, 0.4 s. With fewer it warns, and gives a score all the same.
        if len(clean) < 0.4 * rate_hz:
            return None
        with warnings.catch_warnings(record=True, action="always") as caught:
            score = stoi(clean.astype(float), heard.astype(float), rate_hz)
        is_short = any("Not enough STFT frames" in str(warning.message) for warning in caught or ())
        return None if is_short else float(score)


@dataclass(frozen=True)
class SiSdr(Quality):
    """The scale-invariant signal-to-distortion ratio in dB (Le Roux and others, 2019).

    With s the clean and y the heard signal, each less its mean, and a = <y, s> / <s, s>, it is
    10 log10(|a s|^2 / |y - a s|^2).
    """

    measure = "si-sdr"
    # Clean speech would score infinity. 60 dB is far above G.711's 38, the best of any telephone.
    bounds = (-60.0, 60.0)

    def compare(self, clean: Samples, heard: Samples, rate_hz: int) -> float | None:
        sent, received = (side - side.mean(dtype=float) for side in (clean, heard))
        if not sent.any():
            return None
        target = (received @ sent) / (sent @ sent) * sent
        kept, error = target @ target, (received - target) @ (received - target)
        if not (kept and error):
            return self.bounds[1] if kept else self.bounds[0]
        return float(10 * np.log10(kept / error))


@dataclass(frozen=True)
class Pesq(Quality):
    """The listening quality that ITU-T P.862 predicts, by the pesq package.

    It is the wideband score of P.862.2 if the clean speech has 16 kHz or more, and else the
    narrowband score of P.862.1, so that all of a sentence's conditions are on one scale.
    """

    measure = "pesq"
    # The range of the mapping of P.862.2, which holds that of P.862.1.
    bounds = (1.0, 4.65)
    # The ITU's code has room for 50 bursts of speech, and each takes 0.4 s with its pause.
    longest_s = 20.0

    def __post_init__(self) -> None:
        import_extra("pesq", "quality", "--recognizer pesq")

    def rate_for(self, clean_rate_hz: int) -> int:
        return 16_000 if clean_rate_hz >= 16_000 else 8000

    def compare(self, clean: Samples, heard: Samples, rate_hz: int) -> float | None:
        from pesq import BufferTooShortError, NoUtterancesError, pesq

        try:
            return float(pesq(rate_hz, clean, heard, "wb" if rate_hz == 16_000 else "nb"))
        except (BufferTooShortError, NoUtterancesError):
            return None
        except ValueError:
            # Its score is NaN, which it fails to return, if the channel left next to nothing.
            return self.bounds[0]


def _delay(clean: Samples, heard: Samples, rate_hz: int) -> int:
    """By how many samples `heard` is plainly late, as a real recording may be and no chain's is.

    It is the peak of the correlation with the phase transform (Knapp and Carter, 1976).
    """
    first, second = (side[: round(_SEARCHED_S * rate_hz)] for side in (clean, heard))
    reach, near = round(_MAX_DELAY_S * rate_hz), round(_IN_STEP_S * rate_hz)
    size = fast_size(max(len(first), len(second), reach + 1) + reach)
    cross = np.fft.rfft(second, size) * np.fft.rfft(first, size).conj()
    whitened = np.fft.irfft(cross / np.maximum(np.abs(cross), np.finfo(np.float32).tiny), size)
    strength = np.abs(np.concatenate([whitened[-reach:], whitened[: reach + 1]]))
    # An echo can rival the direct sound, and chance reaches five deviations; neither gets this far.
    bar = max(3 * strength[reach - near : reach + near + 1].max(), 10 * whitened.std())
    return int(strength.argmax()) - reach if strength.max() > bar else 0
