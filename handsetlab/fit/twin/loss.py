"""What a fit minimises."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from handsetlab.audio.signal import Samples
from handsetlab.fit.twin.frames import BANDS, Spectra, power, total

_NEGLIGIBLE = 0.003
"""An error this far under a cell's own power is not worth trading for any other."""
_INAUDIBLE = 3e-6
"""Nor is one this far under the loudest cell of its passage."""
# Of the whole row's error. More would let the loudest formant decide the fit.
_WAVEFORM_WEIGHT = 0.3
_BAND_WEIGHTS = (np.sqrt(BANDS.sum(axis=0)) / np.sqrt(BANDS.sum(axis=0)).sum()).astype(np.float32)
_ABOVE_RUMBLE = (np.arange(BANDS.shape[1]) > 0).astype(np.float32)


@dataclass(frozen=True, eq=False)
class Target:
    """The real side's spectra, shaped (rows, frames, bins), and its power in each mel band.

    Where a row is `in_phase`, the loss is the mean log power of the error in cells of a frame and a
    band: the likelihood under noise of unknown power in each cell. A valley between formants thus
    counts as much as a peak, and crackle and dropouts count little. The log power of the whole
    row's error is added, for the waveform's sake. Elsewhere the error is between log spectra, and
    an `in_phase` between 0 and 1 mixes the two.
    """

    real: Spectra
    bands: Samples
    counted: Samples
    peak: Samples
    noise: Samples
    in_phase: Samples

    def _waveform_terms(self, error: Spectra) -> tuple[float, Samples]:
        """The loss, and the weight of each squared error in it."""
        counted = self.counted * self.in_phase
        errors = power(error) @ BANDS
        cells = errors + _NEGLIGIBLE * self.bands + self.floor
        frames = counted.sum(axis=1, keepdims=True)
        audible = (errors + 1e-6 * self.bands + 1e-3 * self.floor) * counted @ _ABOVE_RUMBLE
        whole = audible.sum(axis=1)[:, None, None] + 1e-30
        loss = (np.log(cells) @ _BAND_WEIGHTS * counted[..., 0]).sum(dtype=float)
        loss += _WAVEFORM_WEIGHT * (frames * np.log(whole)).sum(dtype=float)
        weights = counted * (
            _BAND_WEIGHTS / cells + _WAVEFORM_WEIGHT * frames / whole * _ABOVE_RUMBLE
        )
        return float(loss), weights @ BANDS.T

    def _spectral_terms(self, predicted: Spectra) -> tuple[float, Samples, Samples]:
        """A Charbonnier loss; and by each band's power, its slope and its curvature's root."""
        counted = self.counted * (1 - self.in_phase) / np.float32(BANDS.shape[1])
        made = power(predicted) @ BANDS + self.noise + 10 * self.floor
        error = np.log(made / (self.bands + 10 * self.floor))
        size = np.sqrt(error * error + 1)
        weights = 2 * counted / size
        return (
            float((2 * counted * size).sum(dtype=float)),
            weights * error / made,
            np.sqrt(weights) / made,
        )

    @cached_property
    def floor(self) -> Samples:
        return _INAUDIBLE * self.peak + np.float32(1e-18)

    def loss(self, predicted: Spectra) -> tuple[float, Spectra]:
        """The loss summed over frames, in nepers, and its gradient."""
        loss, gradients = 0.0, []
        if self.in_phase.any():
            error = predicted - self.real
            loss, weights = self._waveform_terms(error)
            gradients.append(2 * weights * error)
        if self.in_phase.min() < 1:
            more, slopes, _ = self._spectral_terms(predicted)
            loss += more
            gradients.append(2 * slopes @ BANDS.T * predicted)
        return loss, total(gradients)

    def weights(self, predicted: Spectra) -> Samples:
        return self._waveform_terms(predicted - self.real)[1]

    def curvature(self, predicted: Spectra) -> tuple[Samples, Samples]:
        """The roots of the Gauss-Newton weights on each bin's error, and on each band's power."""
        return np.sqrt(2 * self.weights(predicted)), self._spectral_terms(predicted)[2]
