"""The one record and the one lock of an output folder."""

import os
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pytest
from sounds import tree

from handsetlab.runtime.errors import HandsetlabError, UsageError
from handsetlab.runtime.folders import hold, hold_file, write_sealed

SOUND = b"RIFF\0\0" + bytes(range(256)) * 9
REPORT = {"results.json": b"one\ntwo\n", "audio/a.wav": SOUND}


def report(out, files=REPORT, command="study", **options):
    with hold(out, command, **options) as folder:
        folder.write_together(files)


def test_a_rerun_replaces_its_own_files_and_no_others(tmp_path):
    report(tmp_path)
    (tmp_path / "audio/mine.wav").write_bytes(b"mine")
    report(tmp_path, {"results.json": b"new"})
    assert tree(tmp_path) == {"results.json": b"new", "audio/mine.wav": b"mine"}
    assert [path.name for path in tmp_path.glob(".*")] == [".handsetlab"]


@pytest.mark.parametrize(
    ("name", "edited"),
    [
        ("results.json", b"one\nTWO\n"),
        ("results.json", b"one\n"),
        ("audio/a.wav", SOUND[:-100] + bytes(100)),
        ("audio/a.wav", SOUND + b"tag"),
    ],
    ids=["same size", "last line deleted", "end silenced", "tag added"],
)
def test_an_edit_is_replaced_only_when_asked(tmp_path, name, edited):
    report(tmp_path)
    times = (tmp_path / name).stat()
    (tmp_path / name).write_bytes(edited)
    os.utime(tmp_path / name, ns=(times.st_atime_ns, times.st_mtime_ns))
    for _ in range(2):
        with pytest.raises(UsageError, match=f"{name}.*--overwrite"):
            report(tmp_path)
        assert tree(tmp_path)[name] == edited
    report(tmp_path, overwrite=True)
    assert tree(tmp_path) == REPORT


@pytest.mark.parametrize("left", [b"", bytes(len(SOUND)), SOUND[:1001]], ids=["empty", "0", "cut"])
def test_what_a_crash_left_unfinished_is_replaced(tmp_path, left):
    report(tmp_path)
    (tmp_path / "audio/a.wav").write_bytes(left)
    report(tmp_path)
    assert tree(tmp_path) == REPORT


def test_an_added_file_or_link_in_the_way_is_kept(tmp_path):
    report(tmp_path)
    (tmp_path / "notes.csv").write_bytes(b"mine")
    (tmp_path / "link.csv").symlink_to("nowhere")
    with pytest.raises(UsageError, match=r"notes\.csv.*link\.csv.*All else is written"):
        report(tmp_path, {"notes.csv": b"a", "link.csv": b"b", "results.json": b"c"})
    assert tree(tmp_path) == {"notes.csv": b"mine", "results.json": b"c"}
    with hold(tmp_path, "study") as folder:
        assert (folder.remove("link.csv"), folder.remove("results.json")) == (False, True)


@pytest.mark.parametrize("moved", [0, 1])
def test_a_kill_between_the_record_and_the_renaming_blames_no_user(tmp_path, moved):
    report(tmp_path)
    script = f"""
import os, sys
from handsetlab.runtime.folders import Folder, hold
move, count = Folder._move, iter(range(9))
Folder._move = lambda *given: move(*given) if next(count) < {moved} else os._exit(9)
with hold(sys.argv[1], "study") as folder:
    folder.write_together({{"results.json": b"second", "audio/a.wav": b"second"}})
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path]).returncode == 9
    report(tmp_path, {"results.json": b"third"})
    assert tree(tmp_path) == {"results.json": b"third"}
    assert [path.name for path in tmp_path.glob(".*")] == [".handsetlab"]


def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    script = (
        "import sys\nfrom handsetlab.runtime.folders import hold\n"
        "with hold(sys.argv[1], 'other'): print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, tmp_path / "out"], **pipes) as first:
        first.stdout.readline()
        (tmp_path / "alias").symlink_to("out")
        for out in ("out", "alias"):
            with pytest.raises(UsageError, match="another run"):
                report(tmp_path / out, overwrite=True)
        first.kill()
    report(tmp_path / "out")
    assert tree(tmp_path / "out") == REPORT


def test_a_hold_is_shared_with_what_it_calls_and_not_with_other_threads(tmp_path):
    with hold(tmp_path, "study"), ThreadPoolExecutor(1) as threads:
        report(tmp_path)
        with pytest.raises(UsageError, match="another run"):
            threads.submit(report, tmp_path).result()
        with pytest.raises(UsageError, match="output of `study`"):
            report(tmp_path, command="measure")


def test_other_peoples_folders_are_refused_untouched(tmp_path):
    report(tmp_path / "ours")
    (tmp_path / "theirs").mkdir()
    (tmp_path / "theirs/a.txt").write_text("a")
    for name in ("ours", "theirs"):
        with pytest.raises(UsageError, match="did not write"):
            report(tmp_path / name, command="measure", overwrite=True)
    assert [path.name for path in (tmp_path / "theirs").iterdir()] == ["a.txt"]


def test_a_run_that_writes_nothing_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), hold(tmp_path / "a/b", "study"):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_the_record_depends_on_what_is_there_and_not_on_how_it_came(tmp_path):
    report(tmp_path / "a")
    report(tmp_path / "b", {"x": b"1", "results.json": b"2"})
    report(tmp_path / "b", dict(reversed(REPORT.items())))
    assert (tmp_path / "a/.handsetlab").read_bytes() == (tmp_path / "b/.handsetlab").read_bytes()


def test_a_damaged_record_is_named(tmp_path):
    report(tmp_path)
    record = tmp_path / ".handsetlab"
    record.write_bytes(record.read_bytes()[:100] + b"\xff" * 9000)
    with pytest.raises(HandsetlabError, match="damaged"):
        report(tmp_path)
    assert tree(tmp_path) == REPORT


@pytest.fixture
def old_report(tmp_path):
    """A report's folder as release 0.1.0 left it a day ago."""
    files = {".handsetlab": "study", ".handsetlab-files": "a.csv\nb.csv"}
    files |= {"a.csv": "a", "b.csv": "b"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        os.utime(tmp_path / name, (0, tmp_path.stat().st_mtime - 86400))
    return tmp_path


def test_a_folder_of_0_1_0_goes_on_and_loses_nothing(old_report):
    with pytest.raises(UsageError, match="output of `study`"):
        report(old_report, command="measure")
    for content in (b"second", b"third"):
        report(old_report, {"a.csv": content})
    old = {"from-0.1.0/a.csv": b"a", "from-0.1.0/b.csv": b"b"}
    assert tree(old_report) == {"a.csv": b"third", **old}
    assert [path.name for path in old_report.glob(".*")] == [".handsetlab"]


def test_an_edit_in_a_folder_of_0_1_0_is_kept(old_report):
    (old_report / "b.csv").write_text("edited")
    with pytest.raises(UsageError, match=r"b\.csv"):
        report(old_report, {"a.csv": b"new", "b.csv": b"new"})
    assert tree(old_report) == {"a.csv": b"a", "b.csv": b"edited"}


def test_sealed_text_is_saved_over_until_it_is_edited(tmp_path):
    path = tmp_path / "my.toml"
    for gain in (1, 2):
        write_sealed(path, f"gain = {gain}\n")
    assert tomllib.loads(path.read_text()) == {"gain": 2}
    for edited in (path.read_text() + "# why\n", path.read_text().replace("= 2", "= 3")):
        path.write_text(edited)
        with pytest.raises(UsageError, match="overwrite"):
            write_sealed(path, "gain = 4\n")
        assert path.read_text() == edited
    write_sealed(path, "gain = 4\n", overwrite=True)
    assert [tomllib.loads(file.read_text()) for file in tmp_path.iterdir()] == [{"gain": 4}]


def test_a_file_alone_has_one_writer(tmp_path):
    with hold_file(tmp_path / "a", ours=bool), ThreadPoolExecutor(1) as threads:
        threads.submit(write_sealed, tmp_path / "b", "").result()
        with pytest.raises(UsageError, match="another run"):
            threads.submit(write_sealed, tmp_path / "a", "").result()
