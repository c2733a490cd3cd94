"""Whole files through whichever handsetlab this interpreter has: release.py MINUTE.npy.

Each line of input names a chain and a length of file in seconds. The answer is the chain's speed
over the minute of speech, as seconds of audio for each second of CPU time.
"""

import itertools
import sys
import time

import numpy as np
from threadpoolctl import threadpool_limits

import handsetlab as hl


def main(path: str) -> None:
    minute, seeds = np.load(path), itertools.count()
    for line in sys.stdin:
        name, file_s = line.rsplit(maxsplit=1)
        try:
            chain = hl.load_chain(name)
        except hl.HandsetlabError:
            print("nan", flush=True)
            continue
        files = [hl.Audio(samples, 16000) for samples in minute.reshape(-1, int(file_s) * 16000)]
        started = time.process_time()
        for audio in files:
            chain(audio, next(seeds))
        print(60 / (time.process_time() - started), flush=True)


if __name__ == "__main__":
    with threadpool_limits(1):
        main(sys.argv[1])
