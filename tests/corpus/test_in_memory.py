"""Speech in memory gives what the same speech gives in files."""

import pickle

import numpy as np
import pytest
from sounds import tone

import handsetlab as hl
from handsetlab.corpus.labels import transcripts


def held(voices):
    speakers = hl.open_corpus(voices).speakers
    return {name: [spoken.read() for spoken in own] for name, own in speakers.items()}


def test_enrolment_from_memory_is_that_from_files(voices):
    options = {"components": 4, "background_components": 4}
    tests = [own[0].path for own in hl.open_corpus(voices).speakers.values()]
    from_files, from_memory = (
        hl.identify(hl.enrol(speech, jobs=jobs, **options), tests, jobs=1).matches
        for speech, jobs in ((voices, 1), (held(voices), 2))
    )
    assert from_memory == from_files


@pytest.mark.parametrize("form", ["paths", "bytes", "arrays", "saved", "split"])
def test_a_data_set_gives_its_rows(voices, tmp_path, form):
    datasets = pytest.importorskip("datasets")
    files = hl.open_corpus(voices).utterances[:8]
    audio = {
        "bytes": [{"bytes": spoken.path.read_bytes(), "path": None} for spoken in files],
        "arrays": [{"array": spoken.read().samples, "sampling_rate": 16000} for spoken in files],
    }.get(form, [{"bytes": None, "path": str(spoken.path)} for spoken in files])
    columns = {"speaker_id": [spoken.speaker for spoken in files], "sentence": list("abcdefgh")}
    rows = datasets.Dataset.from_dict({"audio": audio, **columns})
    if form != "arrays":
        rows = rows.cast_column("audio", datasets.Audio())
    if form == "saved":
        rows.save_to_disk(tmp_path)
        rows = datasets.load_from_disk(tmp_path)
    corpus = hl.open_corpus(datasets.DatasetDict(test=rows) if form == "split" else rows)
    assert "".join(transcripts(corpus).values()) == "abcdefgh"
    for spoken, file in zip(corpus.utterances, files, strict=True):
        assert (spoken.speaker, spoken.subset) == (
            file.speaker,
            "test" if form == "split" else None,
        )
        sent = pickle.dumps(spoken)
        assert pickle.loads(sent) == spoken
        assert len(sent) < 10 * len(file.read())
        np.testing.assert_array_equal(pickle.loads(sent).read().samples, file.read().samples)


def test_two_corpora_with_the_same_names_are_told_apart():
    first, second = (hl.open_corpus({"ann": [tone(hz)]}) for hz in (500, 600))
    assert first.utterances[0] != second.utterances[0]
    assert repr(first) == "<Corpus (memory); layout: memory; speakers: 1; utterances: 1>"


@pytest.mark.parametrize(
    ("speech", "advice"),
    [
        (np.zeros(9), "not a corpus"),
        ([tone(500)], "has no audio"),
        ({"ann": np.zeros(9)}, "in place of Audio"),
        ({"ann": [np.zeros(9)]}, "has no rate"),
        ([{"audio": tone(500)}], "name no speaker"),
        ([], "no speech"),
    ],
)
def test_what_is_no_corpus_gets_advice(speech, advice):
    with pytest.raises(hl.HandsetlabError, match=advice):
        hl.open_corpus(speech)


def test_a_study_of_rows_says_that_it_could_not_keep_a_group_apart(voices, tmp_path):
    speech = held(voices)
    rows = [
        {"audio": audio, "speaker": name, "session": 1} for name in speech for audio in speech[name]
    ]
    result = hl.study_steps(rows, conditions=["clean"], jobs=2)
    assert (result.speakers, result.left_out) == (8, ())
    assert any("For 8 of 8 speakers" in caveat for caveat in result.caveats)
    assert "cannot keep that group" in hl.write_report(result, tmp_path).read_text()
