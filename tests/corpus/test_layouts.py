from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sounds import put, tone

import handsetlab as hl
from handsetlab.corpus.labels import transcripts
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.model import pair
from handsetlab.corpus.split import split_speakers


def sentences(corpus):
    return {name: [each.sentence for each in own] for name, own in corpus.speakers.items()}


def test_timit_in_mixed_case_with_converted_copies(tmp_path):
    put(tmp_path, "TRAIN/DR1/FAAA0/SA1.WAV", "train/dr1/mbbb0/sa1.wav", format="sph")
    put(tmp_path, "TRAIN/DR1/FAAA0/SA1.WAV.wav", "TRAIN/DR1/FAAA0/._SA2.WAV", "DOC/SWEEP1.WAV")
    (tmp_path / "TRAIN/DR1/FAAA0/SA1.TXT").write_text("0 4000 She had.\n")
    corpus = hl.open_corpus(tmp_path)
    found = [(each.speaker, each.path.name, each.sex, each.subset) for each in corpus.utterances]
    assert found == [("faaa0", "SA1.WAV", "f", "train"), ("mbbb0", "sa1.wav", "m", "train")]
    assert transcripts(corpus) == {"TRAIN/DR1/FAAA0/SA1": "She had."}


def test_librispeech_speakers_are_readers_not_chapters(tmp_path):
    names = ["19/198/19-198-0000", "19/227/19-227-0001", "26/495/26-495-0000"]
    put(tmp_path, *(f"LibriSpeech/dev-clean/{name}.flac" for name in names))
    (tmp_path / "LibriSpeech/SPEAKERS.TXT").write_text(";ID |SEX\n19   | F | x\n26   | M | x\n")
    (tmp_path / "LibriSpeech/dev-clean/26/495/26-495.trans.txt").write_text("26-495-0000 A B\n")
    for root in ("", "LibriSpeech", "LibriSpeech/dev-clean"):
        corpus = hl.Selection(subset="dev", sex="M").open(tmp_path / root)
        assert sentences(corpus) == {"26": ["26-495-0000"]}
        assert list(transcripts(corpus).values()) == ["A B"]
    assert len(hl.open_corpus(tmp_path).speakers["19"]) == 2


@pytest.mark.parametrize("above", ["", "unzipped/speech/", "train/"])
def test_speaker_folders_however_they_are_wrapped(tmp_path, above):
    names = ["Ann/1.wav", "Ann/1.flac", "Ann/sweep.wav", "bob/x/1.wav", "bob/y/1.wav", "bob/y/2"]
    put(tmp_path, *(above + name for name in names), "__MACOSX/Ann/._1.wav")
    (tmp_path / above / "bob/loop").symlink_to(tmp_path)
    assert sentences(hl.open_corpus(tmp_path)) == {"ann": ["1"], "bob": ["x/1", "y/1", "y/2"]}


def test_loose_files_are_explained(tmp_path):
    put(tmp_path, "a.wav")
    with pytest.raises(hl.HandsetlabError, match="not in speaker folders"):
        hl.open_corpus(tmp_path)


def test_kaldi_segments_and_sexes(tmp_path):
    put(tmp_path, "a b.wav")
    (tmp_path / "wav.scp").write_text("rec\ta b.wav\r\n\r\n")
    (tmp_path / "segments").write_text("u1 rec 0.05 0.1\nu2 rec 0.2 -1\n")
    (tmp_path / "utt2spk").write_text("u1 Ann\nu2 bob\n")
    (tmp_path / "spk2gender").write_text("Ann f\n")
    found = [
        (each.speaker, each.sex, len(each.read())) for each in hl.open_corpus(tmp_path).utterances
    ]
    assert found == [("ann", "f", 800), ("bob", None, 800)]


@pytest.mark.parametrize(
    "command",
    [
        "touch ran |",
        "flac -cds a.flac; touch ran |",
        "sph2pipe -t 1:2 a.sph |",
        "flac $(touch ran) |",
        "|",
    ],
)
def test_a_kaldi_command_is_never_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wav.scp").write_text(f"rec {command}\n")
    with pytest.raises(hl.HandsetlabError, match=r"recording rec: .*never run"):
        hl.open_corpus(tmp_path)
    assert not (tmp_path / "ran").exists()


LINES = st.lists(
    st.lists(
        st.sampled_from(
            ["a", "b", "0", "1.5", "-1", "|", "flac", "sph2pipe", "-c", "'", "\0", "x" * 300]
        ),
        max_size=5,
    ).map(" ".join),
    max_size=3,
).map("\n".join)


@given(st.fixed_dictionaries(dict.fromkeys(["wav.scp", "utt2spk", "segments"], LINES)))
def test_any_kaldi_lists_give_a_corpus_or_our_error(tmp_path_factory, lists):
    root = tmp_path_factory.mktemp("kaldi")
    for name, text in lists.items():
        (root / name).write_text(text)
    with suppress(hl.HandsetlabError):
        assert all(each.speaker for each in hl.open_corpus(root).utterances)


def test_the_split_is_the_papers_and_a_missing_file_moves_nothing(tmp_path):
    names = ["sa1", "sa2", "si9", "sx127", "sx37", "sx8"]
    put(tmp_path, *(f"a/TEST/DR1/FAAA0/{name.upper()}.WAV" for name in names))
    put(tmp_path, *(f"b/faaa0/{name}.flac" for name in names[:-1]))
    clean, real = hl.open_corpus(tmp_path / "a"), hl.open_corpus(tmp_path / "b")
    (split,) = split_speakers([real, clean])
    assert [split.sentences[at].name for at in split.folds[0]] == ["sx37", "sx8"]
    assert [
        one.sentence for one, other in pair(clean, real) if one.sentence == other.sentence
    ] == names[:-1]
    (rotated,) = split_speakers([clean], rotate=True)
    assert sorted(at for fold in rotated.folds for at in fold) == list(range(6))


def test_a_lone_file_is_cut_into_pieces_with_their_own_keys(tmp_path):
    put(tmp_path, "ann/long.wav", "bob/long.wav")
    split = split_speakers([hl.open_corpus(tmp_path)])[0]
    assert [len(each.recordings[0].read()) for each in split.sentences] == [400] * 10
    assert len({each.key for each in split.sentences}) == 10


def test_choosing_speakers(voices, tmp_path):
    few, more = (set(hl.Selection(speakers=count).open(voices).speakers) for count in (3, 5))
    assert (len(few), len(more)) == (3, 5)
    assert few < more
    (listed := tmp_path / "list.txt").write_text("Speaker\n\n" + "\r\n".join(few).upper())
    assert set(hl.Selection(speakers=listed).open(voices).speakers) == few
    with pytest.raises(hl.HandsetlabError, match="Did you mean 'test'"):
        hl.Selection(subset="tset").open(voices)
    with pytest.raises(hl.HandsetlabError, match="choose from 1 to 8"):
        hl.Selection(speakers=9).open(voices)


@pytest.mark.parametrize(
    "names",
    [
        ["train/ann/1.wav", "valid/ann/2.wav", "test/bob/1.wav"],
        ["ann/wav/1.wav", "ann/flac/1.flac", "ann/flac/2.flac", "bob/wav/1.wav"],
        ["wav/ann/1.wav", "wav/ann/2.wav", "wav/bob/1.wav", "wav_8k/ann/1.wav"],
    ],
)
def test_split_and_format_folders_are_neither_speakers_nor_sessions(tmp_path, names):
    put(tmp_path, *names)
    (tmp_path / "latest").symlink_to(tmp_path / names[0].partition("/")[0])
    assert sentences(hl.open_corpus(tmp_path)) == {"ann": ["1", "2"], "bob": ["1"]}


def test_a_copy_of_a_test_file_never_trains(tmp_path):
    for name, hz in {"Copy of u3": 300, "u1": 100, "u2": 200, "u3": 300}.items():
        put(tmp_path, f"ann/{name}.wav", audio=tone(hz, seconds=0.1))
    (split,) = split_speakers([hl.open_corpus(tmp_path)])
    assert [split.sentences[at].name for at in split.training(0)] == ["u1"]


def test_sessions_and_kaldi_names_pair_up(tmp_path):
    put(
        tmp_path,
        *(f"{root}/ann/{name}.wav" for root in "cd" for name in ("x/1", "x/2")),
        "c/ann/y/1.wav",
    )
    put(tmp_path, "c/bob/1.wav", "d/bob/1.wav")
    split, _ = split_speakers([hl.open_corpus(tmp_path / root) for root in "cd"])
    assert [all(each.recordings) for each in split.sentences] == [True, True, False]
    put(tmp_path, "timit/FAAA0/SA1.WAV", "kaldi/1.wav")
    (tmp_path / "kaldi/wav.scp").write_text("FAAA0_SA1 1.wav\n")
    (tmp_path / "kaldi/utt2spk").write_text("FAAA0_SA1 FAAA0\n")
    assert len(pair(hl.open_corpus(tmp_path / "kaldi"), hl.open_corpus(tmp_path / "timit"))) == 1


def test_a_test_sentence_in_another_format_does_not_train(tmp_path):
    for number in range(3):
        put(tmp_path, f"ann/u{number}.flac", audio=tone(300 + 100 * number), format="flac")
    put(tmp_path, "ann/a-converted.wav", audio=tone(500))
    [split] = split_speakers([open_corpus(tmp_path)])
    assert [split.sentences[at].name for at in split.training(0)] == ["u0"]


@pytest.mark.parametrize(
    ("starts", "speakers"),
    [
        ("john_smith john_doe mary_jones", {"john_smith", "john_doe", "mary_jones"}),
        (
            "john-smith john-doe mary-doe ann-lee cher",
            {"john_smith", "john_doe", "mary_doe", "ann_lee", "cher"},
        ),
        ("john_smith mary_jones", {"john", "mary"}),
        ("anna_happy anna_sad bob_happy bob_sad", {"anna", "bob"}),
        ("anna_car anna_home bob_shop bob_park", None),
    ],
)
def test_flat_names_keep_apart_speakers_who_share_a_first_name(tmp_path, starts, speakers):
    put(tmp_path, *(f"{start}_{number}.wav" for start in starts.split() for number in (1, 2)))
    if speakers is None:
        with pytest.raises(hl.HandsetlabError, match="names do not tell the speakers"):
            open_corpus(tmp_path)
    else:
        assert set(open_corpus(tmp_path).speakers) == speakers
