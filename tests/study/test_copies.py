"""Copies of a test never train, and are named; nor does a broken link hide anything."""

import shutil

import numpy as np
import pytest
from sounds import put, tone

import handsetlab as hl
from handsetlab.corpus.split import split_speakers

SMALL = hl.GmmRecognizer(components=4)
STORED = {
    "24 bits": lambda audio: (audio, "wav", {"encoding": "pcm24"}),
    "resampled": lambda audio: (hl.resample(audio, 22050), "flac", {}),
    "inverted and quiet": lambda audio: (audio.with_samples(-0.2 * audio.samples), "wav", {}),
    "padded": lambda audio: (audio.with_samples(np.pad(audio.samples, (4321, 999))), "wav", {}),
    "gsm": lambda audio: (hl.Chain([hl.Codec(codec="gsm")])(audio), "wav", {}),
}


@pytest.fixture
def speech(voices, tmp_path):
    for speaker, utterances in list(hl.open_corpus(voices).speakers.items())[:4]:
        for number, utterance in enumerate(utterances):
            hl.write(tmp_path / f"speech/{speaker}/u{number}.wav", utterance.read())
    return tmp_path / "speech"


@pytest.mark.parametrize("form", STORED)
def test_a_copy_in_any_form_and_under_any_speaker_is_found(speech, form):
    first, second, *_ = sorted(speech.iterdir())
    for test, folder in (("u5", first), ("u4", second)):
        audio, suffix, options = STORED[form](hl.read(first / f"{test}.wav"))
        hl.write(folder / f"again.{suffix}", audio, **options)
    copies = [copy for split in split_speakers([hl.open_corpus(speech)]) for copy in split.copies]
    assert [(copy.key, copy.of) for copy in copies] == [
        (f"{first.name}/again", f"{first.name}/u5"),
        (f"{second.name}/again", f"{first.name}/u4"),
    ]


@pytest.mark.parametrize("form", ["trimmed", "a third", "within a longer file"])
def test_an_excerpt_of_a_test_or_a_file_that_holds_it_is_a_copy(speech, form):
    folder = min(speech.iterdir())
    test, before, after = (hl.read(folder / f"u{number}.wav").samples for number in (5, 0, 1))
    samples = {
        "trimmed": test[3001:-4000],
        "a third": test[len(test) // 3 : 2 * len(test) // 3],
        "within a longer file": np.concatenate([before, after, test, before]),
    }[form]
    hl.write(folder / "again.wav", hl.resample(hl.Audio(samples, 16000), 22050))
    copies = [copy for split in split_speakers([hl.open_corpus(speech)]) for copy in split.copies]
    assert [(copy.key, copy.of) for copy in copies] == [
        (f"{folder.name}/again", f"{folder.name}/u5")
    ]


@pytest.mark.parametrize("shortest_s", [0.1, 0.4, 1.0])
def test_steady_tones_of_one_pitch_and_other_lengths_are_not_copies(tmp_path, shortest_s):
    for number in (1, 2, 3):
        put(tmp_path, f"ann/{number}.wav", audio=tone(600, seconds=number * shortest_s))
    [split] = split_speakers([hl.open_corpus(tmp_path)])
    assert not split.copies


def test_no_two_real_takes_are_called_copies(shared_data):
    splits = split_speakers([hl.Selection(speakers=30).open(shared_data / "an4")], rotate=True)
    assert not any(split.copies for split in splits)


def test_a_study_scores_as_if_the_copy_were_not_there_and_names_it(speech, tmp_path):
    options = {"conditions": ["clean"], "recognizer": SMALL, "jobs": 1}
    before = hl.study_steps(speech, **options)
    folder = min(speech.iterdir())
    hl.write(folder / "again.flac", hl.resample(hl.read(folder / "u5.wav"), 44100))
    after = hl.study_steps(speech, **options)
    np.testing.assert_array_equal(after.run.scores, before.run.scores)
    assert f"{folder.name}/again (of {folder.name}/u5)" in after.caveats[-1]
    hl.write_report(after, tmp_path / "out")
    assert f"{folder.name}/again" in (tmp_path / "out/copies.csv").read_text()


def test_a_table_of_roles_cannot_train_on_a_copy_of_a_test(speech):
    folder = min(speech.iterdir())
    shutil.copy(folder / "u5.wav", folder / "again.wav")
    rows = [
        f"{file.relative_to(speech)},{file.parent.name},h,{'test' if '5' in file.stem else 'train'}"
        for file in speech.glob("*/*.wav")
    ]
    (speech / "roles.csv").write_text("\n".join(["file,speaker,handset,role", *rows]))
    result = hl.study_compensation(speech / "roles.csv", systems=["cep"], components=4, jobs=1)
    assert [copy.key for copy in result.copies] == [f"{folder.name}/again.wav"]
    assert len(result.design.trained_on[0][folder.name]) == 5


@pytest.mark.parametrize("place", ["gone", "gone.wav", "{speaker}/gone", "{speaker}/a.wav"])
def test_a_broken_link_is_named_and_its_handset_stays(speech, tmp_path, place):
    for handset in ("cb1", "el1"):
        hl.degrade_corpus(speech, tmp_path / "tree" / handset, handset, jobs=1)
    link = tmp_path / "tree/el1" / place.format(speaker=min(speech.iterdir()).name)
    link.symlink_to(tmp_path / "nothing")
    result = hl.study_handsets(tmp_path / "tree", recognizer=SMALL, jobs=1)
    assert (result.handsets, result.trials) == (("cb1", "el1"), 8)
    assert [problem.partition(": ")[0] for problem in result.left_out] == [str(link)]
