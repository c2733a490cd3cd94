"""Discontinuous transmission for codecs that have none of their own.

A voice detector finds the pauses. As with the payload of RFC 3389, all that is kept of a pause is
its level and a linear predictor's spectrum, from which the far end makes noise. The detector and
its numbers are ours; the timing of updates is AMR's.
"""

from collections import deque

import numpy as np

from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import fade, frames, irfft, rfft

FRAME_S = 0.02
_UPDATE_FRAMES = 8
"""The noise is described this often, from this many frames. So that those hold no speech, this is
also how long the detector hangs on after it."""
_FLOOR_FRAMES = 75  # 1.5 s, within which a talker nearly always pauses
_OVER_FLOOR = 10 ** (7 / 10)  # frames of steady noise scatter by less than this
# A steady tone or a held vowel sets its own floor. So a pause must also be 20 dB under the
# loudest frame yet, or be too faint for speech on a call.
_UNDER_LOUDEST = 10 ** (-20 / 10)
_FAINT_POWER = 10 ** (-50 / 10)
# That of the narrowband codecs' own predictors.
_ORDER = 10
_CROSS_FADE_S = 0.002


class ComfortNoise:
    """Call it on whole frames, to get them with comfort noise in the pauses.

    `paused` says of each frame so far whether it was replaced.
    """

    def __init__(self, rate_hz: int, rng: np.random.Generator) -> None:
        self.frame = round(FRAME_S * rate_hz)
        self.paused = bytearray()
        self._powers: deque[float] = deque(maxlen=_FLOOR_FRAMES)
        self._recent: deque[Samples] = deque(maxlen=_UPDATE_FRAMES)
        self._loudest, self._offset, self._quiet_frames = 0.0, 0.0, 0
        self._white = GaussianNoise(rng)
        self._envelope = np.zeros(self.frame + 1, np.float32)
        self._tail = np.zeros(self.frame, np.float32)
        # Halves of this window add up in power, as overlapping pieces of noise do.
        self._window = np.sin(np.pi / 2 * (np.arange(2 * self.frame) + 0.5) / self.frame)
        self._entering = fade(np.arange(self.frame) / (_CROSS_FADE_S * rate_hz))

    def __call__(self, samples: Samples) -> Samples:
        heard = samples.reshape(-1, self.frame).copy()
        for frame, out in zip(frames(samples, self.frame, self.frame), heard, strict=True):
            self._recent.append(frame)
            self._quiet_frames = self._quiet_frames + 1 if self._is_quiet(frame) else 0
            pause = self._quiet_frames >= _UPDATE_FRAMES
            was_pause = bool(self.paused and self.paused[-1])
            if pause and self._quiet_frames % _UPDATE_FRAMES == 0:
                recent = np.concatenate(self._recent)
                self._envelope = _predicted_gains(recent, 2 * self.frame)
                self._offset = float(recent.mean())
            if pause and was_pause:
                out[:] = self._noise()
            elif pause:
                self._noise()  # only for its tail
                out += self._entering * (self._noise() - frame)
            elif was_pause:
                out += (1 - self._entering) * (self._noise() - frame)
            self.paused.append(pause)
        return heard.reshape(-1)

    def _is_quiet(self, frame: Samples) -> bool:
        # Differencing takes out an offset and rumble, whose power swings from frame to frame.
        slope = frame[1:] - frame[:-1]
        self._powers.append(float(slope.dot(slope)))
        power = float(frame.var())
        self._loudest = max(self._loudest, power)
        return self._powers[-1] <= _OVER_FLOOR * min(self._powers) and power <= max(
            _UNDER_LOUDEST * self._loudest, _FAINT_POWER
        )

    def _noise(self) -> Samples:
        size = 2 * self.frame
        piece = irfft(rfft(self._white.take(size)) * self._envelope, size) * self._window
        noise, self._tail = self._tail + piece[: self.frame], piece[self.frame :]
        # Without the input's DC offset, each end of a pause would be a thump.
        return noise + self._offset


def _predicted_gains(samples: Samples, size: int) -> Samples:
    """The gains, for a transform of `size`, that give unit white noise the power of `samples` and
    the spectrum of their linear predictor: 1 / |A|, with A from the Yule-Walker equations."""
    centred = samples.astype(np.float64) - samples.mean()
    lags = np.arange(_ORDER + 1)
    correlation = np.correlate(np.pad(centred, (0, _ORDER)), centred) / len(centred)
    if correlation[0] == 0:
        return np.zeros(size // 2 + 1, np.float32)
    # A trace of white noise keeps the equations well conditioned.
    toeplitz = correlation[np.abs(lags[1:, None] - lags[1:])] + 1e-5 * correlation[0] * np.eye(
        _ORDER
    )
    predictor = np.linalg.solve(toeplitz, correlation[1:])
    power = np.abs(np.fft.rfft([1, *-predictor], size)) ** -2
    mean_power = (power[1:] + power[:-1]).mean() / 2
    return np.sqrt(power * correlation[0] / mean_power).astype(np.float32)
