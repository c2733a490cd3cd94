"""Files that are not held whole, and the segments of a recording."""

import subprocess
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from sounds import needs

import handsetlab as hl
from handsetlab.audio import libsndfile
from handsetlab.audio.files import open_audio
from handsetlab.degrade.chain_file import load_chain, preset_descriptions
from handsetlab.degrade.codecs.catalogue import MuLaw
from handsetlab.degrade.files import flows
from handsetlab.degrade.files.flows import Segment, Stretch, measured_flow
from handsetlab.degrade.incoming import Resources
from handsetlab.degrade.steps.noise import Noise
from handsetlab.degrade.steps.resample import Resample

HISS = hl.Chain([Noise(snr_db=20, colour="white", reference="mean")])


def bursts(seconds, channels=1, rate_hz=16_000):
    frames = seconds * rate_hz
    noise = np.random.default_rng(0).uniform(-0.2, 0.2, (frames, channels))
    on = np.arange(frames) // (rate_hz // 4) % 3 > 0
    return hl.Audio((noise * on[:, None]).squeeze(), rate_hz)


def make(chain, source, target, segments, threads=1):
    with open_audio(source) as reader, target.open("wb") as file:
        flow = measured_flow(Stretch(reader), chain, 0, "call", segments, threads)
        return flow.save(file, replace(reader.storage, container="wav"))


@pytest.fixture
def nothing_held(monkeypatch):
    monkeypatch.setattr(flows, "HELD_SAMPLES", 1000)


@pytest.mark.parametrize(
    ("preset", "name", "channels", "jobs"),
    [
        ("ntimit-carbon", "x.wav", 2, 2),
        ("mobile", "x.flac", 1, 1),
        ("landline", "x.sph", 1, 2),
        ("call-centre", "x.wav", 2, 2),
    ],
)
def test_blocks_give_what_the_whole_array_gives(
    tmp_path, nothing_held, preset, name, channels, jobs
):
    hl.write(tmp_path / name, bursts(19, channels))
    whole = load_chain(preset).run(hl.read(tmp_path / name), seed=3)
    hl.write(tmp_path / "whole" / name, whole.audio)
    log = hl.degrade_file(tmp_path / name, tmp_path / "out", preset, seed=3, jobs=jobs)
    assert log["output"].read_bytes() == (tmp_path / "whole" / name).read_bytes()
    assert (log["steps"], log["samples"]) == (whole.steps, len(whole.audio))


@pytest.mark.parametrize("preset", preset_descriptions())
def test_threads_change_no_bit(tmp_path, nothing_held, preset):
    hl.write(tmp_path / "x.wav", bursts(9), encoding="float")
    logs = [
        hl.degrade_file(tmp_path / "x.wav", tmp_path / f"{jobs}.wav", preset, jobs=jobs)
        for jobs in (1, 3)
    ]
    assert logs[0] | {"output": None} == logs[1] | {"output": None}


@pytest.mark.parametrize(("room", "runs"), [(1 << 30, 1), (600_000, 2)])
def test_a_step_ahead_of_a_level_runs_once_if_there_is_room(
    tmp_path, nothing_held, monkeypatch, room, runs
):
    monkeypatch.setattr("handsetlab.degrade.chain.Resources", partial(Resources, spare_bytes=room))
    hl.write(tmp_path / "x.wav", bursts(19), encoding="float")
    chain = hl.Chain([hl.Codec(codec="ulaw"), hl.PacketLoss(loss_pct=5), *HISS.steps])
    whole, coded, encode = chain.run(hl.read(tmp_path / "x.wav")), [], MuLaw.encode
    monkeypatch.setattr(
        MuLaw, "encode", lambda self, pcm: coded.append(len(pcm)) or encode(self, pcm)
    )
    log = hl.degrade_file(tmp_path / "x.wav", tmp_path / "y.wav", chain)
    assert (sum(coded), log["steps"]) == (runs * 19 * 8000, whole.steps)
    np.testing.assert_array_equal(hl.read(tmp_path / "y.wav").samples, whole.audio.samples)


def test_a_long_file_is_keyed_as_its_array_is(tmp_path):
    hl.write(tmp_path / "x.wav", bursts(140, 2), encoding="float")
    log = hl.degrade_file(tmp_path / "x.wav", tmp_path / "y.wav", HISS)
    assert 2 * log["samples"] > flows.HELD_SAMPLES
    expected = HISS(hl.read(tmp_path / "x.wav"))
    np.testing.assert_array_equal(hl.read(tmp_path / "y.wav").samples, expected.samples)


def test_a_fault_late_in_a_file_leaves_no_output(tmp_path, nothing_held):
    hl.write(path := tmp_path / "x.flac", bursts(300))
    path.write_bytes(path.read_bytes()[:-2000])
    with pytest.raises(hl.HandsetlabError, match=r"x\.flac: damaged"):
        hl.degrade_file(path, tmp_path / "y.wav", hl.Chain([Resample(rate_hz=8000)]), jobs=2)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("held", [1000, flows.HELD_SAMPLES])
def test_each_segment_has_its_own_draws_and_level(tmp_path, monkeypatch, held):
    monkeypatch.setattr(flows, "HELD_SAMPLES", held)
    samples = bursts(30, 2).samples
    samples[160_000:] *= 0.01
    hl.write(tmp_path / "x.wav", hl.Audio(samples, 16_000), encoding="float")
    segments = [
        Segment("quiet", 12, 29.5, 2),
        Segment("loud", 1, 9, 2),
        Segment("other side", 8, 14, 1),
        Segment("past the end", 29.5, 31),
        Segment("not there", 40, 41),
    ]
    log = make(HISS, tmp_path / "x.wav", tmp_path / "y.wav", segments, threads=2)
    expected = HISS(hl.Audio(samples, 16_000), key="call").samples
    for key, start_s, end_s, side in segments[:-1]:
        rows = slice(int(16_000 * start_s), int(16_000 * end_s))
        place = (rows, side - 1) if side else rows
        alone = HISS.run(hl.Audio(samples[place], 16_000), key=key, channel=(side or 1) - 1)
        expected[place] = alone.audio.samples
        assert [entry["steps"] for entry in log["segments"] if entry["key"] == key] == [alone.steps]
    out = hl.read(tmp_path / "y.wav").samples
    np.testing.assert_array_equal(out, expected)
    speech, noise = samples[192_000:472_000, 1], (out - samples)[192_000:472_000, 1]
    assert 10 * np.log10(speech.var() / noise.var()) == pytest.approx(20, abs=0.1)


def test_segments_keep_their_place_at_a_new_rate(tmp_path):
    samples = np.zeros(44_100 * 3)
    samples[66_150] = 1
    hl.write(tmp_path / "x.wav", hl.Audio(samples, 44_100))
    segments = [Segment("a", 0.0123, 1.2), Segment("b", 1.0777, 2.5)]
    chain = hl.Chain([Resample(rate_hz=8000)])
    make(chain, tmp_path / "x.wav", tmp_path / "y.wav", segments)
    out = hl.read(tmp_path / "y.wav").samples
    assert (len(out), out.argmax()) == (24_000, 12_000)


@needs("ffmpeg")
def test_long_segments_of_an_mp3_share_one_decoding(tmp_path, monkeypatch, nothing_held):
    hl.write(tmp_path / "x.wav", bursts(20))
    subprocess.run(["ffmpeg", "-v", "error", "-i", "x.wav", "x.mp3"], cwd=tmp_path, check=True)
    decoded, decode = [], libsndfile._blocks

    def counted(path):
        for block in decode(path):
            decoded.append(len(block))
            yield block

    monkeypatch.setattr(libsndfile, "_blocks", counted)

    def cost(segments):
        decoded.clear()
        make(HISS, tmp_path / "x.mp3", tmp_path / "y.wav", segments)
        return sum(decoded)

    assert cost([Segment(str(at), at, at + 2) for at in range(1, 19)]) - cost([]) == 20 * 16_000


@pytest.mark.parametrize(
    ("name", "encoding", "rate_hz"),
    [("x.pcm", "pcm16", 16_000), ("x.ul", "ulaw", 8000), ("x.sln", "pcm16", 8000)],
)
def test_a_form_given_for_a_corpus_leaves_named_files_alone(tmp_path, name, encoding, rate_hz):
    (source := tmp_path / "in").mkdir()
    (source / name).write_bytes(bytes(range(200)))
    hl.degrade_corpus(source, tmp_path / "out", HISS, raw="pcm16:16000")
    out = hl.read(tmp_path / "out/x.wav")
    assert (out.rate_hz, len(out)) == (rate_hz, 200 if encoding == "ulaw" else 100)
