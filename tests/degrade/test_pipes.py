"""`degrade` in a shell pipeline."""

import io
import os
import select
import subprocess
import sys
import threading
import wave

import numpy as np
import pytest
import soundfile
from sounds import amplitudes, needs, tone

import handsetlab as hl
from handsetlab.audio import g711
from handsetlab.audio.files import wav_bytes

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="these are POSIX pipes")
DEGRADE = [sys.executable, "-m", "handsetlab", "degrade"]
# A sine at -26 dBov.
SPEECH = tone(1000, 0.0709)
CHAINS = {
    "nothing": 'kind = "resample"\nrate_hz = 16000',
    "hiss": 'kind = "noise"\nsnr_db = 20\ncolour = "white"\nreference = "active"',
}


@pytest.fixture
def degrade(tmp_path):
    for name, step in CHAINS.items():
        (tmp_path / f"{name}.toml").write_text(f"[[step]]\n{step}\n")

    def run(arguments, content=b"", status=0, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        feed = {} if "stdin" in options else {"input": content}
        done = subprocess.run(
            [*DEGRADE, *arguments.split()], cwd=tmp_path, timeout=120, **feed, **options
        )
        assert done.returncode == status and b"Traceback" not in done.stderr, done.stderr
        return done

    return run


def samples(content):
    return soundfile.read(io.BytesIO(content), dtype="float32")[0]


def test_one_pipe_gives_what_two_files_give(tmp_path, degrade):
    hl.write(tmp_path / "in.wav", tone(700, 0.01))
    hl.degrade_file(tmp_path / "in.wav", tmp_path / "files.wav", "landline")
    expected = (tmp_path / "files.wav").read_bytes()
    assert degrade("in.wav - --chain landline").stdout == expected
    degrade("- piped.wav --chain landline", (tmp_path / "in.wav").read_bytes())
    assert (tmp_path / "piped.wav").read_bytes() == expected


def test_two_pipes_take_the_stated_level_and_tell_of_a_wrong_guess(degrade):
    def snr_db(audio, options=""):
        done = degrade(f"- - --chain hiss.toml {options}", wav_bytes(audio, "float"))
        noise = samples(done.stdout) - audio.samples
        return 10 * np.log10(audio.samples.var() / noise.var()), done.stderr, noise

    usual, quiet = snr_db(SPEECH), snr_db(SPEECH.scaled(-14), "--speech-dbov -40")
    for measured, warning, _ in (usual, quiet):
        assert (measured, warning) == (pytest.approx(20, abs=0.2), b"")
    assert abs(np.corrcoef(usual[2], quiet[2])[0, 1]) < 0.05
    assert b"--speech-dbov -40" in snr_db(SPEECH.scaled(-14))[1]


def test_audio_comes_out_as_it_comes_in_and_a_closed_pipe_is_quiet():
    codes = g711.compress((tone(1000, 0.07, 8000).samples * 32768).astype(np.int16), "ulaw")
    command = [*DEGRADE, "-", "-", "--raw", "ulaw:8000", "--chain", "landline"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, bufsize=0, **pipes) as process:
        received = 0
        for sent in range(160, 8000, 160):
            process.stdin.write(codes[sent - 160 : sent].tobytes())
            # No more than 100 ms may be held back.
            while received < sent - 800:
                assert select.select([process.stdout], [], [], 60)[0], "nothing came out"
                received += len(content := process.stdout.read(4096))
                assert content, process.stderr.read()
        process.stdout.close()
        process.stdin.write(codes.tobytes())
        assert (process.wait(60), process.stderr.read()) == (0, b"")


@needs("sox")
@needs("ffmpeg")
def test_between_ffmpeg_and_sox(tmp_path):
    hl.write(tmp_path / "in.flac", hl.Audio(np.c_[SPEECH.samples, tone(600).samples], 16_000))
    line = (
        "set -o pipefail; ffmpeg -v error -i in.flac -c:a pcm_s24le -f wav - | "
        '"$@" - - --chain mobile | sox -V1 -t wav - out.flac'
    )
    subprocess.run(["bash", "-c", line, "bash", *DEGRADE], cwd=tmp_path, check=True)
    out = hl.read(tmp_path / "out.flac")
    assert out.duration_s == 2
    assert [amplitudes(side).argmax() for side in out.channels()] == [1000, 600]


@pytest.mark.parametrize("size", [0, 1000, 0x7FFFF000, 0xFFFFFFFF])
def test_a_size_that_was_a_guess_does_not_end_the_audio(degrade, size):
    content = wav_bytes(SPEECH)
    guessed = content[:40] + size.to_bytes(4, "little") + content[44:]
    assert degrade("- - --chain nothing.toml", guessed).stdout[44:] == content[44:]


def test_tags_after_the_audio_are_not_played(degrade):
    content = wav_bytes(SPEECH)
    tagged = content + b"LIST\x0c\0\0\0INFOnonsense"
    assert degrade("- - --chain nothing.toml", tagged).stdout[44:] == content[44:]


def test_other_formats_come_through_a_pipe_too(tmp_path, degrade):
    hl.write(tmp_path / "x.flac", SPEECH)
    out = degrade("- - --chain nothing.toml", (tmp_path / "x.flac").read_bytes()).stdout
    assert out[44:] == wav_bytes(SPEECH)[44:]


@pytest.mark.parametrize("mode", ["wb", "ab"])
def test_a_file_in_place_of_the_pipe_is_whole(tmp_path, degrade, mode):
    with (tmp_path / "out.wav").open(mode) as file:
        degrade("- - --chain nothing.toml", wav_bytes(SPEECH), stdout=file)
    assert (tmp_path / "out.wav").read_bytes()[44:] == wav_bytes(SPEECH)[44:]
    if mode == "wb":
        with wave.open(str(tmp_path / "out.wav")) as written:
            assert written.getnframes() == len(SPEECH)


def test_named_pipes(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    writer = threading.Thread(target=fifo.write_bytes, args=[wav_bytes(SPEECH)])
    writer.start()
    assert hl.degrade_file(fifo, tmp_path / "out.wav")["samples"] == len(SPEECH)
    writer.join()


@pytest.mark.parametrize(
    ("arguments", "content", "status", "cause"),
    [
        ("- -", b"", 1, "nothing came"),
        ("- -", bytes(4000), 1, "--raw pcm16"),
        ("- -", wav_bytes(SPEECH)[:9000], 1, "standard input: damaged: it is truncated"),
        ("- out.wav", wav_bytes(SPEECH)[:9000], 1, "standard input: damaged: it is truncated"),
        ("- - --raw ulaw:8000", wav_bytes(SPEECH), 2, "--raw would do nothing"),
        ("- - --format flac", b"", 2, "only WAV"),
        (". -", b"", 2, "a corpus cannot go to a pipe"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named(tmp_path, degrade, arguments, content, status, cause):
    assert cause in degrade(arguments, content, status).stderr.decode()
    assert not (tmp_path / "out.wav").exists()


def test_the_shell_cannot_make_the_output_the_input(tmp_path, degrade):
    hl.write(path := tmp_path / "x.wav", SPEECH)
    with path.open("rb") as source, path.open("ab") as target:
        degrade("- x.wav --overwrite", status=2, stdin=source)
        degrade("x.wav -", status=2, stdout=target)
    assert path.read_bytes() == wav_bytes(SPEECH)
