"""What the tests of codecs, rooms and whole calls share."""

import numpy as np
import pytest

from handsetlab import Audio, Chain, Codec, HandsetlabError, load_chain


def vowel(rate_hz, seconds=1.0):
    """A voice whose pitch glides, so that it matches itself at one lag only."""
    times = np.arange(round(seconds * rate_hz) + 3) / rate_hz
    turns = 110 * times + 25 * times**2 + np.sin(7 * times)
    voice = sum(np.sin(2 * np.pi * k * turns + k**2) / (3 + abs(k - 5)) for k in range(2, 20))
    return Audio(0.1 * voice, rate_hz)


def lag_ms(before, after):
    size = 2 * len(before)
    match = np.fft.irfft(
        np.fft.rfft(after.samples, size) * np.fft.rfft(before.samples, size).conj()
    )
    return 1000 * (np.argmax(np.fft.fftshift(match)) - len(before)) / before.rate_hz


def level_db(samples):
    return 10 * np.log10(np.mean(samples**2) + 1e-20)


def installed(chain):
    """The chain, or a skip if it needs a system library that is not here."""
    try:
        return load_chain(chain)
    except HandsetlabError as error:
        if "is not installed" not in str(error):
            raise
        pytest.skip(str(error).splitlines()[0])


def coded(codec, *later_steps, **fields):
    return installed(Chain([Codec(codec=codec, **fields), *later_steps]))


def streamed(chain, audio, key="", **options):
    """The output of a stream fed random blocks from one sample up, which must keep its latency."""
    stream, rng = chain.stream(audio.rate_hz, key=key, **options), np.random.default_rng(0)
    blocks, sent, received = [], 0, 0
    while sent < len(audio):
        block = audio.samples[sent : sent + int(2 ** rng.uniform(0, 11))]
        blocks.append(stream.process(block))
        sent, received = sent + len(block), received + len(blocks[-1])
        assert sent - received <= stream.latency_s * audio.rate_hz + 1
    return np.concatenate([*blocks, stream.flush()]), stream
