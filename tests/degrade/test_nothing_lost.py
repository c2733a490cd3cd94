import os
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from sounds import put, tone, tree

import handsetlab as hl
from handsetlab.runtime.folders import hold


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
    cli("degrade", tmp_path / "in", tmp_path / "out")
    assert tree(tmp_path / "out") == before
    assert [path.name for path in (tmp_path / "out").glob(".*")] == [".handsetlab"]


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
    assert [path.name for path in tmp_path.rglob(".*")] == [".handsetlab"]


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


def corpus_of(root, *frequencies_hz):
    for number, frequency_hz in enumerate(frequencies_hz):
        put(root, f"{number}.wav", audio=tone(frequency_hz, seconds=0.1))
    return root


def degrade(source, out, **options):
    return hl.degrade_corpus(source, out, jobs=1, **options)


@pytest.mark.parametrize(
    ("home", "frequencies_hz"),
    [("two", (500, 601, 701)), ("two", (500, 600, 701)), ("one", (500, 601, 701))],
    ids=["one file alike", "one file unlike", "in its place"],
)
def test_another_corpus_replaces_an_earlier_output_only_when_asked(tmp_path, home, frequencies_hz):
    degrade(corpus_of(tmp_path / "one", 500, 600, 700), tmp_path / "out")
    before, other = tree(tmp_path / "out"), corpus_of(tmp_path / home, *frequencies_hz)
    with pytest.raises(hl.HandsetlabError, match="another corpus"):
        degrade(other, tmp_path / "out")
    assert tree(tmp_path / "out") == before
    assert degrade(other, tmp_path / "out", overwrite=True).made > 0


def test_a_second_pass_follows_the_first_when_that_is_run_again(tmp_path):
    source = corpus_of(tmp_path / "in", 500, 600, 700)
    for seed in (0, 1):
        degrade(source, tmp_path / "once", seed=seed)
        assert degrade(tmp_path / "once", tmp_path / "twice").made == 3


def test_a_corpus_that_has_moved_and_grown_goes_on(tmp_path):
    degrade(corpus_of(tmp_path / "one", 500, 600), tmp_path / "out")
    done = degrade(corpus_of(tmp_path / "moved", 500, 600, 700), tmp_path / "out")
    assert (done.made, done.already_done) == (1, 2)


def test_what_the_user_changed_or_added_outlasts_every_rerun(tmp_path):
    source, out = corpus_of(tmp_path / "in", 500, 600), tmp_path / "out"
    for name in ("0.txt", "README", "list.csv"):
        (source / name).write_text("file\n0.wav\n")
    degrade(source, out)
    put(out, "0.wav", "2.wav", "mine.wav")
    for name in ("0.txt", "README", "list.csv", "degrade.jsonl"):
        (out / name).write_text("edited\n")
    edited = tree(out)
    same = degrade(source, out)
    assert (len(same.notes), same.failures, tree(out)) == (5, (), edited)
    changed = degrade(corpus_of(source, 500, 600, 700), out, seed=1)
    assert [failure.partition(":")[0] for failure in changed.failures] == ["0.wav", "2.wav"]
    assert [name for name in edited if tree(out)[name] != edited[name]] == ["1.wav"]
    degrade(source, out, overwrite=True)
    degrade(source, tmp_path / "fresh")
    assert tree(out) == tree(tmp_path / "fresh") | {"mine.wav": edited["mine.wav"]}


def test_a_second_run_at_once_is_refused(tmp_path, cli):
    with hold(tmp_path / "out", "degrade"):
        done = cli("degrade", corpus_of(tmp_path / "in", 500), tmp_path / "out", status=2)
    assert "another run" in done.stderr


def test_broken_links_are_named_and_the_rest_are_done(tmp_path):
    source = corpus_of(tmp_path / "in", 500)
    for name, target in {
        "loop": "loop",
        "gone.wav": "x",
        "a.txt": "b.txt",
        "b.txt": "a.txt",
    }.items():
        (source / name).symlink_to(target)
    (source / "here").symlink_to(".")
    for made in (1, 0):
        done = degrade(source, tmp_path / "out")
        assert (done.made, len(done.failures)) == (made, 4)
        assert "loop: a link to itself" in done.failures[-1]
    assert set(tree(tmp_path / "out")) == {"0.wav", "degrade.jsonl"}


def test_a_folder_of_0_1_0_is_brought_up_to_date_and_keeps_its_edits(tmp_path):
    source, out = corpus_of(tmp_path / "in", 500, 600), tmp_path / "out"
    degrade(source, out, seed=1)
    # That release left the same files and log, and no record.
    (out / ".handsetlab").unlink()
    put(out, "0.wav")
    edited = tree(out)
    with pytest.raises(hl.HandsetlabError, match="another corpus"):
        degrade(corpus_of(tmp_path / "other", 500, 601), out)
    done = degrade(source, out)
    assert (done.made, len(done.failures)) == (1, 1)
    assert (tree(out)["0.wav"], set(tree(out))) == (edited["0.wav"], set(edited))
