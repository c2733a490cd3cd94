"""Time `fit twin` on four minutes of pairs, and the twin that it makes on one core.

    python benchmarks/twin_speed.py CORPUS [--device worn]

The worn button is the device of twin_devices.py that calls for the largest twin.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from threadpoolctl import threadpool_limits
from twin_accuracy import PAIRS_S, write_pairs
from twin_devices import DEVICES

from handsetlab.corpus.layouts import open_corpus
from handsetlab.degrade.chain_file import load_chain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus")
    parser.add_argument("--device", default="worn", choices=DEVICES)
    options = parser.parse_args()
    speakers = list(open_corpus(options.corpus).speakers.values())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_pairs(DEVICES[options.device], speakers[::4], folder)
        command = ["fit", "twin", "--clean", "clean", "--real", "real", "--out", "twin"]
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "handsetlab", *command],
            cwd=name,
            check=True,
            capture_output=True,
        )
        print(
            f"fit of {PAIRS_S} s of pairs, report included: {time.perf_counter() - started:.1f} s"
        )
        chain = load_chain(folder / "twin")
        speech = [utterance.read() for each in speakers[1:21:2] for utterance in each]
        with threadpool_limits(1):
            started = time.process_time()
            for audio in speech:
                chain(audio)
            speed = sum(audio.duration_s for audio in speech) / (time.process_time() - started)
        print(f"the twin on one core: {speed:.0f} times real time")


if __name__ == "__main__":
    main()
