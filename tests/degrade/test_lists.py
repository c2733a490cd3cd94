"""Every list in the output of `degrade` leads to the degraded audio, and tells the truth of it."""

import base64
import csv
import gzip
import json
import zipfile
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from sounds import put, tone, tree

import handsetlab as hl
from handsetlab.corpus.manifests import Manifest
from handsetlab.degrade.steps.resample import Resample

HALVED = hl.Chain([Resample(rate_hz=8000)])


def degrade(source, out, chain=HALVED, **options):
    return hl.degrade_corpus(source, out, chain, jobs=1, **options)


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def rows_of(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.jsonl", '{"audio_filepath": "{abs}", "text": "a, b"}\n{"wav": "{rel}"}\n'),
        ("list.json", '{\n "data": [\n  {"audio": {"path": "{abs}"}}\n ]\n}\n'),
        ("words.json", '{\n "{rel}": "yes"\n}\n'),
        ("list.csv", 'text,Path\r\n"one, two",{abs}\r\nthree,{rel}\r\n'),
        ("list.tsv", 'path\tsentence\n{rel}\t"Say it\n'),
        ("lists/filelist.txt", "{abs}|words|0\n"),
        ("lists/trials.txt", "1 {abs} {abs}\n"),
        ("lists/up.lst", "../{rel}\n"),
        ("meta/bare.csv", "name,class\n{bare},dog\n"),
        ("all.m3u", "#EXTM3U\n{abs}\n"),
        ("call.eaf", '<MEDIA URL="{abs}" RELATIVE="./{rel}"/>\n'),
        ("recipe.yaml", "data: {root}/audio\nprompt: '{abs}'\nlike: {root}-old\n"),
    ],
)
def test_a_list_of_any_form_in_a_tree_changes_in_its_paths_alone(tmp_path, name, text):
    def filled(root, file):
        words = {"abs": f"{root}/audio/{file}", "rel": f"audio/{file}", "bare": file}
        filling = text.replace("{root}-old", f"{tmp_path}/in-old").replace("{root}", str(root))
        for word, path in words.items():
            filling = filling.replace(f"{{{word}}}", path)
        return filling

    put(tmp_path, "in/audio/a b.wav")
    (tmp_path / "in" / name).parent.mkdir(exist_ok=True)
    (tmp_path / "in" / name).write_bytes(filled(tmp_path / "in", "a b.wav").encode())
    assert degrade(tmp_path / "in", tmp_path / "out", format="flac").failures == ()
    written, expected = tree(tmp_path / "out")[name].decode(), filled(tmp_path / "out", "a b.flac")
    if name.endswith(".json"):
        written, expected = json.loads(written), json.loads(expected)
    assert written == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_list_keeps_its_encoding_and_its_packing(tmp_path, encoding):
    put(tmp_path, "in/a.wav")
    text = "file;text;duration\r\n{}/a.wav;café;{}\r\n"
    packed = gzip.compress(text.format(tmp_path / "in", "9,5").encode(encoding))
    (tmp_path / "in/list.csv.gz").write_bytes(packed)
    degrade(tmp_path / "in", tmp_path / "out")
    written = gzip.decompress((tmp_path / "out/list.csv.gz").read_bytes())
    assert written == text.format(tmp_path / "out", "0,25").encode(encoding)


def test_a_list_reaches_the_corpus_by_a_link_from_above_or_from_where_it_once_was(tmp_path):
    put(tmp_path, "in/s/a.wav")
    (tmp_path / "alias").symlink_to("in")
    paths = {"link": f"{tmp_path}/alias/s/a.wav", "above": "in/s/a.wav", "old": "D:\\old\\s\\a.wav"}
    for name, path in paths.items():
        write_rows(tmp_path / f"in/{name}.jsonl", [{"file": path}])
    degrade(tmp_path / "in", tmp_path / "out")
    for name in paths:
        assert rows_of(tmp_path / f"out/{name}.jsonl") == [{"file": f"{tmp_path}/out/s/a.wav"}]


def test_a_row_that_would_stay_clean_is_named_and_left_out(tmp_path):
    put(tmp_path, "in/a.wav", "elsewhere/b.wav")
    (tmp_path / "in/bad.wav").touch()
    prose = f"We tried it on {tmp_path}/elsewhere/b.wav, and on https://example.org/a.wav too.\n"
    (tmp_path / "in/README").write_text(prose)
    (tmp_path / "in/list.csv").write_text(f"file\n{tmp_path}/elsewhere/b.wav\nbad.wav\na.wav\n")
    bad, foreign = degrade(tmp_path / "in", tmp_path / "out", format="flac").failures
    assert ("bad.wav" in bad, "b.wav is not part of the corpus" in foreign) == (True, True)
    assert (tmp_path / "out/list.csv").read_text() == "file\na.flac\n"
    assert (tmp_path / "out/README").read_text() == prose


def test_nothing_that_may_hold_clean_audio_is_copied(tmp_path):
    pcm = (tone(500).samples * 32767).astype("<i2")
    put(tmp_path, "in/a.wav")
    for name in ("a.sln16", "a.mulaw", "b.dat", "c"):
        pcm.tofile(tmp_path / "in" / name)
    np.save(tmp_path / "in/d.npy", pcm)
    with zipfile.ZipFile(tmp_path / "in/e.zip", "w") as archive:
        archive.write(tmp_path / "in/a.wav")
    (tmp_path / "in/guide.pdf").write_bytes(b"%PDF\0\1")
    done = degrade(tmp_path / "in", tmp_path / "out")
    assert [note.split()[0] for note in done.notes] == ["b.dat", "c", "d.npy", "e.zip"]
    names = {"a.wav", "a.sln16.wav", "a.mulaw.wav", "guide.pdf", "degrade.jsonl"}
    assert set(tree(tmp_path / "out")) == names
    degrade(tmp_path / "in", tmp_path / "raw", raw="pcm16:16000")
    assert set(tree(tmp_path / "raw")) == names | {"b.dat.wav", "c.wav"}


def test_a_nemo_manifest_gives_one_with_true_figures_and_its_other_fields(tmp_path):
    put(tmp_path, "wavs/ann/1.wav", "wavs/bob/1.wav")
    rows = [
        {"audio_filepath": f"{tmp_path}/wavs/{name}/1.wav", "duration": 9, "sample_rate": 16000}
        | {"text": "café", "extra": [1, None]}
        for name in ("ann", "bob")
    ]
    manifest = write_rows(tmp_path / "manifests/train.json", rows)
    degrade(manifest, tmp_path / "out")
    for old, new in zip(rows, rows_of(tmp_path / "out/train.json"), strict=True):
        path = old["audio_filepath"].replace("/wavs/", "/out/wavs/")
        assert new == old | {"audio_filepath": path, "duration": 0.25, "sample_rate": 8000}
        assert soundfile.info(path).samplerate == 8000
    clean, made = hl.open_corpus(manifest), hl.open_corpus(tmp_path / "out/train.json")
    assert [spoken.key for spoken in clean.utterances] == [spoken.key for spoken in made.utterances]
    assert list(made.speakers) == ["ann", "bob"]


def test_common_voice_keeps_its_clips_folder(tmp_path, cli):
    (tmp_path / "cv/clips").mkdir(parents=True)
    for name in "ab":
        soundfile.write(tmp_path / f"cv/clips/{name}.mp3", tone(500, seconds=0.3).samples, 16000)
    text = 'client_id\tpath\tsentence\tup_votes\nx\ta.mp3\t"Go," he said\t2\ny\tb.mp3\t"No\t3\n'
    (tmp_path / "cv/train.tsv").write_text(text)
    for source, out in (("cv/train.tsv", "cv/by-list"), ("cv/by-list", "by-folder")):
        cli("degrade", source, out, "--jobs", 1, cwd=tmp_path)
        assert (tmp_path / out / "train.tsv").read_text() == text.replace(".mp3", ".wav")
        assert list(hl.open_corpus(tmp_path / out).speakers) == ["x", "y"]


def test_wrong_rows_are_named_and_nothing_leaves_the_output(tmp_path):
    put(tmp_path, "deep/in/a.wav", "deep/in/b.wav", "deep/a.wav")
    files = {"1": "a.wav", "2": "missing.wav", "../../3": "../a.wav", "4": "b.wav"}
    rows = [{"id": name, "file": file} for name, file in [*files.items(), ("1", "b.wav")]]
    manifest = write_rows(tmp_path / "deep/in/list.jsonl", rows)
    manifest.write_text(manifest.read_text() + '{"id": "5", "fi\n')
    before = tree(tmp_path)
    done = degrade(manifest, tmp_path / "out")
    causes = ["missing.wav: cannot be read", "line 5: '1' is listed twice", "line 6: this is not"]
    assert all(cause in failure for cause, failure in zip(causes, done.failures, strict=True))
    assert f"{tmp_path}/deep/a.wav" in done.notes[0]
    assert {
        name: content for name, content in tree(tmp_path).items() if name[:4] != "out/"
    } == before
    written = rows_of(tmp_path / "out/list.jsonl")
    assert [row["id"] for row in written] == ["1", "../../3", "4"]
    paths = {(tmp_path / "out" / row["file"]).resolve() for row in written}
    assert paths == set((tmp_path / "out").glob("*.wav"))
    assert len(paths) == 3


def test_two_manifests_of_one_folder_share_an_output(tmp_path):
    for name in ("train", "dev"):
        put(tmp_path, f"in/{name}.wav")
        (tmp_path / f"in/{name}.csv").write_text(f"file,speaker\n{name}.wav,ann\n")
        assert degrade(tmp_path / f"in/{name}.csv", tmp_path / "out").made == 1
    assert len(hl.open_corpus(tmp_path / "out").utterances) == 2


def test_offsets_in_samples_follow_the_rate(tmp_path):
    put(tmp_path, "in/a.wav")
    (tmp_path / "in/list.csv").write_text("ID,wav,start,stop\nu,a.wav,1000,3000\n")
    degrade(tmp_path / "in/list.csv", tmp_path / "out")
    with (tmp_path / "out/list.csv").open() as file:
        assert list(csv.reader(file))[1] == ["u", "a.wav", "500", "1500"]


def test_columns_that_only_look_like_ours_keep_their_values(tmp_path):
    put(tmp_path, "in/a.wav")
    text = "id,path,rate,frames,duration,start_time\na.wav,{},4.5,25,250,2024-01-05 09:31\n"
    (tmp_path / "in/calls.csv").write_text(text.format("a.wav"))
    assert degrade(tmp_path / "in/calls.csv", tmp_path / "out", format="flac").failures == ()
    assert (tmp_path / "out/calls.csv").read_text() == text.format("a.flac")


def test_labels_in_a_tree_of_their_own_follow_the_rate_or_are_named(tmp_path):
    put(tmp_path, "in/wav/a.wav")
    (tmp_path / "in/phn").mkdir()
    (tmp_path / "in/phn/a.phn").write_text("0 4000 aa\n")
    degrade(tmp_path / "in", tmp_path / "out")
    assert (tmp_path / "out/phn/a.phn").read_text() == "0 2000 aa\n"
    put(tmp_path, "in/wav/b.wav", audio=tone(500, rate_hz=8000))
    [failure] = degrade(tmp_path / "in", tmp_path / "mixed").failures
    assert "phn/a.phn: its offsets cannot follow" in failure


def segmented(root, form):
    """One recording whose second half is 20 dB quieter, with a segment for each half."""
    samples = tone(500, 0.3).samples * np.repeat([1, 0.1], 16000)
    put(root, "a.wav", audio=hl.Audio(samples, 16000), encoding="float")
    data = root / "data"
    data.mkdir()
    if form == "kaldi":
        (data / "wav.scp").write_text(f"a {root}/a.wav\n")
        (data / "segments").write_text("u0 a 0 1\nu1 a 1 2\n")
        return data
    if form == "csv":
        (data / "list.csv").write_text("file,start,stop\n../a.wav,1,2\n../a.wav,0,1\n")
        return data / "list.csv"
    rows = [{"audio_filepath": f"{root}/a.wav", "duration": 1} | at for at in ({}, {"offset": 1})]
    return write_rows(data / "list.json", rows)


@pytest.mark.parametrize("form", ["kaldi", "csv", "nemo"])
@pytest.mark.parametrize("whole_tree", [False, True])
def test_each_segment_has_its_own_level_unless_the_recording_is_to_have_one(
    tmp_path, form, whole_tree
):
    listed, chain = segmented(tmp_path / "in", form), hl.Chain([hl.Noise(snr_db=20)])
    clean = hl.read(tmp_path / "in/a.wav").samples
    for draw_per, step_db in (("segment", 20), ("recording", 0), ("segment", 20)):
        source = tmp_path / "in" if whole_tree else listed
        assert degrade(source, tmp_path / "out", chain, draw_per=draw_per).made == 1
        noise = hl.read(next((tmp_path / "out").rglob("*.wav"))).samples - clean
        loud, quiet = 10 * np.log10(noise.reshape(2, -1).var(axis=1))
        assert loud - quiet == pytest.approx(step_db, abs=0.5)


def test_a_table_of_segments_that_cannot_be_decoded_is_named(tmp_path):
    put(tmp_path, "in/a.wav")
    (tmp_path / "in/list.csv").write_text("file,speaker,start,end\na.wav,Zoë,0,0.1\n", "cp1252")
    [failure] = degrade(tmp_path / "in", tmp_path / "out").failures
    assert "list.csv: line 2: the byte 0xEB" in failure
    with pytest.raises(hl.HandsetlabError, match="the byte 0xEB"):
        hl.open_corpus(tmp_path / "in")


def test_a_rerun_notices_an_edited_segment(tmp_path):
    data = segmented(tmp_path / "in", "kaldi")
    assert [degrade(data, tmp_path / "out").made for _ in range(2)] == [1, 0]
    (data / "segments").write_text("u0 a 0 0.5\nu1 a 1 2\n")
    assert degrade(data, tmp_path / "out").made == 1


@pytest.mark.parametrize("order", ["aabb", "abab"])
def test_a_file_gets_all_its_segments_wherever_their_rows_stand(tmp_path, order):
    put(tmp_path, "in/a.wav", "in/b.wav")
    rows = [
        {"audio_filepath": f"{'./' * at}{name}.wav", "offset": at / 20, "duration": 0.05}
        for at, name in enumerate(order)
    ]
    degrade(write_rows(tmp_path / "in/list.json", rows), tmp_path / "out")
    assert [len(line["segments"]) for line in rows_of(tmp_path / "out/degrade.jsonl")] == [2, 2]


TITLES = "file id speaker offset end duration channel rate samples start stop supervisions type"
VALUES = st.sampled_from(["a.wav", "../x.wav", "\0.wav", "", "1", 0, 0.1, -1, 1e300, None, [], {}])
FIELDS = st.dictionaries(st.sampled_from(TITLES.split()), VALUES, max_size=4)
RECORDING = {"id": "a", "sampling_rate": 16000, "duration": 0.25}
RECORDING |= {"sources": [{"type": "file", "channels": [0], "source": "a.wav"}]}
CUT = {"id": "c", "start": 0, "duration": 0.1, "channel": 0, "type": "MonoCut"}
STARTS = st.sampled_from([{"audio_filepath": "a.wav"}, RECORDING, CUT | {"recording": RECORDING}])


@given(STARTS, st.lists(FIELDS, min_size=1, max_size=3), st.booleans())
def test_any_rows_are_done_or_named(tmp_path_factory, start, rows, whole_tree):
    root = tmp_path_factory.mktemp("rows")
    put(root, "in/a.wav")
    manifest = write_rows(root / "in/list.jsonl", [start | row for row in rows])
    with suppress(hl.HandsetlabError):
        degrade(root / "in" if whole_tree else manifest, root / "out")
    with suppress(hl.HandsetlabError):
        assert all(spoken.speaker for spoken in hl.open_corpus(manifest, anonymous=True).utterances)
    assert {path.name for path in root.iterdir()} <= {"in", "out"}


def test_a_file_is_in_place_before_a_long_manifest_has_been_read(tmp_path, monkeypatch):
    put(tmp_path, "in/a.wav")
    rows = [{"id": at, "file": "a.wav"} for at in range(2000)]
    read, was_there = Manifest.read, []

    def watched(manifest):
        yield from read(manifest)
        was_there.append((tmp_path / "out/a.wav").exists())

    monkeypatch.setattr(Manifest, "read", watched)
    hl.degrade_corpus(write_rows(tmp_path / "in/list.jsonl", rows), tmp_path / "out", jobs=2)
    assert (was_there, rows_of(tmp_path / "out/list.jsonl")) == ([True], rows)


@pytest.mark.parametrize("given", ["in", "in/train.tsv"])
def test_fairseqs_list_gets_the_new_folder_and_the_new_counts(tmp_path, given):
    put(tmp_path, "in/audio/ann/a.wav", "in/audio/bob/b.wav")
    rows = "ann/a.wav\t4000\nbob/b.wav\t4000\n"
    (tmp_path / "in/train.tsv").write_text(f"{tmp_path}/in/audio\n{rows}")
    assert list(hl.open_corpus(tmp_path / given).speakers) == ["ann", "bob"]
    assert degrade(tmp_path / given, tmp_path / "out").failures == ()
    written = (tmp_path / "out/train.tsv").read_text()
    assert written == f"{tmp_path}/out\naudio/ann/a.wav\t2000\naudio/bob/b.wav\t2000\n"


@pytest.mark.parametrize("given", ["in", "in/list.csv"])
@pytest.mark.parametrize("start", ["{data_root}/", "$data_root/", "file://"])
def test_placeholders_and_file_addresses_lead_to_the_degraded_audio(tmp_path, given, start):
    put(tmp_path, "in/a b.wav")
    old, new = start + "a b.wav", tmp_path / "out/a b.flac"
    if start == "file://":
        old, new = (tmp_path / "in/a b.wav").as_uri(), new.as_uri()
    (tmp_path / "in/list.csv").write_text(f"wav,spk_id\n{old},ann\n")
    assert degrade(tmp_path / given, tmp_path / "out", format="flac").failures == ()
    assert (tmp_path / "out/list.csv").read_text() == f"wav,spk_id\n{new},ann\n"


def test_respelling_a_moved_path_swallows_no_text(tmp_path):
    put(tmp_path, "in/audio/a.wav")
    (tmp_path / "in/a.xml").write_text('<m dir="/old" keep="me" file="./audio/a.wav"/>')
    degrade(tmp_path / "in", tmp_path / "out")
    assert tree(tmp_path / "out")["a.xml"] == tree(tmp_path / "in")["a.xml"]


@pytest.mark.parametrize(
    "text", ["enrol,file\n{0}/x/a.wav,{0}/x/b.wav\n", "1 {0}/x/a.wav {0}/x/b.wav\n"]
)
def test_every_file_of_a_row_is_degraded(tmp_path, text):
    put(tmp_path, "in/x/a.wav", "in/x/b.wav")
    (tmp_path / "in/trials.txt").write_text(text.format(tmp_path / "in"))
    done = degrade(tmp_path / "in/trials.txt", tmp_path / "out")
    assert (done.made, done.failures) == (2, ())
    assert (tmp_path / "out/trials.txt").read_text() == text.format(tmp_path / "out")


def test_a_segment_past_the_end_of_its_file_is_named(tmp_path):
    put(tmp_path, "in/a.wav")
    (tmp_path / "in/list.csv").write_text("id,file,start,end\nfirst,a.wav,100,200\n")
    for _ in range(2):
        [failure] = degrade(tmp_path / "in/list.csv", tmp_path / "out").failures
        assert "ends at 0.25 s, before its segment first" in failure


def test_a_kaldi_line_that_is_refused_stops_no_other(tmp_path):
    put(tmp_path, "a.wav")
    (tmp_path / "in").mkdir()
    lists = {
        "wav.scp": f"a {tmp_path}/a.wav\nb sox {tmp_path}/a.wav -t wav - speed 0.9 |\n",
        "segments": "u a 0.1 0.2\nv a 0.2 -1\nw b 0 0.1\n",
        "utt2spk": "u ann\nv ann\nw bob\n",
        "utt2num_samples": "u 1600\nv 800\nw 1600\n",
    }
    for name, text in lists.items():
        (tmp_path / "in" / name).write_text(text)
    corpus = hl.open_corpus(tmp_path / "in")
    assert (len(corpus.utterances), len(corpus.left_out)) == (2, 1)
    done = degrade(tmp_path / "in", tmp_path / "out")
    assert done.made == 1
    assert "never run" in done.failures[0]
    assert (tmp_path / "out/utt2num_samples").read_text() == "u 800\nv 400\n"


@pytest.mark.parametrize("law", ["ULAW", "ALAW", "PCM_U8"])
def test_quiet_headerless_audio_is_not_copied_clean_as_if_it_were_text(tmp_path, law):
    put(tmp_path, "in/a.wav")
    quiet = np.random.default_rng(0).uniform(-0.02, 0.02, 4000)
    soundfile.write(tmp_path / "in/call", quiet, 8000, law, format="RAW")
    (tmp_path / "in/notes").write_bytes("\u4f60\u597d\u4e16\u754c\n".encode("gbk") * 100)
    done = degrade(tmp_path / "in", tmp_path / "out")
    assert [note.split()[0] for note in done.notes] == ["call"]
    assert not (tmp_path / "out/call").exists()
    assert (tmp_path / "out/notes").exists()


def test_the_label_files_of_a_manifest_are_still_found(tmp_path):
    put(tmp_path, "in/a.wav")
    (tmp_path / "in/a.rttm").write_text("SPEAKER a 1 0 0.2 <NA> <NA> ann <NA> <NA>\n")
    write_rows(tmp_path / "in/a.jsonl", [{"audio_filepath": "a.wav", "rttm_filepath": "a.rttm"}])
    degrade(tmp_path / "in/a.jsonl", tmp_path / "out")
    [row] = rows_of(tmp_path / "out/a.jsonl")
    assert row == {"audio_filepath": "a.wav", "rttm_filepath": str(tmp_path / "in/a.rttm")}


@pytest.mark.parametrize("name", ["rows.jsonl", "rows.json", "rows.csv", "page.html"])
@pytest.mark.parametrize("form", ["wav", "headerless", "numbers"])
def test_audio_written_into_a_list_is_not_copied_clean(tmp_path, name, form):
    hl.write(tmp_path / "in/a.wav", tone(500, seconds=0.2))
    content = (tmp_path / "in/a.wav").read_bytes()[44 if form == "headerless" else 0 :]
    text = base64.b64encode(content).decode()
    held = {"array": [0.25] * 2000} if form == "numbers" else {"bytes": text}
    rows = [{"note": "first", "sound": held}, {"note": "second"}]
    (tmp_path / "in" / name).write_text(
        {
            "rows.jsonl": "".join(json.dumps(row) + "\n" for row in rows),
            "rows.json": json.dumps(rows),
            "rows.csv": f"note,sound\nfirst,{text}\nsecond,\n",
            "page.html": f'<p>The second one <audio controls src="data:audio/wav;base64,{text}">',
        }[name]
    )
    (failure,) = hl.degrade_corpus(tmp_path / "in", tmp_path / "out", jobs=1).failures
    assert "would stay clean" in failure
    copied = (tmp_path / "out" / name).read_text()
    assert "second" in copied and len(copied) < 200
