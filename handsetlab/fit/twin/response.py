"""The output filter in full detail, as long as a room's, by regularised least squares.

Each patch of the impulse response, 8 ms by 125 Hz, has a prior variance of its own, found by
automatic relevance determination (Tipping, "Sparse Bayesian learning and the relevance vector
machine", 2001). Each variance becomes its patch's energy over the share of it that the data
determine, which is the update of MacKay, "Bayesian interpolation" (1992). A tail is so kept only at
the frequencies, and for as long, as the recordings bear it out.
"""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from handsetlab.audio.filters import excerpt
from handsetlab.audio.signal import Samples
from handsetlab.audio.spectra import frames
from handsetlab.degrade.twin.blocks import Curve, Fir, Values
from handsetlab.degrade.twin.handset import Handset
from handsetlab.fit.twin.batches import Batch, Shard
from handsetlab.fit.twin.frames import BIN_HZ, HOP, Spectra, irfft, power, rfft, smoothed, total
from handsetlab.fit.twin.optimiser import OUTPUT, Network
from handsetlab.fit.twin.threads import threaded

LEAD = 256
"""16 ms: enough for a telephone filter of linear phase, or a room whose loudest path is late."""
# 64 ms for a telephone's filters, and half a second for a room.
SHORT, LONG = 1024, 8192
_PATCH = 128
_PATCH_WINDOW = np.sin(np.pi * (np.arange(_PATCH) + 0.5) / _PATCH)
# Of preconditioned conjugate gradients, in each round. Each starts from the last one's answer.
_ITERATIONS = 8


def _patches(taps: Values) -> Spectra:
    """A tight frame, which `_taps` inverts."""
    padded = excerpt(taps, -_PATCH // 2, len(taps) + _PATCH // 2)
    return rfft(frames(padded, _PATCH, _PATCH // 2) * _PATCH_WINDOW)


def _taps(patches: Spectra) -> Values:
    halves = (irfft(patches) * _PATCH_WINDOW).reshape(len(patches), 2, -1)
    return (halves[1:, 0] + halves[:-1, 1]).ravel()


class _Regression:
    """The normal equations of the taps, with each cell weighted as the loss weighs it."""

    def __init__(self, handset: Handset, batch: Batch) -> None:
        network, self._shards = Network(handset), batch.shards

        def feed(shard: Shard) -> Spectra:
            signals = network.signals(shard)
            return rfft(total(signals[name] for name in handset[OUTPUT].inputs))

        self._feeds = threaded(feed, batch.shards)
        self._size, self._samples = batch.shards[0].size, batch.frame_count * HOP
        self._feed_powers = threaded(
            lambda s, feed: power(s.spectra(irfft(feed))), batch.shards, self._feeds
        )

    def _response(self, taps: Values) -> Spectra:
        return Fir(taps, LEAD).response(self._size).astype(np.complex64)

    def _correlated(self, shard: Shard, feed: Spectra, cells: Spectra) -> Spectra:
        return (rfft(shard.adjoint(cells)) * feed.conj()).sum(axis=0)

    def _as_taps(self, sums: list[Spectra], length: int) -> Values:
        return np.roll(np.fft.irfft(np.sum(sums, axis=0, dtype=complex)) * self._size, LEAD)[
            :length
        ]

    def reweigh(self, taps: Values) -> tuple[Values, Values]:
        """Weigh by the errors of `taps`. Gives the right side, and a tap's precision by bin."""
        response = self._response(taps)

        def weigh(shard: Shard, feed: Spectra) -> tuple[Samples, float]:
            predicted = shard.spectra(irfft(feed * response))
            weights = shard.target.weights(predicted)
            return weights, float(np.vdot(weights, power(predicted - shard.target.real)))

        weights, squares = zip(*threaded(weigh, self._shards, self._feeds), strict=True)
        # Scaled like the inverse of the noise's power.
        self._weights = [
            part * np.float32(self._samples / (sum(squares) + 1e-30)) for part in weights
        ]
        cells = [
            part * shard.target.real
            for part, shard in zip(self._weights, self._shards, strict=True)
        ]
        sums = threaded(self._correlated, self._shards, self._feeds, cells)
        precision = HOP * total(
            (w * p).sum(axis=(0, 1), dtype=float)
            for w, p in zip(self._weights, self._feed_powers, strict=True)
        )
        return self._as_taps(sums, len(taps)), smoothed(precision, 5)[
            :: (len(BIN_HZ) - 1) // (_PATCH // 2)
        ]

    def normal(self, taps: Values) -> Values:
        response = self._response(taps)

        def of_shard(shard: Shard, feed: Spectra, weights: Samples) -> Spectra:
            return self._correlated(shard, feed, weights * shard.spectra(irfft(feed * response)))

        return self._as_taps(
            threaded(of_shard, self._shards, self._feeds, self._weights), len(taps)
        )


def with_fitted_output(handset: Handset, batch: Batch, length: int, rounds: int = 4) -> Handset:
    """With an output filter of at most `length` taps, which the batch's margin must hold."""
    old = handset.fir(OUTPUT)
    taps = np.pad(old.taps, (LEAD - old.lead, length))[:length]
    regression, variance = _Regression(handset, batch), None
    # Held notes leave gaps in the spectrum, where a short filter had better stay as it is.
    mean = taps if handset.names(Curve) and length == SHORT else np.zeros(length)
    for _ in range(rounds):
        wanted, precision = regression.reweigh(taps)
        # Where nothing was sent, nothing is known to pass.
        precision = precision + 1e-9 * precision.max()
        if variance is None:
            gains = np.abs(old.response(2 * length))
            lags = np.abs(np.arange(2 * length // _PATCH + 1) - 2 * LEAD / _PATCH)
            variance = np.outer(
                1 / (1 + lags) ** 2, np.full(len(precision), np.mean(gains**2) / _PATCH)
            )
        if mean.any():
            wanted = wanted - regression.normal(mean)
        taps = mean + _solved(regression, wanted, taps - mean, precision, variance)
        determined = precision * variance / (1 + precision * variance)
        energy, determined = (
            smoothed(smoothed(x, 5), 7, axis=0) for x in (power(_patches(taps - mean)), determined)
        )
        variance = energy / (determined + 1e-12) + 1e-4 / precision.max()
    return handset.with_blocks({OUTPUT: _trimmed(taps, precision)})


def _solved(
    regression: _Regression, wanted: Values, start: Values, precision: Values, variance: Values
) -> Values:
    shape = (len(start), len(start))
    normal = LinearOperator(
        shape, lambda x: regression.normal(x) + _taps(_patches(x) / variance), dtype=float
    )
    inverse = LinearOperator(
        shape, lambda x: _taps(_patches(x) / (precision + 1 / variance)), dtype=float
    )
    return cg(normal, wanted, start, M=inverse, maxiter=_ITERATIONS, rtol=1e-7)[0]


def _trimmed(taps: Values, precision: Values) -> Fir:
    """Without the end that explains less than its number of taps would by chance."""
    evidence = power(_patches(taps)) @ precision * 2 / (_PATCH // 2) - 1
    length = max(SHORT, (1 + int(np.argmax(np.cumsum(evidence)))) * _PATCH // 2)
    return Fir(taps[:length], LEAD)
