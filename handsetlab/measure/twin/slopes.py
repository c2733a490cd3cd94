"""How a handset's output depends on the signals inside it, frame by frame."""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft
from scipy.ndimage import maximum_filter1d

from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames
from handsetlab.degrade.twin.handset import AFTER, BEFORE, SHARES, Handset, Trace
from handsetlab.degrade.twin.parts import RATE_HZ, TICK, Curve, Values, mel
from handsetlab.measure.twin.frames import FRAME, WINDOW, Spectra

FRONT_KNOTS = 22
_TICKS = FRAME // TICK


@cache
def bumps(count: int, size: int) -> Values:
    """Smooth, overlapping bands that sum to one, evenly spaced in mel, over a transform's bins."""
    position = mel(np.fft.rfftfreq(size, 1 / RATE_HZ)) / mel(np.array(RATE_HZ / 2)) * (count - 1)
    distance = np.abs(position - np.arange(count)[:, None])
    splines = np.maximum(0, 1.5 - distance) ** 2 - 3 * np.maximum(0, 0.5 - distance) ** 2
    return splines / splines.sum(axis=0)


@cache
def _transform_by_tick(low: int, high: int) -> Samples:
    """The Fourier transform's matrix over some bins, cut into ticks, as pairs of reals."""
    matrix = np.ascontiguousarray(fft.rfft(np.eye(FRAME, dtype="f"), norm="ortho")[:, low:high])
    return matrix.view(np.float32).reshape(_TICKS, TICK, -1)


@dataclass(frozen=True, eq=False)
class Slopes:
    """Some `rows` of frames of one trace.

    `onward` leads from the handset's inside to the weighted prediction. It is taken as a product
    within each frame, which is near enough to steer by; the loss itself is exact. `shared` keeps
    what other rows of the same trace can use again.
    """

    handset: Handset
    trace: Trace
    rows: NDArray[np.intp]
    bins: slice
    onward: Spectra
    shared: dict[Any, Any]
    coherent: bool = True

    def heard(self, windowed: Samples) -> Spectra:
        return fft.rfft(windowed, norm="ortho")[..., self.bins] * self.onward

    @cached_property
    def predicted(self) -> Spectra:
        """Made like every other column, so that passing gain between parts shows no effect."""
        heard = self.heard(WINDOW * self.framed(self.trace.inner))
        # Where only magnitudes count, turning the output's phase must show no effect either.
        return heard if self.coherent else heard.real.astype(np.complex64)

    def framed(self, samples: Samples) -> Samples:
        return frames(samples, FRAME, FRAME)[self.rows]

    def framed_ticks(self, ticks: Values) -> Samples:
        return ticks[..., self.rows[:, None] * _TICKS + np.arange(_TICKS)].astype(np.float32)

    @staticmethod
    def steepness(curve: Curve | None, samples: Samples) -> Samples:
        if curve is None:
            return np.ones_like(samples)
        return curve.slopes[curve.pieces(samples)] * (np.abs(samples) < curve.reach)

    @cached_property
    def to_bent(self) -> Samples:
        return WINDOW * self.framed(self.trace.controls[AFTER])

    @cached_property
    def to_drive(self) -> Samples:
        return self.to_bent * self.steepness(self.handset.curve, self.framed(self.trace.drive))

    @cached_property
    def to_pushed(self) -> Samples:
        """A joint that has just moved passes on a small change; one that is stuck does not."""
        backlash = self.handset.backlash
        if backlash is None:
            return self.to_drive
        moving = np.abs(self.framed(self.trace.slack)) > 0.999 * backlash.width
        stuck = ~maximum_filter1d(moving, 7, origin=3)
        return self.to_drive * (1 - np.float32(backlash.share) * stuck)

    @cached_property
    def to_sum(self) -> Samples:
        return self.to_pushed * self.framed(self.trace.controls[BEFORE])

    def _to_share(self, feed: int) -> Samples:
        return self.to_bent if self.handset.feeds[feed].bypass else self.to_sum

    def to_feed(self, feed: int) -> Samples:
        return self._to_share(feed) * self.framed(self.trace.controls[SHARES + feed])

    def to_control(self, row: int) -> Samples:
        if row == BEFORE:
            return self.to_pushed * self.framed(self.trace.pushed)
        if row == AFTER:
            return WINDOW * self.framed(self.trace.inner)
        return self._to_share(row - SHARES) * self.framed(self.trace.bent[row - SHARES])

    def by_tick(self, row: int, ticks: Samples) -> Spectra:
        """Columns for changes to a control, given for each tick of each frame."""
        effect = self.to_control(row).reshape(-1, _TICKS, TICK).transpose(1, 0, 2)
        parts = effect @ _transform_by_tick(self.bins.start, self.bins.stop)
        sums = ticks.transpose(1, 0, 2) @ parts.transpose(1, 0, 2)
        return sums.view(np.complex64).transpose(1, 0, 2) * self.onward

    @cached_property
    def subbands(self) -> Samples:
        """The direct feed in each band, then the same a quarter of a cycle ahead."""
        spectrum = fft.rfft(self.framed(self.trace.direct))
        bands = bumps(FRONT_KNOTS, FRAME)[:, None, :]
        return fft.irfft(np.concatenate([bands, 1j * bands]).astype(np.complex64) * spectrum)
