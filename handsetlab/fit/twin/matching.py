"""Gains for the speech and the noises that bring a twin's log spectra nearest to the real ones.

Least squares on waveforms finds only the part of the output that is in step with the input. A model
that cannot make the rest does better to stand in for it with more gain or more noise.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from handsetlab.audio.gaussian import GaussianNoise
from handsetlab.audio.signal import Samples
from handsetlab.degrade.twin.blocks import RATE_HZ, Fir, Values
from handsetlab.degrade.twin.handset import Handset
from handsetlab.degrade.twin.line import mel
from handsetlab.fit.twin.frames import BAND_MELS, BANDS, BIN_HZ, spectra
from handsetlab.fit.twin.noise import NoiseModel
from handsetlab.fit.twin.optimiser import OUTPUT
from handsetlab.fit.twin.passages import Passage, Split
from handsetlab.fit.twin.threads import threaded
from handsetlab.runtime.randomness import generator

_FLOOR = 1e-6  # Of a passage's loudest cell.
_STIFFNESS = 0.02  # Against the evidence of one frame, so that a source never heard stays as it is.


def matched(
    handset: Handset,
    noise: NoiseModel,
    passages: Sequence[Passage],
    noises_db: Sequence[float],
    seed: int,
) -> tuple[Handset, NoiseModel]:
    """Gauss-Newton in each mel band, on the fitted frames of one noisy pass through the twin."""
    noisy = noise.added_to(handset)

    def powers(at: int, passage: Passage) -> Samples:
        """The real side, the floor, and the products of speech, steady and modulated noise."""
        rows, length = passage.frames_in(Split.FITTED), len(passage.clean)
        signals = dict(
            noisy.open(lambda name: generator(seed, "matching", at, name)).signals(
                passage.clean, True
            )
        )
        speech, whole = signals[OUTPUT][:length], signals[noisy.nodes[-1].name][:length]
        hiss = GaussianNoise(generator(seed, "matching", at), noise.steady_filter.design).take(
            length
        )
        line = (10 ** (passage.gain_db / 20)).astype(np.float32)
        steady = spectra(hiss)[rows] * 10 ** (noises_db[at] / 20)
        cells = spectra(speech)[rows] * line, steady, spectra(whole - speech)[rows] * line
        products = [(one * other.conj()).real @ BANDS for one in cells for other in cells]
        real = passage.aligned_bands[rows]
        return np.array(
            [real, np.full_like(real, _FLOOR * passage.aligned_bands.max() + 1e-20), *products]
        )

    real, floor, *rest = np.concatenate(
        threaded(powers, range(len(passages)), passages), axis=1, dtype=float
    )
    products, logs = np.reshape(rest, (3, 3, *real.shape)), np.zeros((3, BANDS.shape[1]))
    for _ in range(6):
        gains = np.exp(logs)
        total = np.maximum(np.einsum("ib,jb,ijtb->tb", gains, gains, products), 0) + floor
        # With the cross terms in the jacobian, the fit would gain by making too little noise.
        own = np.einsum("ib,iitb->itb", gains**2, products)
        jacobian = 2 * own / (own.sum(axis=0) + floor)
        normal = np.einsum("itb,jtb->bij", jacobian, jacobian) + _STIFFNESS * len(real) * np.eye(3)
        gradient = np.einsum("itb,tb->bi", jacobian, np.log((real + floor) / total))
        logs += np.linalg.solve(normal, gradient[..., None])[..., 0].T

    def gains_at(hz: Values, source: int) -> Samples:
        return np.exp(np.interp(mel(hz), BAND_MELS, logs[source])).astype(np.float32)

    output = handset.fir(OUTPUT)
    size = 4 * len(output.taps)
    response = output.response(size) * gains_at(np.fft.rfftfreq(size, 1 / RATE_HZ), 0)
    return (
        handset.with_blocks({OUTPUT: Fir.from_response(response, output.lead, len(output.taps))}),
        replace(
            noise,
            steady=noise.steady * gains_at(BIN_HZ, 1) ** 2,
            colours=noise.colours * gains_at(BIN_HZ, 2) ** 2,
        ),
    )
