"""The same work gives the same bytes by fork, by spawn and on a cluster."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import pytest
from sounds import put, tone, tree

import handsetlab as hl
from handsetlab.runtime.workers import parallel_map, worker_count

BY_SPAWN = """
import multiprocessing
from handsetlab.cli import main

if __name__ == "__main__":
    multiprocessing.set_start_method("spawn")
    main()
"""
STUDY = ["--conditions", "clean,band+noise", "--components", "4", "--speakers", "3"]


@pytest.fixture(scope="module")
def local_study(voices, tmp_path_factory, cli):
    out = tmp_path_factory.mktemp("study")
    cli("study", "steps", voices, *STUDY, "--out", out, "--jobs", 1)
    return tree(out)


def test_workers_start_by_spawn(voices, tmp_path, local_study):
    (script := tmp_path / "by_spawn.py").write_text(BY_SPAWN)
    for words in (
        ("degrade", voices, "degraded"),
        ("study", "steps", voices, *STUDY, "--out", "study"),
    ):
        command = [sys.executable, script, *words, "--jobs", "2"]
        subprocess.run(command, check=True, capture_output=True, cwd=tmp_path)
    hl.degrade_corpus(voices, tmp_path / "here", jobs=1)
    assert tree(tmp_path / "degraded") == tree(tmp_path / "here")
    assert tree(tmp_path / "study") == local_study


def test_a_callers_executor_gives_the_same_bytes_and_stays_open(voices, tmp_path):
    with ProcessPoolExecutor(2) as executor:
        hl.degrade_corpus(voices, tmp_path / "there", jobs=executor)
        assert executor.submit(abs, -1).result() == 1
    hl.degrade_corpus(voices, tmp_path / "here", jobs=1)
    assert tree(tmp_path / "there") == tree(tmp_path / "here")


@pytest.fixture
def cluster(tmp_path):
    """A real scheduler and two workers on loopback: its address, and the workers' processes."""
    contact = tmp_path / "scheduler.json"
    shared = ["--host", "127.0.0.1", "--scheduler-file", contact, "--no-dashboard"]
    loopback = ["--dashboard-address", "127.0.0.1:0"]
    worker = ["worker", "--nthreads", "1", "--no-nanny", "--local-directory", tmp_path]
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *role, *shared, *loopback],
            stderr=subprocess.DEVNULL,
            cwd="/",
        )
        for role in (["scheduler", "--port", "0"], worker, worker)
    ]
    try:
        from distributed import Client

        with Client(scheduler_file=str(contact), timeout=120) as client:
            client.wait_for_workers(2, timeout=120)
        yield json.loads(contact.read_text())["address"], processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_bytes_until_its_last_worker_is_lost(
    cluster, voices, tmp_path, cli, local_study, monkeypatch
):
    address, workers = cluster
    cli(
        "study", "steps", voices, *STUDY, "--out", "far-study", "--scheduler", address, cwd=tmp_path
    )
    assert tree(tmp_path / "far-study") == local_study

    put(tmp_path, *(f"in/{number}.wav" for number in range(200)), audio=tone(500))
    words = [sys.executable, "-m", "handsetlab", "degrade", "in", "far", "--chain", "ntimit-carbon"]
    run = subprocess.Popen([*words, "--scheduler", address], cwd=tmp_path)
    while run.poll() is None and len(list(tmp_path.glob("far/*.wav"))) < 10:
        time.sleep(0.005)
    os.kill(workers[0].pid, signal.SIGKILL)
    assert len(list(tmp_path.glob("far/*.wav"))) < 200
    assert run.wait(120) == 0
    hl.degrade_corpus(tmp_path / "in", tmp_path / "near", "ntimit-carbon")
    assert tree(tmp_path / "far") == tree(tmp_path / "near")
    assert [path.name for path in tmp_path.glob("far/.*")] == [".handsetlab"]

    monkeypatch.setattr("handsetlab.runtime.cluster.WAIT_FOR_WORKER_S", 1)
    naps = parallel_map(time.sleep, [0, 3, 3, 3], jobs=hl.Cluster(address), label="naps")
    next(naps)
    monkeypatch.setattr("handsetlab.runtime.cluster.CONNECT_S", 0.5)
    workers[1].kill()
    with pytest.raises(hl.HandsetlabError, match="Check its workers"):
        list(naps)


def test_a_missing_scheduler_is_reported(voices, tmp_path, monkeypatch):
    monkeypatch.setattr("handsetlab.runtime.cluster.CONNECT_S", 0.2)
    with socket.socket() as ours:
        ours.bind(("127.0.0.1", 0))
        nobody = hl.Cluster(f"tcp://127.0.0.1:{ours.getsockname()[1]}")
        with pytest.raises(hl.HandsetlabError, match="no Dask scheduler answers"):
            hl.degrade_corpus(voices, tmp_path, jobs=nobody)


def test_a_missing_extra_says_how_to_install_it(voices, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(hl.HandsetlabError, match=r'pip install "\.\[cluster\]"'):
        hl.degrade_corpus(voices, tmp_path, jobs=hl.Cluster("unused"))


def test_windows_gets_no_more_workers_than_it_can_wait_for(monkeypatch):
    monkeypatch.setattr(sys, "platform", "win32")
    assert [worker_count(jobs) for jobs in (4, 61, 128)] == [4, 61, 61]
