import numpy as np
import pyroomacoustics as pra
import pytest
from calls import lag_ms, level_db, streamed, vowel
from pyroomacoustics.experimental import measure_rt60
from pystoi import stoi
from scipy.signal import butter, fftconvolve, sosfiltfilt
from sounds import put

import handsetlab as hl
from handsetlab.runtime.errors import UsageError

START = 400


def response(rate_hz, seed=0, **fields):
    click = np.zeros(START + 2 * rate_hz)
    click[START] = 1
    out = hl.Chain([hl.Room(**fields)])(hl.Audio(click, rate_hz), seed).samples.astype(float)
    return out[START - 40 :]


def direct_db(taps, rate_hz):
    """The energy within 2.5 ms of the largest peak over that after it, as in the ACE challenge."""
    end = np.abs(taps).argmax() + round(0.0025 * rate_hz)
    return 10 * np.log10(np.sum(taps[:end] ** 2) / np.sum(taps[end:] ** 2))


@pytest.mark.parametrize("rate_hz", [8000, 16000, 48000])
@pytest.mark.parametrize("rt60_s", [0.2, 0.3, 0.5, 1.0])
@pytest.mark.parametrize("ratio_db", [-5, 0, 10])
def test_schroeders_integral_gives_the_decay_and_the_ratio_asked_for(rate_hz, rt60_s, ratio_db):
    for seed in range(3):
        taps = response(rate_hz, seed, rt60_s=rt60_s, direct_db=ratio_db)
        for decay_db in (20, 30):
            assert measure_rt60(taps, rate_hz, decay_db) == pytest.approx(rt60_s, rel=0.1)
        assert direct_db(taps, rate_hz) == pytest.approx(ratio_db, abs=0.1)


def test_high_frequencies_decay_sooner():
    taps = response(16000, rt60_s=0.8, direct_db=-10)
    bands = [butter(4, band, "band", fs=16000, output="sos") for band in ((250, 700), (4000, 7000))]
    low_s, high_s = (measure_rt60(sosfiltfilt(band, taps), 16000, 30) for band in bands)
    assert high_s < 0.9 * low_s


def test_early_reflections_are_sparse_and_the_tail_is_dense():
    taps = response(48000, rt60_s=0.5)

    def kurtosis(start_s):
        part = taps[round(48000 * start_s) :][:960]
        return np.mean(part**4) / np.mean(part**2) ** 2

    assert kurtosis(0.005) > 15
    assert kurtosis(0.2) == pytest.approx(3, abs=2)


def test_each_utterance_gets_a_room_of_its_own():
    first, second = (response(8000, seed)[80:] for seed in range(2))
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.3


@pytest.mark.parametrize("ratio_db", [-5, 5])
def test_speech_keeps_its_level_and_timing(sentence, ratio_db):
    chain = hl.Chain([hl.Room(rt60_s=0.6, direct_db=ratio_db)])
    heard = [chain(sentence, seed) for seed in range(8)]
    gains_db = [level_db(audio.samples) - level_db(sentence.samples) for audio in heard]
    assert gains_db == pytest.approx([0] * 8, abs=1.5)
    assert np.median([lag_ms(sentence, audio) for audio in heard]) == 0


@pytest.fixture(scope="module")
def shoebox():
    """pyroomacoustics' response for a talker a metre away in an office, at 16 kHz."""
    size = [5.2, 4.1, 2.7]
    absorption, order = pra.inverse_sabine(0.35, size)
    room = pra.ShoeBox(size, fs=16000, materials=pra.Material(absorption), max_order=order)
    room.add_source([1.6, 1.7, 1.3]).add_microphone([2.5, 2.1, 1.1]).compute_rir()
    return room.rir[0][0]


def test_speech_is_as_intelligible_as_in_a_room_of_image_sources(shoebox, sentence):
    theirs = fftconvolve(sentence.samples, shoebox)[np.abs(shoebox).argmax() :][: len(sentence)]
    like = hl.Room(rt60_s=measure_rt60(shoebox, 16000, 30), direct_db=direct_db(shoebox, 16000))
    ours = [stoi(sentence.samples, hl.Chain([like])(sentence, n).samples, 16000) for n in range(4)]
    assert np.mean(ours) == pytest.approx(stoi(sentence.samples, theirs, 16000), abs=0.05)


@pytest.mark.parametrize("stored_gain", [0.01, 1])
@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100])
def test_a_measured_room_keeps_its_decay_and_the_level_and_timing_of_speech(
    tmp_path, shoebox, sentence, rate_hz, stored_gain
):
    late = np.pad(shoebox, (8000, 0)) * stored_gain
    put(tmp_path, "rooms/office/a.wav", audio=hl.Audio(late, 16000), encoding="float")
    chain = hl.Chain([hl.Room(file=tmp_path / "rooms")])
    taps = response(rate_hz, file=tmp_path / "rooms")
    assert np.abs(taps).argmax() == 40
    assert measure_rt60(taps, rate_hz, 20) == pytest.approx(
        measure_rt60(shoebox, 16000, 20), rel=0.1
    )
    done = chain.run(hl.resample(sentence, rate_hz))
    assert level_db(done.audio.samples) == pytest.approx(level_db(sentence.samples), abs=1.5)
    assert done.steps[0]["file"] == "office/a.wav"
    assert chain.stream(rate_hz).latency_s < 0.015


def test_time_zero_is_the_direct_sound_even_under_a_louder_reflection(tmp_path):
    taps = np.zeros(2000)
    taps[[300, 460]] = 0.3, 0.6
    put(tmp_path, "far.wav", audio=hl.Audio(taps, 8000), encoding="float")
    heard = response(8000, file=tmp_path / "far.wav")
    assert np.flatnonzero(np.abs(heard) > 0.01).tolist() == [40, 200]


def test_any_blocks_give_the_same_room():
    chain, speech = hl.Chain([hl.Room(rt60_s=0.3)]), vowel(8000)
    out, stream = streamed(chain, speech, key="a")
    assert out == pytest.approx(chain(speech, key="a").samples, abs=1e-6)
    assert stream.latency_s == 0


def test_a_decay_beside_a_file_is_refused():
    with pytest.raises(UsageError, match="has its own decay"):
        hl.Room(file="hall.wav", rt60_s=0.3)
