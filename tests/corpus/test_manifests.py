"""Manifests, and the layouts of today's corpora, as a study sees them."""

import json

import numpy as np
import pytest
from sounds import put, tone

import handsetlab as hl
from handsetlab.corpus.decoders import Recording, parse_command
from handsetlab.corpus.labels import transcripts


def summary(corpus):
    words = transcripts(corpus)
    return [
        (spoken.path.name, spoken.speaker, words.get(spoken.key)) for spoken in corpus.utterances
    ]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'file,speaker,text\n1.wav,Ann,"yes, no"\n2.wav,bob,two\n'),
        ("a.csv", '1.wav,Ann,"yes, no"\n2.wav,bob,two'),
        (
            "a.CSV",
            "My calls;;\r\n;;\r\nText;Speaker ID;File Name\r\n"
            "yes, no;Ann;1.wav\r\n;;\r\ntwo; bob; .\\2.wav\r\n",
        ),
        ("a.tsv", "client_id\tpath\tsentence\nAnn\t1.wav\tyes, no\nbob\t2.wav\ttwo\n"),
        (
            "a.json",
            '{"audio_filepath": "1.wav", "label": "Ann", "text": "yes, no", "duration": 0.25}\n\n'
            '{"audio_filepath": "2.wav", "label": "bob", "text": "two"}\n',
        ),
        (
            "a.json",
            '{"u": {"wav": "1.wav", "spk_id": "Ann", "wrd": "yes, no"},\n'
            '"v": {"wav": "2.wav", "spk_id": "bob", "wrd": "two"}}',
        ),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_manifest_reads_alike_however_it_was_saved(tmp_path, name, text, encoding):
    put(tmp_path, "1.wav", "2.wav")
    (tmp_path / name).write_bytes(text.encode(encoding))
    for root in (tmp_path / name, tmp_path):
        corpus = hl.open_corpus(root)
        assert summary(corpus) == [("1.wav", "ann", "yes, no"), ("2.wav", "bob", "two")]
        assert ([len(spoken.read()) for spoken in corpus.utterances], corpus.left_out) == (
            [4000] * 2,
            (),
        )


def test_quotes_between_tabs_are_a_spreadsheets_or_else_text(tmp_path):
    cells = ['"He said ""no"""', '"Go," he said, "now"', '"No']
    rows = (f"{at}.wav\tann\t{cell}\n" for at, cell in enumerate(cells))
    (tmp_path / "a.tsv").write_text("path\tspeaker\tsentence\n" + "".join(rows))
    texts = [spoken.text for spoken in hl.open_corpus(tmp_path / "a.tsv").utterances]
    assert texts == ['He said "no"', *cells[1:]]


def test_a_speaker_is_one_however_an_accent_is_stored(tmp_path):
    (tmp_path / "a.csv").write_text("file,speaker\n1.wav,Zo\u00eb\n2.wav,Zoe\u0308\n", "utf-8")
    corpus = hl.Selection(speakers=["ZOE\u0308"]).open(tmp_path / "a.csv")
    assert [len(own) for own in corpus.speakers.values()] == [2]


def test_wrong_rows_are_named_and_the_rest_are_there(tmp_path):
    rows = [
        "u,1.wav,ann,0,1",
        "u,2.wav,ann,0,1",
        "v,2.wav,ann,2,1",
        "w,2.wav,,0,1",
        "x,2.wav,bob,1,2",
    ]
    (tmp_path / "a.csv").write_text("\n".join(["id,file,speaker,start,end", *rows]))
    corpus = hl.open_corpus(tmp_path / "a.csv")
    assert [spoken.key for spoken in corpus.utterances] == ["u", "x"]
    causes = [
        "line 3: 'u' is listed twice",
        "line 4: start and end",
        "no speaker is listed for 'w'",
    ]
    assert all(cause in named for cause, named in zip(causes, corpus.left_out, strict=True))


@pytest.mark.parametrize("sides", [("0", "1"), ("1", "2"), ("A", "B")])
def test_the_two_sides_of_a_call_are_never_confused(tmp_path, sides):
    put(tmp_path, "call.wav", audio=hl.Audio(np.full((9, 2), [0.25, 0.5]), 8000))
    text = "file,speaker,channel\ncall.wav,bob,{1}\ncall.wav,ann,{0}\n".format(*sides)
    (tmp_path / "a.csv").write_text(text)
    speakers = hl.open_corpus(tmp_path / "a.csv").speakers
    assert [speakers[name][0].read().samples[0] for name in ("ann", "bob")] == [0.25, 0.5]
    with pytest.raises(hl.HandsetlabError, match="--channel would do nothing"):
        hl.Selection(channel=1).open(tmp_path / "a.csv")


def test_a_missing_file_is_not_taken_for_another_of_its_name(tmp_path):
    put(tmp_path, "1.wav", "2.wav", "out/1.wav")
    (tmp_path / "out/a.csv").write_text("file,speaker\n1.wav,ann\n2.wav,bob\n")
    assert hl.open_corpus(tmp_path / "out/a.csv").speakers["bob"][0].path == tmp_path / "out/2.wav"


def test_common_voice_has_a_speaker_for_each_client_and_a_subset_for_each_list(tmp_path):
    put(tmp_path, *(f"en/clips/common_voice_en_{number}.wav" for number in range(4)))
    rows = [f"c{n}\tcommon_voice_en_{n}.wav\tHi\t{'fe' * (n % 2)}male_x\n" for n in range(4)]
    lists = {"validated": rows[:3], "train": rows[:1], "test": rows[1:2], "invalidated": rows[3:]}
    for name, own in lists.items():
        (tmp_path / f"en/{name}.tsv").write_text(
            "client_id\tpath\tsentence\tgender\n" + "".join(own)
        )
    found = {(u.speaker, u.subset, u.sex) for u in hl.open_corpus(tmp_path).utterances}
    assert found == {("c0", "train", "m"), ("c1", "test", "f"), ("c2", None, "m")}


def test_voxceleb_by_its_tree_or_by_a_list_that_names_no_speakers(tmp_path):
    names = [f"vox/wav/{place}/00001.wav" for place in ("id10001/a-b", "id10001/c", "id10002/d")]
    put(tmp_path, *names)
    (tmp_path / "vox/vox1_meta.csv").write_text("ID\tName\tGender\nid10001\tA_B\tf\tUK\tdev\n")
    rows = (json.dumps({"audio_filepath": name}) + "\n" for name in names)
    (tmp_path / "list.jsonl").write_text("".join(rows))
    for root in ("vox", "vox/wav", "list.jsonl"):
        found = [(u.speaker, u.group, u.sex) for u in hl.open_corpus(tmp_path / root).utterances]
        assert found == [("id10001", "a-b", "f"), ("id10001", "c", "f"), ("id10002", "d", None)]


@pytest.mark.parametrize(
    ("names", "speakers"),
    [
        ("p225_001 p225_002 p226_001", ["p225", "p226"]),
        ("0_jackson_0 1_jackson_1 0_theo_0", ["jackson", "theo"]),
        ("19-198-0000 19-227-0001 26-495-0000", ["19", "26"]),
        ("clips/take1_spk1 clips/take2_spk1 clips/take1_spk2", ["spk1", "spk2"]),
        ("call_001 call_002 call_003", None),
        ("2023-01-05_0931 2024-02-06_1012", None),
        ("call_2024-01-05_1 call_2024-02-06_2", None),
        ("in-5551234-1 out-5559999-2", None),
        ("0a1b2c3d-1111-2222-3333-444455556666 9f8e7d6c-aaaa-bbbb-cccc-ddddeeeeffff", None),
        ("2001-1205-0000 2002-1105-0001", ["2001", "2002"]),
        ("ann_2024-01-05 bob_2024-02-06", ["ann", "bob"]),
        ("20240105_0931 20240106_1012", None),
        ("clips/common_voice_en_1 clips/common_voice_en_2", None),
    ],
)
def test_a_flat_folder_has_speakers_only_if_its_names_tell_them(tmp_path, names, speakers):
    put(tmp_path, *(f"{name}.wav" for name in names.split()))
    if speakers:
        assert list(hl.open_corpus(tmp_path).speakers) == speakers
        return
    with pytest.raises(hl.HandsetlabError, match="do not tell the speakers"):
        hl.open_corpus(tmp_path)
    assert len(hl.open_corpus(tmp_path, anonymous=True).speakers) == len(names.split())


@pytest.mark.parametrize(
    "files",
    [
        {"txt/ann/a1.txt": "One.\n", "txt/bob/b1.txt": "Two, too."},
        {"transcript/aishell_transcript_v0.8.txt": "a1 One.\nb1  Two, too.\n"},
        {"etc/an4.transcription": "<s> One. </s> (a1)\n<s> Two, too. </s> (b1)\n"},
        {"etc/txt.done.data": '( a1 "One." )\n( b1 "Two, too." )\n'},
    ],
)
def test_transcripts_in_a_tree_of_their_own(tmp_path, files):
    put(tmp_path, "wav48/ann/a1_mic1.wav", "wav48/bob/b1.wav")
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    for root in (tmp_path, tmp_path / "wav48"):
        assert [words for *_, words in summary(hl.open_corpus(root))] == ["One.", "Two, too."]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/opt/sph2pipe -f wav -p -c 2 a.sph", Recording("a.sph", 2)),
        ("sox a.mp3 -r 16k -b 16 -c 1 -t wav -", Recording("a.mp3", None, 16000, True)),
        (
            "flac -cds 'a b.flac' | sox -t wav - -t wav - rate -v 8000",
            Recording("a b.flac", None, 8000),
        ),
        ("ffmpeg -v 8 -i a.m4a -f wav -acodec pcm_s16le -", Recording("a.m4a")),
        ("ffmpeg -i a.mp3 -map_channel 0.0.1 -ac 1 -f wav pipe:1", Recording("a.mp3", 2)),
        ("sox a.wav -r8000 --bits=16 -twav - remix -", Recording("a.wav", None, 8000, True)),
        ("ffmpeg -i a.m4a -map_metadata -1 -f wav - < /dev/null", Recording("a.m4a")),
        ("sox a.wav -t wav - speed 0.9", None),
        ("sox -r 8000 a.wav -t wav -", None),
        ("sox a.wav b.wav -t wav -", None),
        ("sox --vol 0.5 a.wav -t wav -", None),
        ("ffmpeg -ss 3 -i a.wav -f wav -", None),
    ],
)
def test_only_a_command_that_just_converts_one_file_is_understood(command, expected):
    if expected:
        assert parse_command(command)._replace(decoder="") == expected
    else:
        with pytest.raises(hl.HandsetlabError, match="never run"):
            parse_command(command)


def test_a_kaldi_segment_may_name_its_channel_from_0(tmp_path):
    put(
        tmp_path,
        "a.wav",
        audio=hl.Audio(np.stack([tone(0).samples + 0.25, tone(0).samples + 0.5], 1), 16000),
    )
    lists = {"wav.scp": "a a.wav", "segments": "u a 1e-1 .6 1", "spk2utt": "ann u"}
    for name, text in lists.items():
        (tmp_path / name).write_text(text)
    [spoken] = hl.open_corpus(tmp_path).utterances
    assert spoken.read().samples.tolist() == [0.5] * 8000


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "FileName,SpeakerName,StartTime,EndTime\n1.wav,ann,0.1,0.2"),
        ("a.csv", "file,speaker,Start (ms),End (ms)\n1.wav,ann,100,200"),
        ("a.csv", "file,speaker,offset_ms,duration_ms\n1.wav,ann,100,100"),
        ("a.csv", "file,speaker,begin_time,end_time\n1.wav,ann,00:00:00.1,0:00.2"),
        ("a.csv", "file,speaker,onset,offset\n1.wav,ann,0.1,0.2"),
        ("a.json", '{"audioPath": "1.wav", "speakerId": "ann", "startTime": 0.1, "endTime": 0.2}'),
    ],
)
def test_a_segments_times_under_their_usual_names(tmp_path, name, text):
    put(tmp_path, "1.wav")
    (tmp_path / name).write_text(text)
    [spoken] = hl.open_corpus(tmp_path / name).utterances
    assert (spoken.speaker, spoken.start_s, spoken.end_s) == ("ann", 0.1, 0.2)


@pytest.mark.parametrize(
    "text",
    [
        "ann/1.wav|Yes\nbob/2.wav|Not at all\n",
        "ann/1.wav\t0.25\nbob/2.wav\t0.25\n",
        "ann ann/1.wav\nbob bob/2.wav\n",
    ],
)
def test_other_cells_of_a_list_with_no_header_are_not_taken_for_speakers(tmp_path, text):
    put(tmp_path, "ann/1.wav", "bob/2.wav")
    (tmp_path / "list.txt").write_text(text)
    for root in (tmp_path, tmp_path / "list.txt"):
        corpus = hl.open_corpus(root)
        assert list(corpus.speakers) == ["ann", "bob"]
        assert all(spoken.path.is_file() for spoken in corpus.utterances)


def test_an_open_quotation_mark_never_swallows_the_rows_after_it(tmp_path):
    (tmp_path / "a.csv").write_text('file,speaker,text\n1.wav,ann,"so\n2.wav,bob,yes\n')
    with pytest.raises(hl.HandsetlabError, match="not closed"):
        hl.open_corpus(tmp_path / "a.csv")


def test_a_data_frame_or_rows_that_name_files_are_a_corpus(tmp_path):
    pandas = pytest.importorskip("pandas")
    put(tmp_path, "1.wav")
    rows = [{"file": str(tmp_path / "1.wav"), "speaker": "ann", "text": float("nan")}]
    [spoken] = hl.open_corpus(pandas.DataFrame(rows)).utterances
    assert (spoken.speaker, spoken.text, len(spoken.read())) == ("ann", None, 4000)


def test_identify_takes_a_manifest_of_whole_files(tmp_path):
    rng = np.random.default_rng(0)
    for name in ("ann/1.wav", "bob/2.wav"):
        put(tmp_path / "in", name, audio=hl.Audio(0.1 * rng.normal(size=16000), 16000))
    models = hl.enrol(tmp_path / "in", components=2, background_components=2, jobs=1)
    (tmp_path / "a.csv").write_text("file,note\nin/bob/2.wav,\n,lost\n")
    found = hl.identify(models, [tmp_path / "a.csv"], jobs=1)
    assert [match.speaker for match in found.matches] == ["bob"]
    assert "line 3" in found.problems[0]
    (tmp_path / "a.csv").write_text("file,start\nin/bob/2.wav,0.5\n")
    with pytest.raises(hl.HandsetlabError, match="whole files"):
        hl.identify(models, [tmp_path / "a.csv"], jobs=1)


def test_the_words_of_speech_commands_are_not_its_speakers(tmp_path):
    names = ["yes/0a7c_nohash_0", "no/0a7c_nohash_0", "no/ffd2_nohash_1", "_background_/dishes"]
    put(tmp_path, *(f"{name}.wav" for name in names))
    speakers = hl.open_corpus(tmp_path).speakers
    assert {name: len({u.sentence for u in own}) for name, own in speakers.items()} == {
        "0a7c": 2,
        "ffd2": 1,
    }


def test_some_transcripts_may_lie_beside_the_audio_and_the_rest_apart(tmp_path):
    put(tmp_path, "ann/a1.wav", "bob/b1.wav")
    (tmp_path / "ann/a1.txt").write_text("one")
    (tmp_path / "transcripts.txt").write_text("a1 stale\nb1 two\n")
    assert transcripts(hl.open_corpus(tmp_path)) == {"ann/a1": "one", "bob/b1": "two"}
