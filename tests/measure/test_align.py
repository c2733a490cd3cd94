import numpy as np
import pytest
from bench_devices import band, quadratic, recorded

from handsetlab import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.measure.align import align, aligned


@pytest.fixture(scope="module")
def sentences(voices):
    return [utterance.read() for utterance in open_corpus(voices).utterances[:6]]


def joined(sentences):
    return sentences[0].with_samples(np.concatenate([each.samples for each in sentences]))


@pytest.mark.parametrize("rate_hz", [8000, 44100])
@pytest.mark.parametrize(("drift_ppm", "polarity"), [(0, 1), (100, -1), (-600, 1)])
def test_delay_polarity_and_drift_of_speech(sentences, rate_hz, drift_ppm, polarity):
    sent = joined(sentences[:3])
    options = {"rate_hz": rate_hz, "drift_ppm": drift_ppm, "polarity": polarity, "floor_db": 40}
    found = align(sent, recorded(quadratic(sent), delay_s=0.7313125, **options))
    assert found.delay_s == pytest.approx(0.7313125 * (1 + drift_ppm / 1e6), abs=1e-5)
    assert (found.polarity, found.drift_ppm) == (polarity, pytest.approx(drift_ppm, abs=1))


def test_a_channels_own_phase_is_not_taken_for_drift(sentences):
    assert align(sentences[0], recorded(band(sentences[0]), floor_db=40)).drift_ppm == 0


def test_aligned_gives_back_the_waveform(sentences):
    sent = joined(sentences[:2])
    back, _ = aligned(sent, recorded(sent, rate_hz=48000, drift_ppm=80, polarity=-1))
    assert (len(back), back.rate_hz) == (len(sent), sent.rate_hz)
    assert np.std(back.samples - sent.samples) < 0.03 * np.std(sent.samples)


def test_a_recording_that_starts_late_has_a_negative_delay(sentences):
    sent = sentences[0]
    late = sent.with_samples(sent.samples[800:])
    assert align(sent, late).delay_s == pytest.approx(-800 / sent.rate_hz, abs=1e-5)


def test_minutes_of_audio_stay_within_a_sample():
    sent = Audio(0.1 * np.random.default_rng(0).standard_normal(130 * 4000), 4000)
    found = align(sent, recorded(sent, rate_hz=4000, delay_s=1, drift_ppm=-70))
    assert found.recorded_s(130) == pytest.approx(131 * (1 - 70e-6), abs=0.2 / 4000)


def test_other_sounds_and_silence_do_not_match(sentences):
    assert align(sentences[0], band(sentences[0])).match > 0.8
    assert align(sentences[0], sentences[1]).match < 0.2
    assert align(sentences[0], Audio(np.zeros(100), 8000)).match == 0
