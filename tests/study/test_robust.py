from pathlib import Path

import numpy as np
import pytest

from handsetlab import RobustModels, RobustRecognizer, enrol_robust
from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.selection import Selection
from handsetlab.degrade.chain_file import load_chain
from handsetlab.recognize.front_end import parse_front_end
from handsetlab.recognize.mixtures import GmmRecognizer
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.study.compensation.study import study_compensation
from handsetlab.study.enrolment import enrol

SAMPLE = Path(__file__).parents[1] / "samples" / "robust-models.msgpack"
SILENCE = Audio(np.zeros(8000), 8000)


@pytest.fixture(scope="module")
def speech(voices):
    speakers = open_corpus(voices).speakers
    return {name: [spoken.read() for spoken in own] for name, own in speakers.items()}


@pytest.fixture(scope="module")
def training(speech):
    return {name: own[:4] for name, own in speech.items()}


@pytest.fixture(scope="module")
def models(training):
    return enrol_robust(training, jobs=1)


@pytest.fixture(scope="module")
def sentence(speech):
    return next(iter(speech.values()))[-1]


def offsets(models):
    return np.stack([voice.model.offsets for voice in models.voices])


def test_it_makes_fewer_errors_than_linear_compensation_on_a_new_handset(models, speech, training):
    handset, linear = load_chain("cb1"), GmmRecognizer(parse_front_end("1996"))
    tests = [handset(audio) for own in speech.values() for audio in own[4:]]
    truth = np.repeat(list(speech), 2)
    mixtures = [linear.enrol(name, linear.features(own), 0) for name, own in training.items()]
    best = linear.score(mixtures, linear.features(tests)).argmax(axis=1)
    linear_errors = np.sum(np.take(list(speech), best) != truth)
    assert np.sum([*map(models.identify, tests)] != truth) < 0.75 * linear_errors


def test_a_handful_of_speakers_is_not_taken_for_channels(speech, training):
    few = dict(list(training.items())[:6])
    models = enrol_robust(few, jobs=1)
    right = [models.identify(audio) == name for name in few for audio in speech[name][4:]]
    assert np.mean(right) > 0.9


def test_level_rate_and_silent_padding_hardly_change_the_scores(models, sentence):
    expected = models.score(sentence)
    padded = sentence.with_samples(np.pad(sentence.samples, 2 * sentence.rate_hz))
    assert models.score(sentence.scaled(-50)) == pytest.approx(expected, abs=1e-3)
    assert models.score(resample(sentence, 44100)) == pytest.approx(expected, abs=0.1)
    assert models.score(padded) == pytest.approx(expected, abs=0.15)


def test_a_score_depends_on_its_own_test_and_model_alone(models, speech):
    robust, enrolled = models.recognizer, [voice.model for voice in models.voices]
    tests = robust.features([own[-1] for own in speech.values()])
    alone = np.vstack([robust.score(enrolled[:2], [test]) for test in tests])
    together = robust.score(enrolled, tests * 17)[-len(tests) :, :2]
    np.testing.assert_allclose(together, alone, atol=1e-3)
    np.testing.assert_allclose(robust.score(enrolled, robust.features([SILENCE])), 0, atol=1e-9)


def test_a_long_test_with_long_pauses_is_still_its_speakers(models, speech):
    name, own = list(speech.items())[3]
    pause = np.random.default_rng(0).normal(0, 1e-5, 20 * own[0].rate_hz)
    long = np.concatenate([part for audio in own[4:] for part in (audio.samples, pause)])
    assert models.identify(own[0].with_samples(long)) == name


def test_a_folder_on_two_workers_gives_the_models_of_its_audio(voices, speech):
    two = dict(list(speech.items())[:2])
    expected = offsets(enrol_robust(two, jobs=1))
    found = enrol_robust(voices, selection=Selection(speakers=tuple(two)), jobs=2)
    np.testing.assert_array_equal(offsets(found), expected)
    assert not np.array_equal(offsets(enrol_robust(two, seed=1, jobs=1)), expected)


def test_it_enrols_through_the_channels_that_it_is_handed(training, sentence, tmp_path):
    heard = []

    def channel(audio, seed):
        heard.append(audio.duration_s)
        return audio

    two = dict(list(training.items())[:2])
    models = enrol(two, recognizer=RobustRecognizer((load_chain("cb3"), channel)), jobs=1)
    assert sum(heard) == pytest.approx(sum(a.duration_s for own in two.values() for a in own), 0.01)
    assert RobustModels.load(models.save(tmp_path / "m")).identify(sentence) == next(iter(two))


def test_a_fraction_of_a_second_each_gives_finite_scores(training, sentence):
    brief = {
        name: [own[0].with_samples(own[0].samples[8000:9000])]
        for name, own in list(training.items())[:2]
    }
    assert np.isfinite(list(enrol_robust(brief, jobs=1).score(sentence).values())).all()


@pytest.mark.parametrize(
    ("speech_of_bob", "message"),
    [
        ([], "speaker bob: no speech"),
        ([SILENCE], "bob.*no speech"),
        ([np.ones(8000)], "an array has no rate"),
        ([Audio(np.full(8000, np.nan), 8000)], "bob.*some samples are NaN"),
    ],
)
def test_bad_enrolments_are_explained(sentence, speech_of_bob, message):
    with pytest.raises(HandsetlabError, match=message):
        enrol_robust({"ann": [sentence], "bob": speech_of_bob}, jobs=1)


def test_silence_is_nobody(models):
    with pytest.raises(HandsetlabError, match="no speech"):
        models.identify(SILENCE)


def test_saved_models_score_alike(models, sentence, tmp_path):
    loaded = RobustModels.load(models.save(tmp_path / "models"))
    assert loaded.score(sentence) == models.score(sentence)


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
        selection=Selection(speakers=16),
        jobs=1,
    )
    linear, robust = (system.id_error_pct for system in result.systems)
    assert robust.mismatched <= linear.matched + (linear.mismatched - linear.matched) / 4
    assert robust.matched <= linear.matched + 2
