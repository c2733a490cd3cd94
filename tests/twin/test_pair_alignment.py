import numpy as np
import pytest
from scipy import signal

from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.fit.twin.pairs import Pair, join

BAND = signal.butter(4, [300, 3400], "bandpass", fs=16000, output="sos")


@pytest.fixture(scope="module")
def sentences(voices):
    """Two stretches of other words by one speaker."""
    own = next(iter(open_corpus(voices).speakers.values()))
    return [np.concatenate([u.read().samples for u in own[at : at + 3]]) for at in (0, 3)]


def joined(sent, heard):
    return join(Pair("a", "b"), Audio(sent, 16000), Audio(heard, 16000), 60)


def test_jumps_of_delay_are_followed(sentences):
    sent = sentences[0]
    first, second = len(sent) // 3, 2 * len(sent) // 3
    pieces = [
        np.zeros(3000),
        sent[:first],
        np.zeros(960),
        sent[first:second],
        sent[second + 1600 :],
    ]
    pair, [passage] = joined(sent, np.concatenate(pieces))
    assert pair.jumps >= 2
    kept = np.r_[: first - 8000, first + 8000 : second - 8000, second + 10000 : len(sent)]
    assert np.sum((passage.aligned - sent)[kept] ** 2) < 1e-3 * np.sum(sent**2)


def test_a_wandering_delay_is_followed(sentences):
    sent = sentences[0]
    times = np.arange(len(sent))
    wandering = times - 500 - 3 * np.sin(2 * np.pi * 0.7 * times / 16000)
    heard = np.interp(8 * wandering, np.arange(8 * len(sent)), signal.resample_poly(sent, 8, 1))
    pair, [passage] = joined(sent, heard)
    # A sine of amplitude 3 samples has an RMS of 0.13 ms.
    assert pair.wander_ms == pytest.approx(3 / 16 / 2**0.5, rel=0.25)
    assert np.sum((passage.aligned - sent)[:-600] ** 2) < 0.01 * np.sum(sent**2)


def test_hard_clipping_keeps_a_pair_and_other_words_lose_it(sentences):
    sent, other = sentences
    crushed = [np.pad(np.sign(signal.sosfiltfilt(BAND, x)) / 4, (700, 0)) for x in (sent, other)]
    pair, _ = joined(sent, crushed[0])
    assert pair.left_out is None
    assert pair.delay_s * 16000 == pytest.approx(700, abs=1)
    assert "not the same speech" in joined(sent, crushed[1])[0].left_out
