"""`identify`, `verify` and `detector label` hear a long file in parts."""

from pathlib import Path

import numpy as np
import pytest

import handsetlab as hl
from handsetlab.audio.processors import BLOCK_SAMPLES
from handsetlab.recognize import scorers
from handsetlab.recognize.detector.labelling import label_handsets
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.front_end import NAMED
from handsetlab.recognize.likelihood import mean_log_likelihoods

DETECTOR = Path(__file__).parents[1] / "samples" / "detector.msgpack"


@pytest.fixture(scope="module")
def models(voices):
    return hl.enrol(voices, components=8, background_components=16, detector=DETECTOR, jobs=1)


@pytest.fixture(scope="module")
def talks(voices):
    """All that each speaker says."""
    return {
        speaker: np.concatenate([sentence.read().samples for sentence in own])
        for speaker, own in hl.open_corpus(voices).speakers.items()
    }


@pytest.mark.parametrize("jobs", [1, 2])
def test_every_part_counts_by_its_frames(tmp_path, models, talks, monkeypatch, jobs):
    monkeypatch.setattr(scorers, "PART_S", 10)
    monkeypatch.setattr(scorers, "_FRAMES_AT_ONCE", 500)
    first, second = list(talks)[:2]
    samples = np.r_[np.resize(talks[first], 12 * 16_000), np.resize(talks[second], 27 * 16_000)]
    hl.write(path := tmp_path / "x.wav", hl.Audio(samples, 16_000))
    (match,) = hl.identify(models, [path], top=8, jobs=jobs).matches
    whole = models.recognizer.front_end.features(hl.read(path))
    (expected,) = mean_log_likelihoods([voice.model for voice in models.voices], [whole])
    found = [match.scores[match.speakers.index(speaker)] for speaker in models.speakers]
    np.testing.assert_allclose(found, expected, atol=0.05)


def test_parts_give_the_verdicts_of_the_whole(tmp_path, models, talks, monkeypatch):
    speaker = next(iter(talks))
    hl.write(path := tmp_path / "x.wav", hl.Audio(np.resize(talks[speaker], 35 * 16_000), 16_000))

    def verdicts():
        (label,) = label_handsets(Detector.load(DETECTOR), [path]).labels
        claims = [hl.verify(models, speaker, [path], against=other) for other in ("others", "ubm")]
        claims.append(hl.verify(models, speaker, [path], norm="hnorm"))
        return label.handset, [claim.decisions[0].score for claim in claims] + [label.posterior]

    handset, scores = verdicts()
    monkeypatch.setattr(scorers, "PART_S", 10)
    assert verdicts() == (handset, pytest.approx(scores, rel=0.01))


def test_a_part_that_is_all_pause_has_no_speech(talks):
    hiss = np.random.default_rng(0).normal(0, 1e-4, 160_000)
    parts = [hl.Audio(hiss, 16_000), hl.Audio(next(iter(talks.values())), 16_000)]
    pause, speech = NAMED["1997"].features_in_parts(parts)
    assert len(pause) == 0 < len(NAMED["1997"].features(parts[0]))
    assert len(speech) == pytest.approx(len(NAMED["1997"].features(parts[1])), rel=0.02)


def test_two_people_who_take_turns_on_two_channels_are_not_joined(tmp_path, models, talks):
    first, second = list(talks)[:2]
    turn = BLOCK_SAMPLES // 2
    samples = np.zeros((2 * turn, 2))
    samples[:turn, 0] = np.resize(talks[first], turn)
    samples[turn:, 1] = np.resize(talks[second], turn)
    hl.write(path := tmp_path / "call.wav", hl.Audio(samples, 16_000))
    assert "2 different channels" in hl.identify(models, [path]).problems[0]
    assert hl.identify(models, [path], channel=2).matches[0].speaker == second
