import gzip
from pathlib import Path

import numpy as np
import pytest

from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.corpus.trials import read_trials
from handsetlab.runtime.errors import HandsetlabError

KEYS = [f"id1000{who}/v_{video}/0000{n}" for who in (1, 2, 3) for video in "AB" for n in (1, 2)]
TRIALS = [
    (1, KEYS[0], KEYS[2]),
    (0, KEYS[0], KEYS[4]),
    (1, KEYS[5], KEYS[7]),
    (0, KEYS[9], KEYS[7]),
]


def corpus(key=lambda key: key, speaker=lambda key: key[:7]):
    spoken = (Utterance(Path(f"/data/wav/{k}.m4a"), key(k), speaker(k), k.lower()) for k in KEYS)
    return Corpus(Path("/data"), "voxceleb", tuple(spoken))


def read(tmp_path, text, speech=None, encoding="utf-8"):
    (tmp_path / "trials").write_bytes(text.encode(encoding))
    return read_trials(tmp_path / "trials", speech or corpus())


def listed(trials):
    def name(spoken):
        return spoken.path.as_posix()[len("/data/wav/") : -len(".m4a")]

    columns = zip(trials.is_target, trials.model, trials.test, strict=True)
    return [(same, name(trials.models[a][0]), name(trials.tests[b])) for same, a, b in columns]


def rows(form, words=("0", "1"), spell=lambda key: key):
    return "".join(
        form.format(label=words[same], a=spell(a), b=spell(b), n=n) + "\n"
        for n, (same, a, b) in enumerate(TRIALS)
    )


VOXCELEB = rows("{label} {a}.wav {b}.wav")
KALDI = ("nontarget", "target")


@pytest.mark.parametrize(
    "text",
    [
        VOXCELEB,
        "\ufeff" + VOXCELEB.replace("\n", "\r\n\r\n").rstrip(),
        "# made by a script\n" + rows("  {label}\t{a}.WAV   {b}.wav  "),
        rows("{a} {b} {label}", KALDI, lambda key: key.replace("/", "-")),
        rows("{a} {b} {label}", ("NonTarget", "TARGET"), lambda key: key.replace("/", "_").upper()),
        rows("{a} {b} {label}", ("imp", "tgt")),
        rows("{a} {b} {label}", ("F", "T")),
        rows("{label},{a},{b}", ("n", "y")),
        rows("{a} {b} {label}", ("negative", "positive")),
        rows("{a},{b},{label}", ("Non Target", "Target")),
        rows("{a} {b} {label}", ("non-match", "match")),
        rows("{a} f {b} {label}", KALDI),
        rows("{a} f {b} {label}", ("F", "T")),
        rows("{label} {a} {b} f"),
        rows("{a} {b} 0.731 {label}", KALDI),
        rows("{a}.wav {b}.wav {label}"),
        rows("{label} /mnt/vox 1/{a}.wav /mnt/vox 1/{b}.wav").replace(" /", "\t/"),
        rows('{label} "C:\\my data\\{a}.wav" "./{b}.flac"', spell=lambda k: k.replace("/", "\\")),
        "Trials of 1 May,,\nlabel,enrol,test\n" + rows("{label},{a},{b}") + ",,\n",
        "target;file1;file2\n" + rows('"{label}";"{a}";"{b}"', ("FALSE", "TRUE")),
        ",label,path_1,path_2\n" + rows("{n},{label},{a},{b}", ("0.0", "1.0")),
        "test, enrolment, same\n" + rows("{b}, {a}, {label}", ("no", "yes")),
        "modelid\tsegmentid\tside\ttargettype\n" + rows("{a}\t{b}\t1\t{label}", KALDI),
        "#test,enrol,label\n" + rows("{b},{a},{label}"),
        "# test list of May\n" + VOXCELEB,
        VOXCELEB.replace("\n", "\n\ufeff"),
        *(
            f"enrol,test,{header}\n"
            + rows("{a},{b},{label},?").replace("?", "False", 1).replace("?", "True")
            for header in (
                "label,same_gender",
                "same_speaker,same_gender",
                "ground_truth,sex_match",
            )
        ),
        "".join(f"label enrol test\n{line}\n" for line in VOXCELEB.splitlines()),
    ],
)
def test_lists_as_people_save_them_give_the_same_trials(tmp_path, text):
    trials = read(tmp_path, text)
    assert listed(trials) == TRIALS
    assert trials.left_out == trials.notes == ()


def test_a_list_may_be_packed_or_utf_16_or_rows_in_memory(tmp_path):
    (tmp_path / "trials.gz").write_bytes(gzip.compress(VOXCELEB.encode()))
    assert listed(read_trials(tmp_path / "trials.gz", corpus())) == TRIALS
    assert listed(read(tmp_path, VOXCELEB, encoding="utf-16")) == TRIALS
    assert listed(read_trials([(bool(same), a, b) for same, a, b in TRIALS], corpus())) == TRIALS


@pytest.mark.parametrize("key", [lambda key: f"test/wav/{key}", lambda key: key.replace("/", "-")])
@pytest.mark.parametrize("above", ["", "/elsewhere/aac/"])
def test_the_corpus_may_start_higher_or_have_kaldis_ids(tmp_path, key, above):
    text = rows("{label} {a}.wav {b}.wav", spell=lambda name: above + name)
    assert listed(read(tmp_path, text, corpus(key))) == TRIALS


def test_a_speaker_enrols_on_their_speech_that_is_never_a_test(tmp_path):
    text = f"ID10001 {KEYS[0]} target\nid10002 {KEYS[1]} nontarget\n"
    models = read(tmp_path, text).models
    assert [[spoken.key for spoken in model] for model in models] == [KEYS[2:4], KEYS[4:8]]


def test_missing_speech_is_named_and_never_taken_for_another_speakers(tmp_path):
    more = f"0 id10009/v_A/00001.wav {KEYS[0]}\n0 {KEYS[0]} 00001.wav\n1 {KEYS[3]} {KEYS[3]}.wav\n"
    trials = read(tmp_path, VOXCELEB + more)
    assert listed(trials) == TRIALS
    assert "'id10009/v_A/00001.wav' is not in the corpus" in trials.left_out[0]
    assert "'00001.wav' could be any of several" in trials.left_out[1]
    assert "cannot give, 2 in all" in trials.notes[0]
    assert "the very speech that enrols, 1 in all" in trials.notes[1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no rows with two names and a label"),
        (rows("{a} {b}"), "no rows with two names and a label"),
        (VOXCELEB + f"2 {KEYS[0]} {KEYS[1]}\n", "line 5: '2 id10001"),
        (f"l {KEYS[0]} {KEYS[1]}\n" + VOXCELEB, "line 1: 'l id10001"),
        (VOXCELEB + f"1 {KEYS[0]}", "line 5"),
        (VOXCELEB + f"0 {KEYS[0]}.wav {KEYS[2]}", "both as a target and as a non-target"),
        (rows("1 {a} {b}"), "there are 4 and 0"),
        (rows("{label} {a} {b} {label}"), "columns 1 and 4 could both be the labels"),
        (rows("{a} {b} {label} ?").replace("?", "no", 2).replace("?", "yes"), "columns 3 and 4"),
        (
            f"{KEYS[0]} {KEYS[4]} 0 0\n{KEYS[0]} {KEYS[5]} 0 1\n" * 1000
            + rows("{a} {b} {label} 1"),
            "columns 3 and 4",
        ),
        ("enrol test is_impostor\n" + rows("{a} {b} {label}", "10"), "marks the non-targets"),
        (rows("{label} {a}x {b}x"), "names such as 'id10001/v_A/00001'"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_wrong_list_is_refused_with_the_cause(tmp_path, text, message):
    with pytest.raises(HandsetlabError, match=message):
        read(tmp_path, text)


def test_a_missing_numbered_file_is_not_taken_for_that_of_the_speaker_with_its_number(tmp_path):
    keys = ["2/0", "2/1", "5/0", "5/5"]
    spoken = tuple(Utterance(Path(f"/data/{key}.wav"), key, key[0], key) for key in keys)
    text = "1 2/0.wav 2/1.wav\n0 2/0.wav 5/5.wav\n1 2/1.wav 2/5.wav\n"
    trials = read(tmp_path, text, Corpus(Path("/data"), "folders", spoken))
    assert len(trials) == 2
    assert "'2/5.wav' is not in the corpus" in trials.left_out[0]


def test_targets_that_the_corpus_keeps_apart_are_believed_and_counted(tmp_path):
    trials = read(tmp_path, VOXCELEB + f"1 {KEYS[1]} {KEYS[8]}")
    assert trials.is_target.sum() == 3
    assert "1 of the list's 3 target trials" in trials.notes[0]


@pytest.mark.parametrize("speaker", [lambda key: key[:7], lambda key: "one", str.lower])
def test_speakers_come_from_the_list_where_the_corpus_does_not_know_them(tmp_path, speaker):
    claimed, speaking = read(tmp_path, VOXCELEB, corpus(speaker=speaker)).speakers()
    assert np.array_equal(claimed == speaking, [True, False, True, False])
    assert claimed[0] == claimed[1] != speaking[2] == speaking[3]
