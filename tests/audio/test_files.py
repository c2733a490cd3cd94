import struct
import subprocess
from contextlib import suppress

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from sounds import amplitudes, db, needs, tone

import handsetlab as hl
from handsetlab.audio import wav
from handsetlab.audio.encodings import HELD_BY, Storage
from handsetlab.audio.files import create_audio, open_audio
from handsetlab.audio.filter_design import resample
from handsetlab.runtime.errors import HandsetlabError

STEREO = hl.Audio(np.random.default_rng(0).uniform(-0.9, 0.9, (1001, 2)), 22050)
ERROR = {"pcm8": 2**-8, "ulaw": 0.02, "alaw": 0.02, "pcm16": 2**-16}


@pytest.mark.parametrize(
    ("container", "encoding"), [(name, each) for name, held in HELD_BY.items() for each in held]
)
def test_libsndfile_reads_what_we_write_and_we_agree(tmp_path, container, encoding):
    path = tmp_path / f"x.{container}"
    hl.write(path, STEREO, encoding=encoding)
    theirs, rate_hz = soundfile.read(path, dtype="float32")
    with open_audio(path) as reader:
        ours, storage = reader.read(), reader.storage
    assert (rate_hz, storage.container, storage.encoding) == (22050, container, encoding)
    assert np.abs(theirs - STEREO.samples).max() <= ERROR.get(encoding, 2**-23)
    np.testing.assert_array_equal(ours.samples, theirs)


@pytest.mark.parametrize(
    ("container", "subtype", "endian"),
    [
        ("WAVEX", "PCM_24", "FILE"),
        ("WAVEX", "FLOAT", "FILE"),
        ("RF64", "PCM_16", "FILE"),
        ("WAV", "PCM_24", "BIG"),
        ("WAV", "IMA_ADPCM", "FILE"),
        ("WAV", "MS_ADPCM", "FILE"),
        ("NIST", "PCM_16", "BIG"),
        ("NIST", "ULAW", "FILE"),
        ("AIFF", "PCM_16", "FILE"),
        ("OGG", "VORBIS", "FILE"),
        ("MP3", "MPEG_LAYER_III", "FILE"),
    ],
)
def test_other_programs_files_are_read_whatever_their_name(tmp_path, container, subtype, endian):
    path = tmp_path / "x.wav"
    soundfile.write(path, STEREO.samples, 22050, subtype, endian, container)
    expected = soundfile.read(path, dtype="float32")[0]
    np.testing.assert_allclose(hl.read(path).samples, expected, atol=1e-5)


@pytest.mark.parametrize("name", ["LITTLE.WAV", "big.sph", "shorten.sph"])
def test_sphere_in_each_byte_order_and_shortened(shared_data, name):
    expected = soundfile.read(shared_data / "sphere/expected.wav", dtype="float32")[0]
    np.testing.assert_array_equal(hl.read(shared_data / "sphere" / name).samples, expected)


@pytest.mark.parametrize("encoding", ["pcm16", "pcm24", "float", "stereo"])
def test_a_tone_is_the_same_at_8_khz_however_it_was_stored(tmp_path, encoding):
    audio = tone(1000, 0.5, 44100)
    if encoding == "stereo":
        audio, encoding = audio.with_samples(np.stack([audio.samples] * 2, 1)), "pcm16"
    hl.write(tmp_path / "x.wav", audio, encoding=encoding)
    low = resample(hl.read(tmp_path / "x.wav").mono(), 8000)
    assert len(low) == 16000
    assert db(amplitudes(low)[1000] / 0.5) == pytest.approx(0, abs=0.01)


@pytest.mark.parametrize("encoding", ["pcm16", "ulaw", "alaw", "pcm24", "pcm32", "pcm8"])
def test_overs_keep_their_sign_and_saturate(tmp_path, encoding):
    overs = np.array([0.9999, 1.0, 1.5, -1.5, 100])
    hl.write(tmp_path / "x.wav", hl.Audio(overs, 8000), encoding=encoding)
    np.testing.assert_allclose(soundfile.read(tmp_path / "x.wav")[0], np.sign(overs), atol=0.02)


@pytest.mark.parametrize("size", [0, 4096, 0x7FFFFFFF, 0xFFFFFFFF, 0x7FFFF000])
def test_a_wav_whose_size_was_never_filled_in(tmp_path, size):
    hl.write(path := tmp_path / "x.wav", tone(500))
    content = path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", size) + content[44:])
    assert len(hl.read(path)) == 32000


@pytest.mark.parametrize("chunk", [b"LIST\3\0\0\0abc\0", b"LIST\3\0\0\0abc", b"JUNK\0\0\0\0"])
def test_editors_chunks_are_not_audio(tmp_path, chunk):
    hl.write(path := tmp_path / "x.wav", tone(500))
    expected, content = hl.read(path), path.read_bytes()
    path.write_bytes(content[:36] + chunk + content[36:] + chunk)
    np.testing.assert_array_equal(hl.read(path).samples, expected.samples)


@needs("sox")
@pytest.mark.parametrize("container", ["wav", "flac", "sph", "aiff"])
def test_audio_that_came_through_a_pipe(tmp_path, container):
    pcm = (tone(500).samples * 32768).astype("<i2")
    command = f"sox -t raw -r 16000 -e signed -b 16 -c 1 - -t {container} -".split()
    piped = subprocess.run(command, input=pcm.tobytes(), capture_output=True, check=True).stdout
    (tmp_path / "x").write_bytes(piped)
    np.testing.assert_array_equal(hl.read(tmp_path / "x").samples * 32768, pcm)


@pytest.mark.parametrize("container", ["wav", "flac", "sph"])
def test_a_truncated_file_is_never_passed_off_as_whole(tmp_path, container):
    hl.write(path := tmp_path / f"x.{container}", hl.Audio(np.tile(STEREO.samples, (20, 1)), 8000))
    path.write_bytes(path.read_bytes()[:30000])
    with pytest.raises(hl.HandsetlabError, match=rf"x\.{container}: damaged"):
        hl.read(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"<html>Not found</html>" * 9, "not audio"),
        (b"NIST_1A\r\n   1024\r\n" + b" " * 2000, "line ends"),
        (b"RIFF\0\0\0\0WAVEfmt ", "ends before any audio"),
    ],
)
def test_damage_is_named(tmp_path, content, cause):
    (tmp_path / "x.wav").write_bytes(content)
    with pytest.raises(hl.HandsetlabError, match=cause):
        hl.read(tmp_path / "x.wav")


def test_nan_in_a_float_file_is_refused(tmp_path):
    soundfile.write(tmp_path / "x.wav", [0.1, np.nan], 8000, "FLOAT")
    with pytest.raises(hl.HandsetlabError, match="NaN"):
        hl.read(tmp_path / "x.wav")


@pytest.mark.parametrize("container", ["wav", "flac", "sph"])
def test_a_stretch_is_read_by_time(tmp_path, container):
    hl.write(path := tmp_path / f"x.{container}", tone(333))
    np.testing.assert_array_equal(hl.read(path, 0.5, 1).samples, hl.read(path).samples[8000:16000])


@pytest.mark.parametrize("container", ["wav", "sph", "flac"])
@given(changes=st.dictionaries(st.integers(0, 200), st.integers(0, 255), min_size=1, max_size=6))
def test_a_mangled_header_gives_finite_audio_or_our_error(tmp_path_factory, container, changes):
    hl.write(path := tmp_path_factory.getbasetemp() / f"fuzz.{container}", STEREO)
    content = bytearray(path.read_bytes())
    for at, byte in changes.items():
        content[at if container == "sph" else at % 48] = byte
    path.write_bytes(content)
    with suppress(hl.HandsetlabError):
        assert np.isfinite(hl.read(path).samples).all()


@pytest.mark.parametrize(
    ("samples", "rate_hz", "cause"),
    [
        (np.zeros((2, 16000)), 16000, "transpose"),
        (np.zeros(10, np.int32), 16000, "full scale"),
        (np.zeros(10), 16, "sample rate"),
        (np.broadcast_to(np.float32(0), 13 * 3600 * 1000), 1000, "past the limit"),
    ],
)
def test_audio_refuses_what_it_would_misread(samples, rate_hz, cause):
    with pytest.raises(hl.HandsetlabError, match=cause):
        hl.Audio(samples, rate_hz)


@pytest.mark.parametrize("container", ["AIFF", "AU", "W64", "OGG", "MP3"])
def test_other_truncated_formats_are_named_too(tmp_path, container):
    path = tmp_path / "x"
    soundfile.write(path, np.random.default_rng(0).normal(0, 0.1, 80000), 16000, format=container)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(hl.HandsetlabError, match="truncated"):
        hl.read(path)


@pytest.mark.parametrize("name", ["long.wav", "long.flac"])
def test_a_stretch_of_a_long_stereo_file_is_read_exactly(tmp_path, name):
    whole = np.random.default_rng(0).integers(-32768, 32768, (640_000, 2), np.int16)
    soundfile.write(tmp_path / name, whole, 8000)
    np.testing.assert_array_equal(
        hl.read(tmp_path / name, 1, 79).samples * 32768, whole[8000:632_000]
    )


def test_wav_files_joined_by_cat_are_not_read_as_the_first_alone(tmp_path):
    soundfile.write(tmp_path / "one.wav", np.zeros(8000), 8000)
    (tmp_path / "two.wav").write_bytes((tmp_path / "one.wav").read_bytes() * 2)
    with pytest.raises(HandsetlabError, match="joined end to end"):
        hl.read(tmp_path / "two.wav")


@pytest.mark.parametrize("container", ["wav", "flac", "sph"])
def test_the_size_of_the_blocks_written_changes_no_byte(tmp_path, container):
    hl.write(tmp_path / "whole", STEREO, format=container)
    with create_audio(tmp_path / "blocks", 22050, 2, Storage(container)) as writer:
        for block in np.split(STEREO.samples, [0, 1, 8, 700]):
            writer.write(block)
            assert not (tmp_path / "blocks").exists()
    assert (tmp_path / "blocks").read_bytes() == (tmp_path / "whole").read_bytes()


@pytest.mark.parametrize("container", ["wav", "flac", "sph"])
def test_a_write_that_is_stopped_leaves_the_earlier_file_alone(tmp_path, container):
    (path := tmp_path / "x").write_bytes(b"earlier")
    with (
        pytest.raises(KeyboardInterrupt),
        create_audio(path, 8000, 2, Storage(container)) as writer,
    ):
        writer.write(STEREO.samples)
        raise KeyboardInterrupt
    assert [found.read_bytes() for found in tmp_path.iterdir()] == [b"earlier"]


@pytest.mark.parametrize("room", [10, 2000, -1])
def test_a_disk_that_fills_under_flac_is_reported(tmp_path, room):
    resource = pytest.importorskip("resource")
    audio = hl.Audio(np.tile(STEREO.samples, (9, 1)), 8000)
    hl.write(tmp_path / "whole.flac", audio)
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    limit = room % (tmp_path / "whole.flac").stat().st_size
    with pytest.raises(hl.HandsetlabError, match="cannot be written"):
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
        try:
            hl.write(tmp_path / "x.flac", audio)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert [found.name for found in tmp_path.iterdir()] == ["whole.flac"]


@pytest.mark.parametrize("encoding", ["pcm16", "float"])
def test_wav_too_long_for_riff_becomes_rf64(tmp_path, monkeypatch, encoding):
    hl.write(tmp_path / "riff.wav", STEREO, encoding=encoding)
    monkeypatch.setattr(wav, "_MAX_RIFF_BYTES", 1000)
    hl.write(path := tmp_path / "x.wav", STEREO, encoding=encoding)
    assert soundfile.info(path).format == "RF64"
    expected = hl.read(tmp_path / "riff.wav").samples
    np.testing.assert_array_equal(soundfile.read(path, dtype="float32")[0], expected)
    np.testing.assert_array_equal(hl.read(path).samples, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda path: hl.read(None),
        lambda path: hl.read(STEREO),
        lambda path: hl.read(path.read_bytes()),
        lambda path: hl.read(path.parent),
        lambda path: hl.read(path, "0.5"),
        lambda path: hl.read(path, float("nan")),
        lambda path: hl.read(path, 2, 1),
        lambda path: hl.read(path, raw=8000),
        lambda path: hl.read(path, raw="ulaw:8"),
        lambda path: hl.write(STEREO, path),
        lambda path: hl.write(path, STEREO.samples),
        lambda path: hl.write(path, STEREO, encoding=np.int16),
        lambda path: hl.write(path, STEREO, format=["wav"]),
        lambda path: hl.Audio(path, 8000),
        lambda path: hl.Audio([[0.0], [0.0, 1.0]], 8000),
        lambda path: hl.Audio([0.0], None),
        lambda path: hl.Audio(8000, np.zeros(10)),
        lambda path: STEREO.mono("left"),
        lambda path: STEREO.scaled("3 dB"),
    ],
)
def test_the_wrong_kind_of_argument_gets_advice(tmp_path, call):
    hl.write(path := tmp_path / "x.wav", STEREO)
    with pytest.raises(hl.HandsetlabError):
        call(path)
