"""Importing and calling the library leaves the caller's process as it was."""

import subprocess
import sys

HOST = """
import ctypes, gc, logging, multiprocessing, os, random, signal, sys, threading, warnings
from concurrent.futures import ThreadPoolExecutor
import numpy as np, threadpoolctl, tqdm

libraries = threadpoolctl.ThreadpoolController()
libraries.limit(limits=2)


def state():
    return {
        "environment": dict(os.environ),
        "start method": multiprocessing.get_start_method(allow_none=True),
        "collector": (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()),
        "BLAS threads": [library["num_threads"] for library in libraries.info()],
        "threads": threading.active_count(),
        "children": multiprocessing.active_children(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "floating point": np.geterr(),
        "random": (random.getstate(), np.random.get_state()[1].tolist()),
        "paths": (os.getcwd(), list(sys.path)),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "tqdm": tqdm.tqdm.monitor_interval,
    }


def maps_large_blocks():
    "glibc gives a large block a mapping of its own, unless a larger one has been freed."
    class Info(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    ask = getattr(ctypes.CDLL(None), "mallinfo2", None) if sys.platform == "linux" else None
    if ask is None:
        return True
    ask.restype = Info
    before, block = ask().counts[4], np.empty(24 << 20, np.uint8)
    return ask().counts[4] - before >= block.nbytes


before = state()
import handsetlab as hl
from handsetlab.runtime import progress

voices, out = sys.argv[1:]
progress.QUIET_S = 0
hl.show_progress()
for jobs in (1, 2):
    hl.degrade_corpus(voices, f"{out}/{jobs}", "ntimit-carbon", jobs=jobs)
with ThreadPoolExecutor(3) as threads:
    assert hl.degrade_corpus(voices, f"{out}/threads", jobs=threads).made == 48
hl.Augment("landline")(np.ones(8000, np.float32), 16000)
assert maps_large_blocks(), "the allocator"
hl.enrol(voices, jobs=2)
after = state()
assert after == before, [name for name in before if after[name] != before[name]]
"""


def test_the_callers_process_is_left_as_it_was(voices, tmp_path):
    command = [sys.executable, "-c", HOST, voices, tmp_path]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-1000:]
