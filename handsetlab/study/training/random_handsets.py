"""Made-up handsets, from which `robust` learns what a handset can do to a voice."""

import numpy as np
from numpy.typing import NDArray

from handsetlab.degrade.chain import Chain
from handsetlab.degrade.step import Step
from handsetlab.degrade.steps.mnru import Mnru
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.polynomial import Polynomial
from handsetlab.degrade.steps.response import Response
from handsetlab.degrade.steps.saturate import Saturate

Curve = NDArray[np.float64]

LINEAR_SHARE = 0.25
RESONANCES = 4
_HZ = np.linspace(100, 3700, 49)
_SPEECH_SPECTRUM = 1 / (1 + (_HZ / 800) ** 2)
# Smooth curves are given by every fourth point, which makes their steps quicker to build.
_SMOOTH = slice(None, None, 4)


def random_handset(rng: np.random.Generator) -> Chain:
    """Most often a distorting transducer, then a response and noise. It expects speech at 88 dB."""
    transducer: list[Step] = []
    edges_db = _band_edges_db(rng)
    response_db = _ripple_db(rng, 4, 12) + _resonances_db(rng) + edges_db
    if rng.random() > LINEAR_SHARE:
        diaphragm_db = _ripple_db(rng, 5, 6)
        gain = np.average(10 ** (diaphragm_db / 10), weights=_SPEECH_SPECTRUM)
        response_db -= diaphragm_db * rng.uniform(0.5, 1)
        transducer = [_response(diaphragm_db - 10 * np.log10(gain), _SMOOTH), *_distortion(rng)]
    # The noise takes its colour from the part of the response that comes after it.
    colour_db = _ripple_db(rng, 3, 4) - rng.uniform(0, 8) * np.log10(_HZ / 1000)
    colour_db += edges_db * rng.random()
    noise = Noise(snr_db=rng.uniform(23, 50))
    steps = [*transducer, _response(response_db - colour_db), noise, _response(colour_db, _SMOOTH)]
    return Chain(steps, name="random handset")


def _distortion(rng: np.random.Generator) -> list[Step]:
    """Lopsided saturation and grain. Aliases are just more distortion, so nothing oversamples."""
    return [
        Saturate(drive_db=rng.uniform(10, 30), oversample=1),
        Polynomial(coefficients=(0, 1, rng.uniform(-0.5, 0.5)), oversample=1),
        Mnru(q_db=rng.uniform(12, 30), probability=0.5),
    ]


def _ripple_db(rng: np.random.Generator, size_db: float, terms: int) -> Curve:
    orders = np.arange(1, terms + 1)
    return rng.normal(0, size_db / orders**0.7) @ np.cos(np.pi * np.outer(orders, _HZ / 4000))


def _resonances_db(rng: np.random.Generator) -> Curve:
    centres_hz = rng.uniform(300, 3400, (RESONANCES, 1))
    widths_hz = rng.uniform(60, 250, (RESONANCES, 1))
    return rng.normal(0, 6, RESONANCES) @ (1 / (1 + ((_HZ - centres_hz) / widths_hz) ** 2))


def _band_edges_db(rng: np.random.Generator) -> Curve:
    low_db = rng.uniform(0, 60) * np.maximum(0, 1 - _HZ / rng.uniform(200, 450))
    high_db = rng.uniform(0, 40) * np.maximum(0, _HZ - rng.uniform(3000, 3600)) / 500
    return -low_db - high_db


def _response(gains_db: Curve, kept: slice = slice(None)) -> Response:
    return Response(points=tuple(zip(_HZ[kept].tolist(), gains_db[kept].tolist(), strict=True)))
