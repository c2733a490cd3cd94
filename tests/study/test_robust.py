import pickle
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.selection import Selection
from handsetlab.degrade.chain_file import load_chain
from handsetlab.recognize.front_end import parse_front_end
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.recognize.robust.models import RobustModels
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.study.compensation.study import study_compensation
from handsetlab.study.training.robust import RobustMethod, enrol_robust

SAMPLE = Path(__file__).parents[1] / "samples" / "robust-models.msgpack"
SILENCE = Audio(np.zeros(8000), 8000)


@pytest.fixture(scope="module")
def speech(voices):
    speakers = open_corpus(voices).speakers
    return {name: [each.read() for each in own] for name, own in speakers.items()}


@pytest.fixture(scope="module")
def training(speech):
    return {name: own[:4] for name, own in speech.items()}


@pytest.fixture(scope="module")
def models(training):
    return enrol_robust(training, jobs=1)


@pytest.fixture(scope="module")
def sentence(speech):
    return next(iter(speech.values()))[-1]


def test_it_makes_fewer_errors_than_linear_compensation_on_a_new_handset(models, speech, training):
    handset, linear = load_chain("cb1"), GmmRecognizer(parse_front_end("1996"))
    tests = [handset(audio) for own in speech.values() for audio in own[4:]]
    truth = np.repeat(list(speech), 2)
    mixtures = [linear.enrol(name, linear.features(own), 0) for name, own in training.items()]
    best = linear.score(mixtures, linear.features(tests)).argmax(axis=1)
    linear_errors = np.sum(np.take(list(speech), best) != truth)
    assert np.sum([*map(models.identify, tests)] != truth) < 0.75 * linear_errors


def test_level_rate_and_silent_padding_hardly_change_the_scores(models, sentence):
    expected = models.score(sentence)
    padded = sentence.with_samples(np.pad(sentence.samples, 2 * sentence.rate_hz))
    assert models.score(sentence.scaled(-50)) == pytest.approx(expected, abs=1e-3)
    assert models.score(resample(sentence, 44100)) == pytest.approx(expected, abs=0.1)
    assert models.score(padded) == pytest.approx(expected, abs=0.15)


def test_a_test_is_scored_without_regard_to_the_other_tests(models, speech):
    tests = [RobustMethod().features(own[-1]) for own in speech.values()]
    alone = np.vstack([models([test]) for test in tests])
    np.testing.assert_allclose(models(tests * 9)[-len(tests) :], alone, atol=1e-3)
    np.testing.assert_allclose(models([RobustMethod().features(SILENCE)]), 0, atol=1e-9)


def test_a_group_owes_nothing_to_the_speakers_who_will_be_its_impostors(training, sentence):
    method, names = RobustMethod(), list(training)
    group = names[2:4]
    (among_others,) = method.train({name: training[name] for name in names[:5]}, [group], 0)
    (alone,) = method.train({name: training[name] for name in group}, [group], 0)
    assert pickle.loads(pickle.dumps(among_others)).score(sentence) == alone.score(sentence)


def test_a_folder_on_two_workers_gives_the_models_of_its_audio(voices, speech, monkeypatch):
    two = dict(list(speech.items())[:2])
    expected = enrol_robust(two, jobs=1)
    monkeypatch.setattr("handsetlab.study.training.robust._BATCH", 1)
    found = enrol_robust(voices, selection=Selection(speakers=tuple(two)), jobs=2)
    np.testing.assert_array_equal(found.offsets, expected.offsets)
    assert not np.array_equal(enrol_robust(two, seed=1, jobs=1).offsets, expected.offsets)


def test_a_fraction_of_a_second_each_gives_finite_scores(training, sentence):
    brief = {
        name: [SILENCE, Audio(np.ones(10), 8000), own[0].with_samples(own[0].samples[8000:9000])]
        for name, own in list(training.items())[:2]
    }
    assert np.isfinite(list(enrol_robust(brief, jobs=1).score(sentence).values())).all()


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({}, "needs 2 or more, not 1"),
        ({"bob": []}, "speaker bob: no speech"),
        ({"bob": [SILENCE]}, "speaker bob: no speech"),
        ({"bob": [np.ones(8000)]}, "an array has no rate"),
        ({"bob": [Audio(np.full(8000, np.nan), 8000)]}, "speaker bob: some samples are NaN"),
    ],
)
def test_bad_enrolments_are_explained(sentence, other, message):
    with pytest.raises(HandsetlabError, match=message):
        enrol_robust({"ann": [sentence], **other}, jobs=1)


def test_silence_is_nobody(models):
    with pytest.raises(HandsetlabError, match="no speech"):
        models.identify(SILENCE)


def test_saved_models_score_alike(models, sentence, tmp_path):
    loaded = RobustModels.load(models.save(tmp_path / "models"))
    assert loaded.score(sentence) == models.score(sentence)
    with pytest.raises(ValueError, match="do not fit"):
        replace(models, speakers=models.speakers[1:])


def test_the_stored_sample_opens_and_tells_a_low_buzz_from_a_high_one():
    # The sample was enrolled on one second of each of these sawtooth waves.
    models = RobustModels.load(SAMPLE)
    for name, hz in {"low": 110, "high": 220}.items():
        assert models.identify(Audio(0.1 * (np.arange(8000) * hz / 8000 % 1 - 0.5), 8000)) == name


def test_it_closes_the_gap_on_real_speech(shared_data):
    result = study_compensation(
        shared_data / "an4",
        simulate=["el1", "cb3", "pt1"],
        enrol_on=["el1"],
        systems=["cep+dcep-bl-cms+rasta", "robust"],
        selection=Selection(speakers=30),
        jobs=1,
    )
    linear, robust = (system.id_error_pct for system in result.systems)
    assert robust.mismatched <= linear.matched + (linear.mismatched - linear.matched) / 4
    assert robust.matched <= linear.matched + 2
