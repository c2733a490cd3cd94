import shutil
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest
from xxhash import xxh3_64_digest

from handsetlab import Bandlimit, Chain
from handsetlab.audio.files import read, write
from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio, join_channels
from handsetlab.corpus.layouts import open_corpus
from handsetlab.recognize.claims import verify
from handsetlab.recognize.detector.model import Detector
from handsetlab.recognize.filterbank import full_band
from handsetlab.recognize.identification import identify
from handsetlab.recognize.speaker_models import SpeakerModels
from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.study.enrolment import enrol

SAMPLES = Path(__file__).parents[1] / "samples"
SMALL = {"background_components": 32, "jobs": 1}


def part(corpus, speakers=slice(None), sentences=slice(-1)):
    kept = [each for own in list(corpus.speakers.values())[speakers] for each in own[sentences]]
    return replace(corpus, utterances=tuple(kept))


@pytest.fixture(scope="module")
def corpus(voices):
    return open_corpus(voices)


@pytest.fixture(scope="module")
def tests(corpus):
    return {speaker: own[-1].path for speaker, own in corpus.speakers.items()}


@pytest.fixture(scope="module")
def models(corpus):
    return enrol(part(corpus), **SMALL)


def test_held_out_sentences_are_identified_at_any_higher_rate(models, tests, tmp_path):
    for speaker, path in tests.items():
        write(tmp_path / f"{speaker}.wav", resample(read(path), 44100, flat_share=0.98))
    for files in (list(tests.values()), [tmp_path]):
        assert [each.speaker for each in identify(models, files, jobs=1).matches] == list(tests)


def test_the_commands_carry_on_past_bad_files(cli, corpus, tests, tmp_path):
    for each in part(corpus, slice(3)).utterances:
        write(tmp_path / "speech" / each.speaker / f"{each.sentence}.wav", each.read())
    speaker, path = next(iter(tests.items()))
    empty, silent = tmp_path / "speech" / speaker / "sx0.wav", tmp_path / "speech/nobody/sx0.wav"
    empty.touch()
    write(silent, Audio(np.zeros(16000), 16000))
    models = tmp_path / "models"
    done = cli("enrol", tmp_path / "speech", "--out", models, "--jobs", 1, status=1)
    assert "Speakers enrolled: 3" in done.stdout
    assert str(empty) in done.stderr
    assert "speaker nobody" in done.stderr
    done = cli("identify", models, silent, path, status=1)
    assert done.stdout.split("\t")[:2] == [str(path), speaker]
    assert f"{silent}: no speech: it is silent" in done.stderr
    other = list(tests.values())[1]
    lines = cli("verify", models, speaker.upper(), path, other).stdout.splitlines()
    assert [line.split("\t")[1] for line in lines] == ["accept", "reject"]


@pytest.mark.parametrize("norm", [None, "znorm", "T-norm"])
@pytest.mark.parametrize("against", ["others", "bkg", "ubm"])
def test_true_claims_outscore_strangers(apart, tests, against, norm):
    strangers = list(tests.values())[6:]
    results = [
        verify(apart, speaker, [tests[speaker], *strangers], against=against, norm=norm, jobs=1)
        for speaker in apart.speakers
    ]
    for result in results:
        scores = [each.score for each in result.decisions]
        assert scores[0] > max(scores[1:])
        assert [each.accepted for each in result.decisions] == [
            s >= result.threshold for s in scores
        ]


@pytest.fixture(scope="module")
def apart(corpus):
    """Two claimants and four background speakers; the last two are strangers."""
    return enrol(part(corpus, slice(2)), background=[part(corpus, slice(2, 6))], **SMALL)


def test_with_a_background_other_claimants_have_no_say(apart, corpus, tests):
    alone = enrol(part(corpus, slice(1)), background=[part(corpus, slice(2, 6))], **SMALL)
    claim = alone.speakers[0], list(tests.values())
    for against in ("others", "bkg", "ubm"):
        options = {"against": against, "norm": "znorm", "jobs": 1}
        assert verify(alone, *claim, **options) == verify(apart, *claim, **options)


def test_h_norm_takes_the_labels_of_the_enrolled_detector(corpus, tests):
    labelled = enrol(part(corpus, slice(5)), detector=SAMPLES / "detector.msgpack", **SMALL)
    speaker = labelled.speakers[0]
    voices = [
        replace(
            voice,
            samples=tuple(
                replace(each, is_carbon=at % 2 == 0) for at, each in enumerate(voice.samples)
            ),
        )
        for voice in labelled.voices
    ]
    mixed = replace(labelled, voices=tuple(voices))
    by_type, plain = (verify(mixed, speaker, [tests[speaker]], norm=norm) for norm in "hz")
    assert by_type.decisions[0].accepted
    assert by_type.decisions[0].score != plain.decisions[0].score


def test_wrong_requests_say_the_way_out(models, corpus, tests):
    speaker, files = models.speakers[0], list(tests.values())
    with pytest.raises(UsageError, match=f"Did you mean '{speaker}'"):
        verify(models, speaker + "x", files)
    with pytest.raises(UsageError, match="Enrol again with --detector"):
        verify(models, speaker, files, norm="hnorm")
    with pytest.raises(UsageError, match="or with --background"):
        verify(replace(models, voices=models.voices[:1]), speaker, files)
    with pytest.raises(UsageError, match="also being enrolled"):
        enrol(corpus, background=[corpus])


def test_telephone_audio_is_not_scored_in_bands_that_it_lacks(models, tests, tmp_path):
    write(tmp_path / "call.wav", resample(read(tests[models.speakers[0]]), 8000))
    result = identify(models, [tmp_path / "call.wav"])
    assert not result.matches
    assert "nothing above 4000 Hz" in result.problems[0]


@pytest.mark.parametrize("front_end", ["cep", "1995-timit"])
def test_telephone_speech_at_a_wideband_rate_is_not_scored_where_it_is_empty(
    corpus, front_end, tests, tmp_path
):
    models = enrol(part(corpus), front_end=front_end, **SMALL)
    for speaker in models.speakers:
        write(tmp_path / f"{speaker}.wav", Chain([Bandlimit()])(read(tests[speaker])))
    calls = [tmp_path / f"{speaker}.wav" for speaker in models.speakers]
    wideband = tests[models.speakers[0]]
    result = identify(models, [calls[0], wideband, *calls[1:]])
    assert result.narrowed == tuple(map(str, calls))
    assert result.matches[1].scores == pytest.approx(identify(models, [wideband]).matches[0].scores)
    named = [match.speaker for match in result.matches if match.file in result.narrowed]
    assert np.mean(np.array(named) == models.speakers) >= 0.75
    assert [models.identify(read(call)) for call in calls] == named

    claimed = verify(models, models.speakers[0], [calls[0], wideband])
    assert [decision.file for decision in claimed.decisions] == [str(wideband)]
    assert "--front-end 1997" in claimed.problems[0]


def test_a_corpus_of_mixed_rates_is_enrolled_in_the_band_that_all_have(corpus, tmp_path):
    for at, each in enumerate(part(corpus, slice(2), slice(2)).utterances):
        write(tmp_path / each.speaker / f"{at}.wav", resample(each.read(), 16000 if at else 8000))
    assert enrol(tmp_path, jobs=1).recognizer.front_end.band_hz == full_band(8000)


def test_the_sides_of_a_call_are_never_mixed(models, tests, tmp_path):
    sides = [read(path) for path in list(tests.values())[:2]]
    length = min(map(len, sides))
    call = tmp_path / "call.wav"
    write(call, join_channels([each.with_samples(each.samples[:length]) for each in sides]))
    assert "--channel" in identify(models, [call]).problems[0]
    assert identify(models, [call], channel=2).matches[0].speaker == models.speakers[1]


def test_models_are_the_same_bytes_on_one_worker_and_two(models, corpus, tmp_path):
    one = models.save(tmp_path / "one")
    two = enrol(part(corpus), **SMALL | {"jobs": 2}).save(tmp_path / "two")
    assert one.read_bytes() == two.read_bytes()


def test_saving_replaces_only_earlier_models(models, tests, tmp_path):
    recording = Path(shutil.copy(tests[models.speakers[0]], tmp_path))
    before = recording.read_bytes()
    with pytest.raises(UsageError, match="did not write it"):
        models.save(recording)
    assert recording.read_bytes() == before
    assert models.save(tmp_path) == models.save(tmp_path)
    assert SpeakerModels.load(tmp_path).speakers == models.speakers


def test_the_stored_samples_open(tests):
    assert len(identify(SAMPLES / "models.msgpack", list(tests.values())[:1]).matches) == 1
    assert Detector.load(SAMPLES / "detector.msgpack").simulated
    with pytest.raises(UsageError, match="not a models file"):
        SpeakerModels.load(SAMPLES / "detector.msgpack")


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    packed = msgspec.msgpack.encode([3, "anything"])
    (tmp_path / "models").write_bytes(b"handsetlab models\n" + packed + xxh3_64_digest(packed))
    with pytest.raises(HandsetlabError, match="Upgrade handsetlab"):
        SpeakerModels.load(tmp_path / "models")


def test_damaged_models_get_a_message_and_never_a_crash(tmp_path):
    whole, rng = (SAMPLES / "models.msgpack").read_bytes(), np.random.default_rng(0)
    for trial in range(100):
        content = bytearray(whole[: rng.integers(len(whole))] if trial % 3 == 0 else whole)
        if content:
            content[rng.integers(len(content))] ^= 1 << rng.integers(8)
        (tmp_path / "models").write_bytes(content)
        with pytest.raises(HandsetlabError, match=r"damaged|not a models file"):
            SpeakerModels.load(tmp_path / "models")


def test_real_speech_is_identified_and_strangers_are_turned_away(shared_data):
    an4 = open_corpus(shared_data / "an4")
    models = enrol(part(an4, slice(0, 40, 2), slice(-2)), jobs=1)
    own = {name: [each.path for each in an4.speakers[name][-2:]] for name in models.speakers}
    matches = identify(models, [path for paths in own.values() for path in paths], jobs=1).matches
    assert np.mean([Path(each.file).parent.name == each.speaker for each in matches]) >= 0.95
    strangers = [each.path for each in part(an4, slice(1, 40, 2), slice(-1, None)).utterances]
    claims = [verify(models, name, [*own[name], *strangers], jobs=1) for name in list(own)[::3]]
    accepted = np.array([[each.accepted for each in claim.decisions] for claim in claims])
    assert accepted[:, :2].mean() >= 0.9
    assert accepted[:, 2:].mean() <= 0.08


def test_the_default_threshold_of_ubm_keeps_strangers_out(shared_data):
    speakers = open_corpus(shared_data / "an4").speakers
    enrolled, strangers = list(speakers)[:80:8], list(speakers)[1::2]
    speech = {name: [spoken.read() for spoken in speakers[name][:-4]] for name in enrolled}
    models = enrol(speech, recognizer="ubm", jobs=1)

    def accepted(claimed, names):
        files = [spoken.path for name in names for spoken in speakers[name][-4:-2]]
        return [one.accepted for one in verify(models, claimed, files, jobs=1).decisions]

    # The aim is 3%, and ten speakers place a threshold only roughly.
    assert np.mean([accepted(name, strangers) for name in enrolled]) < 0.08
    assert np.mean([accepted(name, [name]) for name in enrolled]) > 0.8
