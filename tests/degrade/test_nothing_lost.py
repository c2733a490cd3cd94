import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from sounds import put, tone, tree


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    put(root, *(f"s{number % 5}/{number}.wav" for number in range(150)), audio=tone(500))
    return root


@pytest.fixture(scope="module")
def unbroken(corpus, tmp_path_factory, cli):
    out = tmp_path_factory.mktemp("unbroken")
    cli("degrade", corpus, out, "--chain", "ntimit-carbon")
    return tree(out)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        ("top/in", "is the input"),
        ("link", "is the input"),
        ("top", "contains the input"),
        ("top/in/sub", "lies inside the input"),
        ("theirs", "did not write"),
        ("theirs/notes.wav", "is a file"),
    ],
)
def test_a_dangerous_output_is_refused(tmp_path, cli, out, message):
    put(tmp_path, "top/in/a.wav", "theirs/notes.wav")
    (tmp_path / "link").symlink_to(tmp_path / "top/in")
    before = tree(tmp_path)
    assert message in cli("degrade", tmp_path / "top/in", tmp_path / out, status=2).stderr
    assert tree(tmp_path) == before


def test_a_single_file_replaces_no_other_unasked(tmp_path, cli):
    put(tmp_path, "a.wav", "recording.wav")
    before = tree(tmp_path)
    assert (
        "is the input"
        in cli("degrade", "a.wav", "a.wav", "--overwrite", status=2, cwd=tmp_path).stderr
    )
    assert "--overwrite" in cli("degrade", "a.wav", "recording.wav", status=2, cwd=tmp_path).stderr
    assert tree(tmp_path) == before
    cli("degrade", "a.wav", "recording.wav", "--overwrite", cwd=tmp_path)
    assert tree(tmp_path) != before


def test_two_inputs_with_one_output_are_refused(tmp_path, cli):
    put(tmp_path, "in/a.wav", "in/a.flac")
    done = cli("degrade", tmp_path / "in", tmp_path / "out", "--format", "wav", status=2)
    assert "a.wav and a.flac would both become a.wav" in done.stderr
    assert not (tmp_path / "out").exists()


def test_runs_with_other_settings_do_not_mix(tmp_path, cli):
    put(tmp_path, "in/a.wav")
    cli("degrade", tmp_path / "in", tmp_path / "out")
    done = cli("degrade", tmp_path / "in", tmp_path / "out", "--format", "flac", status=2)
    assert "do not mix" in done.stderr


def test_a_full_disk_leaves_earlier_results_whole(tmp_path, cli):
    put(tmp_path, "in/a.wav", audio=tone(500))
    cli("degrade", tmp_path / "in", tmp_path / "out")
    before = tree(tmp_path / "out")

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    done = cli(
        "degrade", tmp_path / "in", tmp_path / "out", "--seed", 1, status=1, preexec_fn=little_room
    )
    assert "a.wav: cannot be written" in done.stderr
    assert before.items() <= tree(tmp_path / "out").items()
    assert not list((tmp_path / "out").glob(".*"))


def kill_a_worker(pid):
    workers = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    os.kill(int(workers[-1]), signal.SIGKILL)


@pytest.mark.parametrize(
    ("stop", "status", "message"),
    [
        (lambda pid: os.kill(pid, signal.SIGKILL), -9, ""),
        (lambda pid: os.killpg(pid, signal.SIGINT), 130, "interrupted"),
        (kill_a_worker, 1, "worker process was killed"),
    ],
    ids=["kill", "ctrl-c", "killed worker"],
)
def test_a_stopped_run_resumes_to_the_same_bytes(
    corpus, unbroken, tmp_path, cli, stop, status, message
):
    arguments = ["degrade", corpus, tmp_path, "--chain", "ntimit-carbon", "--jobs", "2"]
    run = subprocess.Popen(
        [sys.executable, "-m", "handsetlab", *arguments],
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )
    journal = tmp_path / "degrade.unfinished.jsonl"
    while run.poll() is None and not (journal.exists() and journal.stat().st_size):
        time.sleep(0.002)
    stop(run.pid)
    # This returns only when every worker has let go of the pipe, so none is left behind.
    errors = run.communicate(timeout=60)[1]
    assert (run.returncode, "Traceback" in errors) == (status, False)
    assert message in errors
    finished = {name: content for name, content in tree(tmp_path).items() if name != journal.name}
    assert 0 < len(finished) < 150
    assert finished.items() <= unbroken.items()
    assert "already done" in cli(*arguments).stdout
    assert tree(tmp_path) == unbroken
    assert not list(tmp_path.rglob(".*"))


def test_links_between_input_and_output_are_refused(tmp_path, cli):
    put(tmp_path, "in/s/a.wav")
    cli("degrade", "in", "out", cwd=tmp_path)
    (tmp_path / "linked/s").mkdir(parents=True)
    (tmp_path / "linked/s/a.wav").symlink_to(tmp_path / "out/s/a.wav")
    assert "contains the input" in cli("degrade", "linked", "out", status=2, cwd=tmp_path).stderr
    (tmp_path / "out/s").rename(tmp_path / "moved")
    (tmp_path / "out/s").symlink_to(tmp_path / "in/s")
    before = tree(tmp_path / "in")
    assert "a link leads" in cli("degrade", "in", "out", status=2, cwd=tmp_path).stderr
    assert tree(tmp_path / "in") == before


def test_another_corpus_does_not_replace_an_earlier_output(tmp_path, cli):
    for number, name in enumerate(["one/a.wav", "one/b.wav", "two/a.wav", "two/b.wav"]):
        put(tmp_path, name, audio=tone(500 + number, seconds=0.1))
    cli("degrade", "one", "out", cwd=tmp_path)
    assert "another corpus" in cli("degrade", "two", "out", status=2, cwd=tmp_path).stderr
