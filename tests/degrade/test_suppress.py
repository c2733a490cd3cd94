import sys

import numpy as np
import pytest
from calls import lag_ms, level_db, streamed, vowel

from handsetlab import Audio, Chain, HandsetlabError, Suppress, load_chain, resample


@pytest.mark.parametrize(("strength", "lowered_db"), [(0, 6), (1, 12), (2, 18), (3, 21)])
def test_steady_noise_is_lowered_by_what_webrtc_states(strength, lowered_db):
    noise = Audio(np.random.default_rng(0).normal(0, 0.01, 6 * 16000), 16000)
    out = Chain([Suppress(strength=strength)])(noise)
    assert -40 - level_db(out.samples[-16000:]) == pytest.approx(lowered_db, abs=2.5)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 22050, 44100, 48000, 96000])
def test_speech_keeps_its_length_place_and_level(rate_hz, sentence):
    speech = resample(sentence, rate_hz)
    out = Chain([Suppress()])(speech)
    assert (out.rate_hz, len(out)) == (rate_hz, len(speech))
    assert abs(lag_ms(speech, out)) <= 0.1
    assert level_db(out.samples) == pytest.approx(level_db(speech.samples), abs=2)


def test_any_blocks_give_the_same_audio_and_clipping_is_counted():
    chain, loud = Chain([Suppress()]), vowel(16000).scaled(20)
    whole = chain.run(loud)
    assert np.array_equal(streamed(chain, loud)[0], whole.audio.samples)
    assert whole.steps[0]["clipped_samples"] == np.count_nonzero(np.abs(loud.samples) > 1) > 0


def test_without_its_extra_the_chain_is_refused_on_loading(monkeypatch):
    monkeypatch.setitem(sys.modules, "pywebrtc_audio", None)
    with pytest.raises(HandsetlabError, match=r'pip install "\.\[suppress\]"'):
        load_chain("speakerphone")
