"""The benchmark chain in other tools, on two workers: degrade.py PEER IN OUT.

Their band filters are gentler than ours, and sox adds no noise; both favour the peer.
"""

import io
import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@cache
def pedalboard_chain() -> Callable:
    import numpy as np
    import soxr
    from pedalboard import Distortion, HighpassFilter, LowpassFilter, Pedalboard

    board = Pedalboard([HighpassFilter(300), LowpassFilter(3400), Distortion(drive_db=6)])
    rng = np.random.default_rng(0)

    def chain(samples, rate_hz):
        bent = board(soxr.resample(samples, rate_hz, 8000), 8000)
        return bent + rng.standard_normal(len(bent), np.float32) * (bent.std() * 10 ** (-30 / 20))

    return chain


@cache
def oversampled_chain() -> Callable:
    """The same with its distortion at eight times the rate, by soxr's lowest quality of 96 dB."""
    import numpy as np
    import soxr
    from pedalboard import HighpassFilter, LowpassFilter, Pedalboard

    board, rng = Pedalboard([HighpassFilter(300), LowpassFilter(3400)]), np.random.default_rng(0)

    def chain(samples, rate_hz):
        raised = soxr.resample(
            board(soxr.resample(samples, rate_hz, 8000), 8000), 8000, 64000, "LQ"
        )
        bent = soxr.resample(np.tanh(2 * raised), 64000, 8000, "LQ")
        return bent + rng.standard_normal(len(bent), np.float32) * (bent.std() * 10 ** (-30 / 20))

    return chain


@cache
def ntimit_chain() -> Callable:
    """The work of `ntimit` at 16 kHz in scipy, but with one line for every file."""
    import numpy as np
    from scipy import signal

    taps = signal.firwin(1025, [200, 3500], pass_zero=False, fs=16000).astype(np.float32)
    colour = signal.butter(1, [150, 1000], "bandpass", fs=16000, output="sos").astype(np.float32)
    rng = np.random.default_rng(0)

    def chain(samples, rate_hz):
        line = signal.oaconvolve(samples, taps, "same")
        frames = line[: len(line) // 320 * 320].reshape(-1, 320)
        peak = np.sqrt(np.vecdot(frames, frames).max() / 320)
        noise = signal.sosfilt(colour, rng.standard_normal(len(line), np.float32))
        return line + noise * (peak / noise.std() * 10 ** (-36 / 20))

    return chain


@cache
def audiomentations_chain() -> Callable:
    import audiomentations as am
    import numpy as np

    resample = am.Resample(8000, 8000, p=1)
    rest = am.Compose(
        [
            am.HighPassFilter(300, 300, 24, 24, p=1),
            am.LowPassFilter(3400, 3400, 24, 24, p=1),
            # Its own TanhDistortion also finds a percentile and restores the level, and is slower.
            am.Lambda(lambda samples, _: np.tanh(2 * samples), p=1),
            am.AddGaussianSNR(30, 30, p=1),
        ]
    )
    return lambda samples, rate_hz: rest(resample(samples, rate_hz), 8000)


TUNED = ", encoding in memory"
CHAINS = {"pedalboard": pedalboard_chain, "audiomentations": audiomentations_chain}
OTHER_CHAINS = {"pedalboard, oversampled": oversampled_chain, "scipy": ntimit_chain}
# This one shows the limit: it reads and writes, and only drops samples in between.
OTHER_CHAINS["nothing"] = lambda: lambda samples, rate_hz: samples[:: rate_hz // 8000]


def read(source: Path) -> tuple:
    """By the quickest reader for each format."""
    import soundfile

    if source.suffix != ".flac":
        return soundfile.read(source, dtype="float32")
    from pedalboard.io import AudioFile

    with AudioFile(str(source)) as file:
        return file.read(file.frames)[0], int(file.samplerate)


def through_python(peer: str, source: Path, target: Path) -> None:
    import soundfile

    samples, rate_hz = read(source)
    out = (CHAINS | OTHER_CHAINS)[peer.removesuffix(TUNED)]()(samples, rate_hz).clip(-1, 1)
    if peer.endswith(TUNED):
        # Encoding in memory spares the peer soundfile's sync to disk.
        encoded = io.BytesIO()
        soundfile.write(encoded, out, 8000, "ULAW", format="WAV")
        target.write_bytes(encoded.getvalue())
    else:
        soundfile.write(target, out, 8000, "ULAW")


def main(peer: str, root: Path, out: Path) -> None:
    sources = sorted(root.rglob("*.*"))
    targets = [out / source.relative_to(root).with_suffix(".wav") for source in sources]
    for folder in {target.parent for target in targets}:
        folder.mkdir(parents=True)
    if peer == "sox":
        effects = "rate 8000 sinc 300-3400 overdrive 6"
        lines = [f"{a} -e u-law {b} {effects}" for a, b in zip(sources, targets, strict=True)]
        subprocess.run(
            ["xargs", "-P2", "-L1", "sox", "-V0"], input="\n".join(lines).encode(), check=True
        )
        return
    (CHAINS | OTHER_CHAINS)[peer.removesuffix(TUNED)]()
    read(sources[0])
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(through_python, peer), sources, targets, chunksize=32))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
