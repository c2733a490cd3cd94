import subprocess

import numpy as np
import pytest
from shorten_encoder import shorten, sphere
from sounds import needs

import handsetlab as hl
from handsetlab.audio import g711
from handsetlab.audio import shorten as shorten_module

PCM, ULAW_1, ULAW_2 = 5, 0, 8
SHIFTS = (0, 2, 2, 1, 3, 0, 0)


def numbers_and_shifts(frames, channels, top):
    numbers = np.random.default_rng(0).integers(-top // 2, top, (frames, channels))
    numbers[128:192] = 0
    turns = np.arange(frames)[:, None] // 64 * channels + np.arange(channels)
    return numbers, np.array(SHIFTS)[turns % len(SHIFTS)]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("channels", [1, 2])
def test_pcm_with_bit_shifts_is_what_was_encoded(tmp_path, version, channels):
    numbers, shifts = numbers_and_shifts(3001, channels, 2000)
    expected = numbers << shifts
    stream = shorten(numbers, PCM, version, SHIFTS)
    (path := tmp_path / "x.sph").write_bytes(sphere(stream, 3001, channels, "pcm", expected.sum()))
    np.testing.assert_array_equal(hl.read(path).samples.reshape(-1, channels) * 32768, expected)


@needs("ffmpeg")
def test_the_encoder_of_these_tests_agrees_with_the_ffmpeg_program(tmp_path):
    numbers, shifts = numbers_and_shifts(3001, 2, 2000)
    (tmp_path / "x.sph").write_bytes(sphere(shorten(numbers, PCM, 2, SHIFTS), 3001, 2, "pcm"))
    command = ["ffmpeg", "-i", tmp_path / "x.sph", "-f", "s16le", "-"]
    decoded = subprocess.run(command, capture_output=True, check=True).stdout
    np.testing.assert_array_equal(np.frombuffer(decoded, "<i2").reshape(-1, 2), numbers << shifts)


# The first codes from zero upwards at shifts 0 to 3, from the table in shorten's own source.
CODES = np.array(
    [
        [255, 254, 253, 252, 251, 250, 249, 248, 247, 246, 245, 244, 243, 242, 241, 240],
        [255, 253, 251, 249, 247, 245, 243, 241, 239, 238, 237, 236, 235, 234, 233, 232],
        [255, 251, 247, 243, 239, 237, 235, 233, 231, 229, 227, 225, 223, 222, 221, 220],
        [255, 247, 239, 235, 231, 227, 223, 221, 219, 217, 215, 213, 211, 209, 207, 206],
    ]
)


@pytest.mark.parametrize(("sample_type", "version"), [(ULAW_1, 1), (ULAW_2, 2)])
@pytest.mark.parametrize("chunk_bytes", [1000, 1 << 17])
def test_mu_law_with_bit_shifts(tmp_path, monkeypatch, sample_type, version, chunk_bytes):
    monkeypatch.setattr(shorten_module, "_CHUNK_BYTES", chunk_bytes)
    numbers, shifts = numbers_and_shifts(20_001, 2, 16)
    outwards = np.where(numbers < 0, -numbers - (sample_type == ULAW_2), numbers)
    codes = (CODES[shifts, outwards] - 128 * (numbers < 0)).astype(np.uint8)
    stream = shorten(numbers, sample_type, version, SHIFTS)
    (path := tmp_path / "x.sph").write_bytes(sphere(stream, 20_001, 2, "ulaw", int(codes.sum())))
    expected = g711.expand(codes, "ulaw")
    np.testing.assert_array_equal(hl.read(path).samples * 32768, expected)
    np.testing.assert_array_equal(hl.read(path, 1, 1.5).samples * 32768, expected[8000:12_000])


def test_every_mu_law_code_comes_back(tmp_path):
    numbers = np.arange(-128, 128)[:, None]
    (tmp_path / "x.sph").write_bytes(sphere(shorten(numbers, ULAW_2, 2), 256, 1, "ulaw"))
    in_order = np.sort(g711.expand(np.arange(256, dtype=np.uint8), "ulaw"))
    np.testing.assert_array_equal(hl.read(tmp_path / "x.sph").samples * 32768, in_order)


@pytest.mark.parametrize(("sample_type", "coding"), [(PCM, "pcm"), (ULAW_2, "ulaw")])
def test_damage_is_named(tmp_path, sample_type, coding):
    stream, path = shorten(numbers_and_shifts(3001, 1, 16)[0], sample_type, 2), tmp_path / "x.sph"
    path.write_bytes(sphere(stream, 3001, 1, coding, checksum=1))
    with pytest.raises(hl.HandsetlabError, match=r"damaged.*sample_checksum"):
        hl.read(path)
    path.write_bytes(sphere(stream[:900], 3001, 1, coding))
    with pytest.raises(hl.HandsetlabError, match="damaged"):
        hl.read(path)


def test_lossy_mu_law_is_unsupported_and_not_damaged(tmp_path):
    (tmp_path / "x.sph").write_bytes(sphere(shorten(np.ones((9, 1), int), 7, 2), 9, 1, "ulaw"))
    with pytest.raises(hl.HandsetlabError, match="unsupported"):
        hl.read(tmp_path / "x.sph")
