"""A carrier system's frequency shift: telling it from clock drift, and taking it out."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import median

import numpy as np

from handsetlab.audio.signal import Audio
from handsetlab.audio.spectra import fast_size
from handsetlab.measure.align import MAX_DRIFT_PPM

# Less than this is within the error of the tones' frequencies, carried back to 0 Hz.
_LEAST_SHIFT_HZ = 0.1
# Tones nearer to each other than this give no slope to carry back to 0 Hz.
_LEAST_SPAN_HZ = 200


@dataclass(frozen=True)
class Detuning:
    """A tone sent at f is heard at f / (1 + drift) + shift, to within `misfit_hz`."""

    drift_ppm: float
    shift_hz: float
    misfit_hz: float


def detuning_of(sent_and_heard_hz: Iterable[tuple[float, float]]) -> Detuning | None:
    """Drift moves every tone by one ratio, and a shift by one amount.

    One frequency cannot tell them apart, so there it is drift if a clock could be that far off.
    """
    readings = defaultdict(list)
    for sent_hz, heard_hz in sent_and_heard_hz:
        readings[sent_hz].append(heard_hz)
    if not readings:
        return None
    sent, heard = np.array([(hz, median(values)) for hz, values in readings.items()]).T
    if np.ptp(sent) > _LEAST_SPAN_HZ:
        ratio, shift_hz = np.polyfit(sent, heard, 1)
    elif abs((ratio := np.mean(heard / sent)) - 1) <= MAX_DRIFT_PPM / 1e6:
        shift_hz = 0.0
    else:
        ratio, shift_hz = 1.0, np.mean(heard - sent)
    misfit_hz = float(np.abs(ratio * sent + shift_hz - heard).max())
    return Detuning(
        round(1e6 * float(1 / ratio - 1), 1) + 0.0,
        round(float(shift_hz), 3) if abs(shift_hz) >= _LEAST_SHIFT_HZ + 2 * misfit_hz else 0.0,
        misfit_hz,
    )


def unshifted(audio: Audio, shift_hz: float) -> Audio:
    """Every component moved back by `shift_hz`, by turning the analytic signal."""
    if not (shift_hz and len(audio)):
        return audio
    size = fast_size(len(audio) + audio.rate_hz // 10)
    positive = np.fft.rfft(audio.samples.astype(float), size)
    positive[0] = 0
    analytic = 2 * np.fft.ifft(positive, size)[: len(audio)]
    turning = np.exp(-2j * np.pi * shift_hz / audio.rate_hz * np.arange(len(audio)))
    return audio.with_samples((analytic * turning).real)
