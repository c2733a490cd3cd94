"""`degrade` on files and trees, as a user meets it."""

import json
import os
import subprocess
import wave

import numpy as np
import pytest
import soundfile
from sounds import needs, put, tone, tree

import handsetlab as hl
from handsetlab.audio.files import open_audio
from handsetlab.degrade.steps.bandlimit import Bandlimit
from handsetlab.degrade.steps.resample import Resample
from handsetlab.degrade.steps.response import Response

NOTHING = hl.Chain([])


def log_of(out):
    return [json.loads(line) for line in (out / "degrade.jsonl").read_text().splitlines()]


@pytest.fixture
def timit(tmp_path, shared_data):
    """Four AN4 speakers laid out as TIMIT, with SPHERE files that libsndfile wrote."""
    root = tmp_path / "TIMIT"
    (root / "DOC").mkdir(parents=True)
    (root / "DOC/PROMPTS.TXT").write_text("; prompts\n1 2 three\n")
    for number, speaker in enumerate(sorted((shared_data / "an4").glob("*/"))[:4]):
        home = root / ("TEST", "TRAIN")[number % 2] / "DR1" / f"{speaker.name.upper()}0"
        home.mkdir(parents=True)
        for name, path in zip(("SA1", "SI7", "SX9"), sorted(speaker.iterdir()), strict=False):
            samples, rate_hz = soundfile.read(path, dtype="int16")
            soundfile.write(home / f"{name}.WAV", samples, rate_hz, format="NIST")
            for suffix in ("PHN", "WRD", "TXT"):
                (home / f"{name}.{suffix}").write_text(f"0 {len(samples)} words\n")
    return root


@needs("sox")
def test_simulated_ntimit_drops_in_for_timit(timit, tmp_path, cli):
    for jobs in (1, 2):
        cli("degrade", timit, tmp_path / f"out{jobs}", "--jobs", jobs)
    before, after = tree(timit), tree(tmp_path / "out1")
    assert after == tree(tmp_path / "out2")
    assert set(after) == {*before, "degrade.jsonl"}
    for name, content in before.items():
        assert (after[name] != content) == name.endswith(".WAV")
        if name.endswith(".WAV"):
            command = [
                "sox",
                "-t",
                "sph",
                tmp_path / "out1" / name,
                "-r",
                "16000",
                "-t",
                "s16",
                "-",
            ]
            decoded = subprocess.run(command, capture_output=True, check=True).stdout
            assert decoded == after[name][1024:]
            assert len(decoded) == len(content) - 1024


def test_sphere_keeps_its_byte_order_and_its_own_fields(tmp_path):
    header = (
        "NIST_1A\n   1024\ndatabase_id -s5 TIMIT\nsample_count -i 3\nsample_rate -i 16000\n"
        "sample_n_bytes -i 2\nsample_byte_format -s2 10\nsample_checksum -i 1\nend_head\n"
    )
    (tmp_path / "a.wav").write_bytes(header.encode().ljust(1024) + b"\1\2\3\4\5\6")
    hl.degrade_file(tmp_path / "a.wav", tmp_path / "b.wav", NOTHING)
    written = (tmp_path / "b.wav").read_bytes()
    assert b"database_id -s5 TIMIT\n" in written
    assert b"checksum" not in written
    assert written[1024:] == b"\1\2\3\4\5\6"


def test_labels_follow_a_change_of_rate(tmp_path):
    samples = np.zeros(16002)
    chirp = np.sin(2 * np.pi * (500 + 2 * np.arange(400)) * np.arange(400) / 16000) / 2
    samples[8000:8400] = chirp
    put(tmp_path, "in/s/SA1.WAV", audio=hl.Audio(samples, 16000))
    (tmp_path / "in/s/sa1.phn").write_bytes(b"0 8000 h#\r\n8000 16002 chirp 12\r\n")
    (tmp_path / "in/s/SA1.TXT").write_text("10 20 years\nof prose\n")
    hl.degrade_corpus(
        tmp_path / "in", tmp_path / "out", hl.Chain([Bandlimit(), Resample(rate_hz=8000)])
    )
    out = hl.read(tmp_path / "out/s/SA1.WAV").samples
    assert (len(out), np.correlate(out, chirp[::2]).argmax()) == (8001, 4000)
    assert (tmp_path / "out/s/sa1.phn").read_bytes() == b"0 4000 h#\r\n4000 8001 chirp 12\r\n"
    assert (tmp_path / "out/s/SA1.TXT").read_text() == "10 20 years\nof prose\n"


def test_odd_files_are_handled_or_named_and_the_rest_are_done(tmp_path, cli):
    root = tmp_path / "in"
    put(root, "e.wav", "f.wav")
    (root / "a.wav").touch()
    for name, samples in {"b": np.zeros(0), "c": np.full(10, 0.1), "d": np.zeros(16000)}.items():
        put(root, f"{name}.wav", audio=hl.Audio(samples, 16000))
    (root / "g.m4a").write_bytes(b"\0\0\0 ftypM4A " * 9)
    message = cli("degrade", root, tmp_path / "out", status=1).stderr
    for expected in (
        "a.wav: the file is empty",
        "b.wav: it has a header but no",
        "g.m4a: damaged",
    ):
        assert expected in message
    assert set(tree(tmp_path / "out")) == {"c.wav", "d.wav", "e.wav", "f.wav", "degrade.jsonl"}
    assert ["error" in line for line in log_of(tmp_path / "out")] == [1, 1, 0, 0, 0, 0, 1]
    assert b"NaN" not in (tmp_path / "out/degrade.jsonl").read_bytes()


def test_equal_files_differ_and_none_depends_on_workers_or_neighbours(tmp_path):
    put(tmp_path, *(f"in/{name}.wav" for name in "bcdefghi"), encoding="float")
    runs = []
    for number, jobs in enumerate((1, 4, 2)):
        if number == 2:
            put(tmp_path, "in/a.wav")
        hl.degrade_corpus(tmp_path / "in", tmp_path / f"out{number}", jobs=jobs)
        runs.append([tree(tmp_path / f"out{number}")[f"{name}.wav"] for name in "bcdefghi"])
    assert runs[0] == runs[1] == runs[2]
    assert len(set(runs[0])) == 8


def test_the_command_and_the_library_give_the_same_audio(tmp_path, cli):
    put(tmp_path, "in/spk1/utt4.wav", encoding="float")
    audio, chain = hl.read(tmp_path / "in/spk1/utt4.wav"), hl.load_chain("ntimit")
    cli("degrade", tmp_path / "in", tmp_path / "out", "--seed", 3)
    cli("degrade", tmp_path / "in/spk1/utt4.wav", tmp_path / "one.wav", "--seed", 3)
    for name, key in (("out/spk1/utt4.wav", "spk1/utt4"), ("one.wav", None)):
        np.testing.assert_array_equal(
            hl.read(tmp_path / name).samples, chain(audio, 3, key).samples
        )


def test_both_sides_of_a_call_are_kept_with_their_own_draws(tmp_path):
    put(
        tmp_path,
        "in/a.wav",
        audio=hl.Audio(np.stack([tone(500).samples, tone(900).samples], 1), 16000),
    )
    hl.degrade_corpus(tmp_path / "in", tmp_path / "out")
    sides = hl.read(tmp_path / "out/a.wav").samples.T
    assert np.abs(np.fft.rfft(sides)).argmax(axis=1).tolist() == [1000, 1800]
    snrs = {
        step["channel"]: step["snr_db"]
        for step in log_of(tmp_path / "out")[0]["steps"]
        if "snr_db" in step
    }
    assert snrs[1] != snrs[2]


@pytest.mark.parametrize("encoding", ["pcm16", "ulaw", "alaw"])
def test_the_log_counts_saturated_samples(tmp_path, encoding):
    put(tmp_path, "in/a.wav", audio=hl.Audio([0.9999, 1.0, 1.5, -1.5, 100], 8000), encoding="float")
    hl.degrade_corpus(tmp_path / "in", tmp_path / "out", NOTHING, encoding=encoding)
    assert log_of(tmp_path / "out")[0]["clipped_samples"] == 4


def test_speech_that_overloads_a_codec_counts_as_saturated_though_the_output_is_quiet(tmp_path):
    for name, peak in (("loud", 2), ("soft", 0.5)):
        tone = hl.Audio(peak * np.sin(np.arange(8000)), 8000)
        put(tmp_path, f"in/{name}.wav", audio=tone, encoding="float")
    chain = tmp_path / "chain.toml"
    chain.write_text('[[step]]\nkind = "codec"\ncodec = "alaw"\n[[step]]\nkind = "level"')
    assert hl.degrade_corpus(tmp_path / "in", tmp_path / "out", chain).clipped_files == 1
    assert [line["clipped_samples"] for line in log_of(tmp_path / "out")] == [0, 0]


def test_a_converted_copy_is_degraded_too_and_counted_once(tmp_path):
    put(tmp_path, "in/FAAA0/SA1.WAV", format="sph")
    put(tmp_path, "in/FAAA0/SA1.WAV.wav", "in/__MACOSX/FAAA0/._SA1.WAV", "in/FAAA0/._SA1.WAV")
    done = hl.degrade_corpus(tmp_path / "in", tmp_path / "out")
    first, second = (hl.read(tmp_path / "out/FAAA0" / name) for name in ("SA1.WAV", "SA1.WAV.wav"))
    np.testing.assert_array_equal(first.samples, second.samples)
    assert (done.made, done.duplicates) == (1, 1)
    hl.degrade_corpus(tmp_path / "in", tmp_path / "flac", format="flac")
    assert set(tree(tmp_path / "flac")) == {"FAAA0/SA1.flac", "degrade.jsonl"}


def test_formats_change_only_when_asked(tmp_path):
    put(tmp_path, "in/a.flac", format="flac", encoding="pcm24")
    put(tmp_path, "in/b.sph", format="sph", encoding="alaw")
    for out, options, expected in [
        ("same", {}, {"a.flac": ("flac", "pcm24"), "b.sph": ("sph", "alaw")}),
        (
            "wav",
            {"format": "wav", "encoding": "ulaw"},
            {"a.wav": ("wav", "ulaw"), "b.wav": ("wav", "ulaw")},
        ),
    ]:
        hl.degrade_corpus(tmp_path / "in", tmp_path / out, **options)
        for name, form in expected.items():
            with open_audio(tmp_path / out / name) as reader:
                assert (reader.storage.container, reader.storage.encoding) == form


def test_a_rerun_redoes_only_what_is_stale(tmp_path):
    put(tmp_path, *(f"in/{name}.wav" for name in "abcd"))
    (table := tmp_path / "r.csv").write_text("1000,0\n")

    def run(out="out", seed=0):
        chain = hl.Chain([Response(file=table), *hl.load_chain("ntimit").steps])
        return hl.degrade_corpus(tmp_path / "in", tmp_path / out, chain, seed=seed, jobs=1).made

    assert (run(), run()) == (4, 0)
    (tmp_path / "out/a.wav").unlink()
    os.truncate(tmp_path / "out/b.wav", 1001)
    put(tmp_path, "in/c.wav", audio=tone(600, seconds=0.25))
    assert (run(), run(seed=1), run()) == (3, 4, 4)
    table.write_text("1000,-10\n")
    assert (run(), run("fresh")) == (4, 4)
    assert tree(tmp_path / "out") == tree(tmp_path / "fresh")


def test_a_kaldi_directory_becomes_one_that_lists_the_new_audio(tmp_path):
    put(
        tmp_path,
        "audio/call.sph",
        audio=hl.Audio(np.stack([tone(500).samples, tone(900).samples], 1), 16000),
        format="sph",
    )
    put(tmp_path, "audio/b.flac", format="flac")
    data = tmp_path / "data/train"
    data.mkdir(parents=True)
    (data / "wav.scp").write_text(
        "call-B /opt/sph2pipe -f wav -p -c 2 audio/call.sph |\n"
        "../../up flac -c -d -s audio/b.flac |\n"
    )
    (data / "utt2spk").write_text("call-B ann\n../../up bob\n")
    (data / "feats.scp").write_text("call-B clean.ark:9\n")
    before = tree(tmp_path)
    hl.degrade_corpus(data, tmp_path / "out")
    assert all(name in before or name.startswith("out/") for name in tree(tmp_path))
    assert not (tmp_path / "out/feats.scp").exists()
    ann, bob = hl.open_corpus(tmp_path / "out").utterances
    assert {ann.path.parent, bob.path.parent} == {tmp_path / "out/audio"}
    assert np.abs(np.fft.rfft(ann.read().samples)).argmax() == 1800


def test_a_kaldi_decoder_line_gives_plain_wav_of_the_side_that_it_names(tmp_path):
    call = hl.Audio(np.stack([tone(500).samples, tone(900).samples], 1), 16000)
    put(tmp_path, "call.WAV", audio=call, format="sph", encoding="ulaw")
    (tmp_path / "data").mkdir()
    for side, peak in ((1, 1000), (2, 1800)):
        (tmp_path / "data/wav.scp").write_text(f"a sph2pipe -f wav -p -c {side} call.WAV |\n")
        hl.degrade_corpus(tmp_path / "data", tmp_path / "out")
        with wave.open(str(tmp_path / "out/audio/a.wav")) as file:
            assert (
                np.abs(np.fft.rfft(np.frombuffer(file.readframes(32000), "<i2"))).argmax() == peak
            )


def test_nothing_in_the_output_is_or_leads_to_clean_audio(tmp_path):
    put(tmp_path, "in/wav/a.wav")
    (tmp_path / "in/data").mkdir()
    (tmp_path / "in/data/wav.scp").write_text(f"a {tmp_path}/in/wav/a.wav\n")
    for name in ("b.gsm", "c.wav.gz"):
        (tmp_path / "in/wav" / name).write_bytes(b"\x1f\x8b" * 99)
    assert len(hl.degrade_corpus(tmp_path / "in", tmp_path / "out").failures) == 2
    assert set(tree(tmp_path / "out")) == {"wav/a.wav", "data/wav.scp", "degrade.jsonl"}
    assert (tmp_path / "out/data/wav.scp").read_text() == f"a {tmp_path}/out/wav/a.wav\n"


def test_spoken_digits_are_not_offsets_and_an_odd_label_line_stops_nothing(tmp_path):
    put(tmp_path, "in/a.wav")
    (tmp_path / "in/a.txt").write_bytes(b"0 8 1 5 9\n")
    (tmp_path / "in/a.phn").write_bytes(b"0 100\n100 4000 aa\n\x1a")
    hl.degrade_corpus(tmp_path / "in", tmp_path / "out", hl.Chain([Resample(rate_hz=8000)]))
    written = tree(tmp_path / "out")
    assert (written["a.txt"], written["a.phn"]) == (b"0 8 1 5 9\n", b"0 50\n50 2000 aa\n\x1a")


def test_a_second_pass_adds_noise_of_its_own(tmp_path):
    put(tmp_path, "0/a.wav", audio=tone(0), encoding="float")
    for number in (0, 1):
        hl.degrade_corpus(
            tmp_path / f"{number}", tmp_path / f"{number + 1}", hl.Chain([hl.Noise(level_dbov=-20)])
        )
    assert np.var(hl.read(tmp_path / "2/a.wav").samples) == pytest.approx(0.02, rel=0.03)


def test_a_name_that_is_not_utf_8(tmp_path, cli):
    name = os.fsdecode(b"caf\xe9.wav")
    put(tmp_path / "in", name)
    cli("degrade", tmp_path / "in", tmp_path / "out")
    assert (tmp_path / "out" / name).exists()
    assert log_of(tmp_path / "out")[0]["source"] == r"caf\xe9.wav"
