"""Input past a limit is refused within caps on memory and processor time."""

import resource
import struct

import pytest
from sounds import put, tone


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (1 << 30, 1 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))


def sparse_wav(path, rate_hz, seconds):
    size = 2 * rate_hz * seconds
    header = struct.pack("<4sI4s4sI", b"RIFF", 36 + size, b"WAVE", b"fmt ", 16)
    header += struct.pack("<HHIIHH4sI", 1, 1, rate_hz, 2 * rate_hz, 2, 16, b"data", size)
    with path.open("wb") as file:
        file.write(header)
        file.truncate(44 + size)


@pytest.mark.parametrize(
    ("rate_hz", "seconds", "message"),
    [(16000, 13 * 3600, "past the limit of 43,200"), (10**8, 1, "outside the limits")],
)
def test_audio(tmp_path, cli, rate_hz, seconds, message):
    sparse_wav(tmp_path / "a.wav", rate_hz, seconds)
    done = cli("degrade", "a.wav", "b.wav", status=1, cwd=tmp_path, preexec_fn=capped)
    assert message in done.stderr


@pytest.mark.parametrize(
    ("chain", "status", "message"),
    [
        ('[[step]]\nkind = "fir"\nfile = "long.wav"\n', 1, "impulse response is past the limit"),
        ('[[step]]\nkind = "resample"\nrate_hz = 1e9\n', 2, "outside the range"),
        ('[[step]]\nkind = "level"\n' * 5000, 1, "steps is past the limit"),
        ("#" * 17_000_000, 1, "bytes is past the limit"),
    ],
    ids=["filter", "rate", "steps", "bytes"],
)
def test_chains(tmp_path, cli, chain, status, message):
    put(tmp_path, "a.wav")
    put(tmp_path, "long.wav", audio=tone(1000, seconds=31))
    (tmp_path / "c.toml").write_text(chain)
    words = ["degrade", "a.wav", "b.wav", "--chain", "c.toml"]
    assert message in cli(*words, status=status, cwd=tmp_path, preexec_fn=capped).stderr


def test_models(voices, tmp_path, cli):
    words = ["enrol", voices, "--components", 10**8, "--out", tmp_path / "m"]
    assert "from 1 to 4096" in cli(*words, status=2, preexec_fn=capped).stderr
