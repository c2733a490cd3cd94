"""`Augment` in a PyTorch DataLoader.

Each side reads 4 s WAV files. The peers are set up for speed: their rooms are stored responses,
since simulating one takes them far longer, and neither oversamples its distortion.
"""

import os
import random
import time
import warnings

import audiomentations as am
import lhotse
import numpy as np
import soundfile
import torch

import handsetlab as hl
from benchmarks.harness import WORKERS, benchmark, heading, row, scratch, write_corpus

RATE_HZ = 16000
BITRATE_KBPS = 32
ROUNDS = 3


class Files(torch.utils.data.Dataset):
    def __init__(self, paths, load):
        self.paths, self.load = paths, load

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.load(self.paths[index])


def of_arrays(transform):
    return lambda path: transform(soundfile.read(path, dtype="float32")[0], RATE_HZ)


def ours(room, mp3):
    steps = [
        room,
        hl.Noise(snr_db=hl.Uniform(10, 30), reference="mean"),
        hl.Bandlimit(),
        hl.Saturate(drive_db=hl.Uniform(0, 12), oversample=1),
    ]
    if mp3:
        steps.append(hl.Codec(codec="mp3", bitrate_kbps=BITRATE_KBPS))
    return of_arrays(hl.Augment(hl.Chain(steps)))


def audiomentations(folder, mp3):
    transforms = [
        am.ApplyImpulseResponse(folder / "rooms", p=1),
        am.AddGaussianSNR(10, 30, p=1),
        am.BandPassFilter(1850, 1850, 1.67, 1.67, 24, 24, p=1),
        am.TanhDistortion(0.01, 0.3, p=1),
    ]
    if mp3:
        transforms.append(am.Mp3Compression(BITRATE_KBPS, BITRATE_KBPS, p=1))
    return of_arrays(am.Compose(transforms))


def lhotse_cuts(folder, paths, mp3):
    cuts = {path: lhotse.Recording.from_file(path).to_cut() for path in set(paths)}
    rooms = [lhotse.Recording.from_file(path) for path in (folder / "rooms").iterdir()]
    noise = lhotse.Recording.from_file(folder / "noise.wav").to_cut()

    def load(path):
        # Its only band limit is a change of rate, and it cannot code a mixture, so noise is last.
        cut = cuts[path].reverb_rir(random.choice(rooms)).resample(8000).resample(RATE_HZ)
        cut = cut.clip_amplitude(gain_db=random.uniform(0, 12), oversampling=None)
        if mp3:
            cut = cut.compress("mp3", 0.85)
        return cut.mix(noise, snr=random.uniform(10, 30)).load_audio()[0]

    return load


def files_per_second(paths, load, workers):
    load(paths[0])
    loader = torch.utils.data.DataLoader(Files(paths, load), 16, num_workers=workers)
    wall, before = time.perf_counter(), os.times()
    for _ in loader:
        pass
    busy_s = sum(os.times()[:4]) - sum(before[:4])
    return len(paths) / (time.perf_counter() - wall), len(paths) / busy_s


@benchmark
def data_loader(workers: int = WORKERS, items: int = 1600) -> None:
    """Room, noise, band, distortion and MP3, beside audiomentations and lhotse."""
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    folder, files = scratch(), sorted(write_corpus(6, 4).rglob("*.wav"))
    paths = [files[index % len(files)] for index in range(items)]
    made = hl.Room(rt60_s=hl.Uniform(0.2, 0.6), direct_db=hl.Uniform(0, 10))
    click = hl.Audio(np.eye(1, RATE_HZ)[0] / 2, RATE_HZ)
    for seed in range(16):
        done = hl.Chain([made]).run(click, seed)
        taps = done.audio.samples[: round(done.steps[0]["rt60_s"] * RATE_HZ)]
        hl.write(folder / "rooms" / f"{seed}.wav", hl.Audio(taps, RATE_HZ))
    hiss = np.random.default_rng(0).normal(0, 0.1, 4 * RATE_HZ)
    hl.write(folder / "noise.wav", hl.Audio(hiss, RATE_HZ))
    heading("Codec", "Transform", "Files a second", "For each second of processor time", "Ratio")
    for mp3 in (False, True):
        sides = {
            "handsetlab": ours(hl.Room(file=folder / "rooms"), mp3),
            "handsetlab, a new room for each file": ours(made, mp3),
            "audiomentations": audiomentations(folder, mp3),
            "lhotse": lhotse_cuts(folder, paths, mp3),
        }
        if not mp3:
            sides["reading alone"] = of_arrays(lambda samples, rate_hz: samples)
        rounds = [
            [files_per_second(paths, load, workers) for load in sides.values()]
            for _ in range(ROUNDS)
        ]
        medians = np.median(rounds, axis=0)
        for name, (wall, busy) in zip(sides, medians, strict=True):
            ratio = f"{medians[0][0] / wall:.1f} ({medians[0][1] / busy:.1f})"
            row("MP3" if mp3 else "none", name, f"{wall:.0f}", f"{busy:.0f}", ratio)
