"""The one oversampler that all nonlinear steps share."""

from collections.abc import Callable

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample, resampler
from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Audio, Samples
from handsetlab.runtime.limits import MAX_RATE_HZ

MAX_FACTOR = 32
_BLOCK_SAMPLES = 1 << 19


def oversampled(
    audio: Audio, factor: int, shape: Callable[[Samples], Samples], memory_s: float = 0.0
) -> Audio:
    """Apply `shape` at `factor` times the rate, block by block, and come back without aliases.

    `shape` may look up to `memory_s` either side of a sample. What lies above 95% of the Nyquist
    frequency is rolled off, unless `factor` is 1.
    """
    factor = min(factor, MAX_RATE_HZ // audio.rate_hz)
    if factor == 1 and memory_s == 0:
        return audio.with_samples(shape(audio.samples))
    high_hz = audio.rate_hz * factor
    reach_s = 2 * resampler(audio.rate_hz, high_hz, WIDE_SHARE).reach_s + memory_s
    margin = int(reach_s * audio.rate_hz) + 1
    block = max(_BLOCK_SAMPLES // factor, 4 * margin)
    out = np.empty_like(audio.samples)
    for start in range(0, len(audio), block):
        stop = min(len(audio), start + block)
        padded = audio.with_samples(excerpt(audio.samples, start - margin, stop + margin))
        high = resample(padded, high_hz, WIDE_SHARE)
        shaped = resample(high.with_samples(shape(high.samples)), audio.rate_hz, WIDE_SHARE)
        out[start:stop] = shaped.samples[margin:-margin]
    return audio.with_samples(out)
