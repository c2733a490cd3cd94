import numpy as np
import pytest
from pystoi import stoi

import handsetlab as hl
from handsetlab.recognize.quality import Pesq, SiSdr, Stoi
from handsetlab.runtime.errors import HandsetlabError

pesq = pytest.importorskip("pesq", reason="pesq is built from C, so only CI installs it").pesq
JUDGES = [Stoi(), SiSdr(), Pesq()]


@pytest.fixture(scope="module")
def clean(voices):
    first, second, *_ = hl.open_corpus(voices).utterances
    return hl.Audio(np.concatenate([first.read().samples, second.read().samples]), 16000)


def noisy(audio, snr_db):
    noise = np.random.default_rng(0).standard_normal(len(audio))
    return audio.with_samples(audio.samples + noise * audio.samples.std() * 10 ** (-snr_db / 20))


def score(judge, heard, clean):
    return judge.mark(heard, clean, None)[0]


def test_stoi_and_pesq_are_their_libraries_scores(clean):
    heard = noisy(clean, 15)
    assert score(Stoi(), heard, clean) == pytest.approx(stoi(clean.samples, heard.samples, 16000))
    assert score(Pesq(), heard, clean) == pesq(16000, clean.samples, heard.samples, "wb")
    sent, narrow = hl.resample(clean, 8000), hl.resample(heard, 8000)
    assert score(Pesq(), narrow, sent) == pesq(8000, sent.samples, narrow.samples, "nb")


def test_si_sdr_is_that_of_torchmetrics(clean):
    torch = pytest.importorskip("torch", reason="only CI installs torch")
    metrics = pytest.importorskip("torchmetrics.functional.audio", reason="it needs torch")
    heard = hl.load_chain("ntimit")(clean.with_samples(clean.samples + 0.01))
    sent, received = (torch.tensor(side.samples, dtype=torch.float64) for side in (clean, heard))
    expected = metrics.scale_invariant_signal_distortion_ratio(received, sent, zero_mean=True)
    assert score(SiSdr(), heard, clean) == pytest.approx(float(expected), abs=1e-4)


def test_si_sdr_is_the_snr_whatever_the_gain_and_counts_a_lost_band(clean):
    assert score(SiSdr(), noisy(clean, 15).scaled(-20), clean) == pytest.approx(15, abs=0.1)
    assert score(SiSdr(), clean, clean) == 60
    # A tone of a hundredth of the power lies above what 8 kHz can carry.
    time_s = np.arange(16000) / 16000
    tones = np.sin(2 * np.pi * 500 * time_s) + 0.1 * np.sin(2 * np.pi * 6000 * time_s)
    wide = hl.Audio(tones * np.hanning(16000) / 2, 16000)
    assert score(SiSdr(), hl.resample(wide, 8000), wide) == pytest.approx(20, abs=0.1)


@pytest.mark.parametrize("judge", JUDGES, ids=str)
def test_a_late_recording_scores_as_one_in_step_and_silence_scores_worst(judge, clean):
    heard = noisy(clean, 15)
    late = hl.Audio(np.pad(heard.samples, (1234, 500)), 16000)
    assert score(judge, late, clean) == score(judge, heard, clean)
    assert score(judge, clean.with_samples(0 * clean.samples), clean) == judge.bounds[0]


@pytest.mark.parametrize("judge", [Stoi(), Pesq()], ids=str)
def test_too_little_speech_is_no_score(judge, clean):
    short = hl.Audio(clean.samples[8000:10000], 16000)
    with pytest.raises(HandsetlabError, match="too little speech"):
        score(judge, short, short)


def test_pesq_takes_more_bursts_of_speech_than_the_itus_code_has_room_for():
    time_s = np.arange(8000 * 45) / 8000
    bursts = hl.Audio(np.sin(2 * np.pi * 400 * time_s) * (time_s % 0.7 < 0.35) / 4, 8000)
    assert score(Pesq(), bursts, bursts) == pytest.approx(4.55, abs=0.01)
