"""What `degrade` writes, as the readers of Kaldi and of lhotse see it."""

import numpy as np
import pytest
from sounds import needs, put, tone

import handsetlab as hl
from handsetlab.degrade.steps.resample import Resample

HALVED = hl.Chain([Resample(rate_hz=8000)])
CALL = hl.Audio(np.stack([tone(500).samples, tone(900).samples], 1), 16000)


def pitch_hz(samples, rate_hz):
    return round(np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples))


def by_kaldi(data):
    """Each recording's rate and pitch, through the table and WAV readers of Kaldi's own code."""
    native = pytest.importorskip("kaldi_native_io")
    with native.SequentialWaveReader(f"scp:{data}/wav.scp") as recordings:
        return {
            name: (wave.sample_freq, pitch_hz(wave.data.numpy()[0], wave.sample_freq))
            for name, wave in recordings
        }


@pytest.fixture
def data(tmp_path):
    put(tmp_path, "in/call.sph", audio=CALL, format="sph")
    put(tmp_path, "in/a b.wav", audio=tone(700))
    (tmp_path / "in/data").mkdir()
    (tmp_path / "in/data/wav.scp").write_text(
        f"call-B sox {tmp_path}/in/call.sph -t wav - remix 2 |\n"
        f"plain {tmp_path}/in/a b.wav\n"
        f"slow ffmpeg -i '{tmp_path}/in/a b.wav' -ar 4000 -ac 1 -f wav - 2>/dev/null |\n"
    )
    (tmp_path / "in/data/utt2spk").write_text("call-B ann\nplain bob\nslow bob\n")
    return tmp_path / "in/data"


@needs("sox")
@needs("ffmpeg")
@pytest.mark.parametrize("inside", [False, True], ids=["by itself", "in a tree"])
@pytest.mark.parametrize(
    "options",
    [{}, {"format": "flac"}, {"encoding": "ulaw"}, {"format": "sph", "encoding": "alaw"}],
    ids=str,
)
def test_kaldi_reads_the_same_recordings_in_every_format(data, tmp_path, options, inside):
    source, out = data.parent if inside else data, tmp_path / "out"
    assert hl.degrade_corpus(source, out, hl.Chain([]), jobs=1, **options).failures == ()
    expected = {"call-B": (16000, 900), "plain": (16000, 700), "slow": (4000, 700)}
    listed = out / "data" if inside else out
    assert by_kaldi(listed) == by_kaldi(data) == expected
    assert f"{tmp_path}/in" not in (listed / "wav.scp").read_text()
    ours = {spoken.key: spoken.read() for spoken in hl.open_corpus(listed).utterances}
    assert {k: (a.rate_hz, pitch_hz(a.samples, a.rate_hz)) for k, a in ours.items()} == expected


def test_recordings_in_an_archive_become_files(tmp_path):
    kaldiio = pytest.importorskip("kaldiio")
    (data := tmp_path / "data").mkdir()
    with kaldiio.WriteHelper(f"ark,scp:{data}/wav.ark,{data}/wav.scp") as write:
        for hz in (500, 900):
            write(f"u{hz}", (16000, (tone(hz).samples * 32767).astype(np.int16)))
    hl.degrade_corpus(data, tmp_path / "out", HALVED, jobs=1)
    assert by_kaldi(tmp_path / "out") == {"u500": (8000, 500), "u900": (8000, 900)}
    assert not list((tmp_path / "out").rglob("*.ark"))


def test_a_failed_recording_leaves_a_directory_that_lhotse_imports(tmp_path):
    lhotse = pytest.importorskip("lhotse")
    put(tmp_path, "a.wav", audio=tone(500))
    (data := tmp_path / "data").mkdir()
    lists = {
        "wav.scp": "a a.wav\nb gone.wav\n",
        "segments": "u1 a 0 1\nu2 a 1 2\nu3 b 0 1\nu4 b 1 2\n",
        "utt2spk": "u1 ann\nu2 ann\nu3 ann\nu4 bob\n",
        "spk2utt": "ann u1 u2 u3\nbob u4\n",
        "spk2gender": "ann f\nbob m\n",
        "text": "u1 one\nu2 two\nu3 three\nu4 four\n",
    }
    for name, text in lists.items():
        (data / name).write_text(text)
    assert len(hl.degrade_corpus(data, tmp_path / "out", HALVED, jobs=1).failures) == 1
    recordings, supervisions, _ = lhotse.load_kaldi_data_dir(tmp_path / "out", 8000)
    lhotse.validate_recordings_and_supervisions(recordings, supervisions, read_data=True)
    assert [part.text for part in supervisions] == ["one", "two"]
    assert (tmp_path / "out/spk2utt").read_text() == "ann u1 u2\n"
    assert (tmp_path / "out/spk2gender").read_text() == "ann f\n"


@pytest.fixture
def manifests(tmp_path):
    """A call with a talker on each side, a plain file, and a file that is then lost."""
    lhotse = pytest.importorskip("lhotse")
    put(tmp_path, "in/audio/call.wav", audio=CALL)
    put(tmp_path, "in/audio/plain.flac", "in/audio/lost.flac", audio=tone(700), format="flac")
    recordings = lhotse.RecordingSet.from_dir(tmp_path / "in/audio", "*.*")
    parts = [("call", 0, 0.0), ("call", 1, 0.5), ("plain", 0, 1.0), ("lost", 0, 0.0)]
    supervisions = lhotse.SupervisionSet.from_segments(
        lhotse.SupervisionSegment(
            f"u{at}", name, start, 1.0, side, "yes", speaker=f"s{at}", custom={"age": at}
        )
        for at, (name, side, start) in enumerate(parts)
    )
    (home := tmp_path / "in/manifests").mkdir()
    recordings.to_file(home / "x_recordings_dev.jsonl.gz")
    supervisions.to_file(home / "x_supervisions_dev.jsonl.gz")
    cuts = lhotse.CutSet.from_manifests(recordings, supervisions)
    cuts = cuts.trim_to_supervisions(keep_overlapping=False).to_eager()
    cuts.to_file(home / "x_cuts_dev.jsonl.gz")
    cuts.pad(duration=2).to_file(home / "x_padded.jsonl")
    cuts.resample(24000).to_file(home / "x_cuts_24k.jsonl")
    (tmp_path / "in/audio/lost.flac").write_bytes(b"")
    return home


HEARD = {"s0": 500, "s1": 900, "s2": 700}


@pytest.mark.parametrize(
    "given",
    [
        "..",
        "x_recordings_dev.jsonl.gz",
        "x_supervisions_dev.jsonl.gz",
        "x_cuts_dev.jsonl.gz",
        "x_cuts_24k.jsonl",
    ],
)
def test_lhotse_validates_and_loads_what_its_manifests_become(manifests, tmp_path, given):
    import lhotse

    source, out = (manifests / given).resolve(), tmp_path / "out"
    [failure] = hl.degrade_corpus(source, out, HALVED, jobs=1).failures
    assert "lost.flac" in failure
    sets = [lhotse.load_manifest(path) for path in out.rglob("x_cuts*")]
    for path in out.rglob("x_recordings*"):
        pair = [
            lhotse.load_manifest(str(path).replace("_recordings", f"_{kind}"))
            for kind in ("recordings", "supervisions")
        ]
        lhotse.validate_recordings_and_supervisions(*pair, read_data=True)
        sets.append(
            lhotse.CutSet.from_manifests(*pair).trim_to_supervisions(keep_overlapping=False)
        )
    assert len(sets) == (3 if given == ".." else 1)
    for cuts in (cuts.to_eager() for cuts in sets):
        lhotse.validate(cuts, read_data=True)
        heard = {
            c.supervisions[0].speaker: pitch_hz(c.load_audio()[0], c.sampling_rate) for c in cuts
        }
        assert heard == HEARD
        assert {cut.supervisions[0].age for cut in cuts} == {0, 1, 2}
        assert all(cut.recording.sources[0].source.startswith(f"{out}/") for cut in cuts)


@pytest.mark.parametrize("given", [".", "..", "x_supervisions_dev.jsonl.gz", "x_cuts_dev.jsonl.gz"])
def test_we_hear_in_lhotses_manifests_what_it_does(manifests, given):
    speakers = hl.open_corpus(manifests / given).speakers
    for speaker, hz in HEARD.items():
        [spoken] = speakers[speaker]
        audio = spoken.read()
        assert (pitch_hz(audio.samples, 16000), audio.duration_s, spoken.text) == (hz, 1, "yes")


def test_padding_follows_the_rate(manifests, tmp_path):
    import lhotse

    hl.degrade_corpus(manifests / "x_padded.jsonl", tmp_path / "out", HALVED, jobs=1)
    cuts = lhotse.load_manifest(tmp_path / "out/x_padded.jsonl")
    assert [cut.load_audio().shape for cut in cuts] == [(1, 16000)] * 3
