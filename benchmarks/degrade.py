"""Chains on corpora, arrays and streams."""

import os
import subprocess
import sys
import timeit
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import soundfile
from threadpoolctl import threadpool_limits

import handsetlab as hl
from benchmarks.harness import (
    DATA,
    HANDSETLAB,
    HERE,
    WORKERS,
    benchmark,
    costs,
    cpu_seconds,
    heading,
    looped,
    peer,
    race,
    ratios,
    row,
    scratch,
    speech,
    write_corpus,
    write_long,
)
from benchmarks.peers.degrade import CHAINS, OTHER_CHAINS, TUNED
from handsetlab.degrade.chain_file import preset_names
from handsetlab.degrade.steps.room import room_response

CHAIN = HERE / "telephone.toml"
TELEPHONE = ["--chain", CHAIN, "--encoding", "ulaw", "--jobs", WORKERS]
LIVE_RATES_HZ = (8000, 16000, 48000)
FRAMES_PER_S = 50


@benchmark
def degrade_corpus(speakers: int = 180, rounds: int = 5, cpu: bool = False) -> None:
    """`degrade` on a corpus, beside sox, pedalboard and audiomentations."""
    corpus, out = write_corpus(speakers, 4), scratch() / "out"
    commands = {"handsetlab": [*HANDSETLAB, "degrade", corpus, out, *TELEPHONE]}
    for rival in ("sox", *CHAINS, f"pedalboard{TUNED}"):
        commands[rival] = peer("degrade", rival, corpus, out)
    ratios(f"{10 * speakers:,} files of 4 s", race(commands, out, rounds, cpu))


@benchmark
def degrade_call(rounds: int = 25) -> None:
    """One call of a chain on an array, beside pedalboard and audiomentations."""
    samples, chain = looped(4).samples, hl.load_chain(CHAIN)
    sides = {"handsetlab": lambda samples, rate_hz: chain(hl.Audio(samples, rate_hz)).samples}
    sides |= {rival: make() for rival, make in CHAINS.items()}
    calls = [partial(side, samples, 16000) for side in sides.values()]
    times_ms = [[timeit.timeit(call, number=200) * 5 for call in calls] for _ in range(rounds)]
    ratios("4 s of speech", dict(zip(sides, np.median(times_ms, axis=0), strict=True)), "ms")


def varied_corpus(speakers: int, rate_hz: int, suffix: str) -> Path:
    """Ten files a speaker, of 3 to 5 s. Ten speakers are encoded, and the rest are links."""
    root = scratch()
    for speaker in range(speakers):
        (folder := root / f"s{speaker:04}").mkdir()
        for number in range(10):
            path = folder / f"u{number}.{suffix}"
            if speaker >= 10:
                path.hardlink_to(root / f"s{speaker % 10:04}" / path.name)
                continue
            samples = speech()[speaker][9000 * number :][: 48000 + 3331 * number + 17 * speaker]
            soundfile.write(path, hl.resample(hl.Audio(samples, 16000), rate_hz).samples, rate_hz)
    return root


def oversampled_chain() -> Path:
    (path := scratch() / "chain.toml").write_text(CHAIN.read_text().replace("oversample = 1\n", ""))
    return path


@benchmark
def degrade_formats(speakers: int = 180, rounds: int = 3, cpu: bool = False) -> None:
    """`degrade` on other formats, rates and chains, each beside its fastest peer.

    The last column is the ratio that the peer would leave to a program that only read and wrote.
    """
    cases = {
        "WAV at 16 kHz": (16000, "wav", CHAIN, "pedalboard"),
        "WAV at 44.1 kHz": (44100, "wav", CHAIN, "pedalboard"),
        "WAV at 48 kHz": (48000, "wav", CHAIN, "pedalboard"),
        "FLAC at 16 kHz": (16000, "flac", CHAIN, "pedalboard"),
        "MP3 at 48 kHz": (48000, "mp3", CHAIN, "pedalboard"),
        "Default oversampling": (16000, "wav", oversampled_chain(), "pedalboard, oversampled"),
        "`ntimit`": (16000, "wav", "ntimit", "scipy"),
    }
    heading("Work", "Ours", "Peer", "Its time", "Ratio", "Ceiling")
    for work, (rate_hz, suffix, chain, rival) in cases.items():
        corpus, out = varied_corpus(speakers, rate_hz, suffix), scratch() / "out"
        options = ["--chain", chain, "--format", "wav", "--encoding", "ulaw", "--jobs", WORKERS]
        commands = {"ours": [*HANDSETLAB, "degrade", corpus, out, *options]}
        for side in (rival, "nothing") if suffix != "wav" else (rival,):
            commands[side] = peer("degrade", side + TUNED, corpus, out)
        ours, theirs, *floor = race(commands, out, rounds, cpu).values()
        ceiling = f"{theirs / floor[0]:.1f}" if floor else ""
        row(work, f"{ours:.2f} s", rival, f"{theirs:.2f} s", f"{theirs / ours:.1f}", ceiling)


@benchmark
def degrade_other_calls(rounds: int = 15) -> None:
    """One call at other rates and through other chains, each beside its fastest peer."""
    cases = {
        "44.1 kHz": (44100, CHAIN, "pedalboard"),
        "48 kHz": (48000, CHAIN, "pedalboard"),
        "Default oversampling": (16000, oversampled_chain(), "pedalboard, oversampled"),
        "`ntimit`": (16000, "ntimit", "scipy"),
    }
    heading("4 s of speech", "Ours", "Peer", "Its time", "Ratio")
    for work, (rate_hz, name, rival) in cases.items():
        audio, chain = hl.resample(looped(4), rate_hz), hl.load_chain(name)
        theirs = partial((CHAINS | OTHER_CHAINS)[rival](), audio.samples, rate_hz)
        calls = (partial(chain, audio, None, ""), theirs)
        times_ms = [
            [25 * cpu_seconds(timeit.timeit, call, "", timeit.default_timer, 40) for call in calls]
            for _ in range(rounds)
        ]
        ours_ms, theirs_ms = np.median(times_ms, axis=0)
        row(work, f"{ours_ms:.2f} ms", rival, f"{theirs_ms:.2f} ms", f"{theirs_ms / ours_ms:.1f}")


# For each trick: a statement that undoes it, the chain, and whether it shows on a corpus.
TRICKS = {
    "One BLAS thread at start-up": ("os.environ['OPENBLAS_NUM_THREADS'] = '2'", "ntimit", False),
    "No last collection": ("gc.freeze = lambda: None", "ntimit", False),
    "Keeping freed memory": ("cli.keep_freed_memory = lambda: None", "ntimit-carbon", True),
    "Gaussian noise from a table": (
        "import handsetlab.audio.gaussian as module; "
        "module._white = lambda rng, count: rng.standard_normal(count + -count % 4, 'f')",
        "ntimit",
        True,
    ),
    "Short files abreast": (
        "import handsetlab.degrade.files.whole_corpus as module; module._SHORT_SAMPLES = 0",
        CHAIN,
        True,
    ),
}


def cpu_side_by_side(commands: list[list[object]], cores: set[int]) -> list[float]:
    """Each command's CPU time, run at once on the same cores, and so in the same conditions."""
    pin = partial(os.sched_setaffinity, 0, cores)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    runs = [subprocess.Popen(list(map(str, words)), preexec_fn=pin, **quiet) for words in commands]
    ends = [os.wait4(run.pid, 0) for run in runs]
    if any(status for _, status, _ in ends):
        raise SystemExit(f"one of {commands} failed")
    return [usage.ru_utime + usage.ru_stime for *_, usage in ends]


@benchmark
def tricks(rounds: int = 3) -> None:
    """The share of a whole `degrade` command's CPU time that each trick saves. It needs Linux."""
    corpus, cores = varied_corpus(60, 16000, "wav"), os.sched_getaffinity(0)
    heading("Trick", "Work", "Saved")
    for trick, (undo, chain, on_corpus) in TRICKS.items():
        source = corpus if on_corpus else corpus / "s0000/u0.wav"
        options = ["--chain", chain, "--jobs", 1]
        start = "import gc, os, handsetlab.cli as cli"
        if on_corpus:
            start += "; os.environ['OPENBLAS_NUM_THREADS'] = '1'"
        programs = [f"{start}; {change}; cli.main()" for change in ("pass", undo)]
        times = [
            cpu_side_by_side(
                [
                    [sys.executable, "-c", text, "degrade", source, scratch(), *options]
                    for text in programs
                ],
                # On one core, BLAS would start no threads in any case.
                cores if "BLAS" in trick else {min(cores)},
            )
            for _ in range(rounds if on_corpus else 5 * rounds)
        ]
        having, lacking = np.sum(times, axis=0)
        row(trick, "600 files" if on_corpus else "One file", f"{1 - having / lacking:.0%}")


@benchmark
def start_up(rounds: int = 9) -> None:
    """The time of the smallest commands, which is mostly that of their imports."""
    one, out = write_corpus(1, 4) / "s0000/u0.wav", scratch() / "out"
    commands = {
        "`--help`": [*HANDSETLAB, "--help"],
        "`degrade`, one file": [*HANDSETLAB, "degrade", one, out / "one.wav"],
    }
    heading("Work", "Time")
    for work, elapsed in race(commands, out, rounds).items():
        row(work, f"{elapsed:.2f} s")


@benchmark
def degrade_scale(speakers: int = 1800) -> None:
    """Time and memory of `degrade` on a corpus, on one ten times as large, and on an hour."""
    commands = {}
    for count in (speakers // 10, speakers):
        words = ["degrade", write_corpus(count, 4), scratch(), *TELEPHONE]
        commands[f"{10 * count:,} files of 4 s"] = words
        commands[f"The same {10 * count:,} again, with nothing left to do"] = words
    hour = write_long(scratch() / "hour.wav", 3600, 16000)
    for chain in ("ntimit", "ntimit-carbon"):
        out = scratch() / "out.wav"
        commands[f"One hour through `{chain}`"] = ["degrade", hour, out, "--chain", chain]
    costs(commands)


@benchmark
def step_times() -> None:
    """CPU time of each step and preset of a call, on 4 s of 16 kHz speech."""
    steps = (
        hl.Room(),
        hl.Noise(name="babble", snr_db=10, talkers=6, file=DATA / "librispeech-many"),
        hl.Suppress(),
        hl.PacketLoss(loss_pct=5, burst_packets=2),
        hl.Jitter(),
        hl.Tone(frequency_hz=1000, snr_db=30),
        hl.Hum(snr_db=30),
        hl.Impulses(),
        hl.PhaseJitter(),
        hl.FrequencyShift(shift_hz=1),
        hl.V56bis(),
        hl.Mnru(q_db=20),
        hl.Echo(),
        hl.AutomaticGain(),
    )
    presets = ("landline", "mobile", "voip", "mobile-3g", "volte", "speakerphone")
    clip, chains = looped(4), {step.label: hl.Chain([step]) for step in steps}
    heading("Step or preset", "Milliseconds")
    for name, chain in (chains | {name: hl.load_chain(name) for name in presets}).items():
        row(name, f"{1000 * median(cpu_seconds(chain, clip, seed) for seed in range(15)):.1f}")


def live(chain: hl.Chain, audio: hl.Audio) -> tuple[float, float]:
    """The worst latency and speed over several draws, since a chain may choose among calls."""
    latencies_s, speeds = [], []
    frames = audio.samples.reshape(-1, audio.rate_hz // FRAMES_PER_S)
    for seed in range(12 if any(step.kind == "choice" for step in chain.steps) else 1):
        stream = chain.stream(audio.rate_hz, seed)
        speeds.append(audio.duration_s / cpu_seconds(list, map(stream.process, frames)))
        latencies_s.append(stream.latency_s)
    return max(latencies_s), min(speeds)


@benchmark
def streams(chain: list[str] | None = None) -> None:
    """Each preset's latency, and its speed on one core in blocks of 20 ms."""
    clips = [hl.resample(looped(3), rate_hz) for rate_hz in LIVE_RATES_HZ]
    heading("Chain", "Latency (ms)", *(f"Speed at {hz // 1000} kHz" for hz in LIVE_RATES_HZ))
    for name in chain or preset_names():
        with threadpool_limits(1):
            latencies_s, speeds = np.transpose([live(hl.load_chain(name), clip) for clip in clips])
        row(f"`{name}`", *(f"{figure:.0f}" for figure in (1000 * max(latencies_s), *speeds)))


@benchmark
def whole_files(chain: list[str] | None = None, against: str = "", rounds: int = 5) -> None:
    """Each preset's speed on one core, on short and long files.

    --against names the interpreter of another release, whose speed is then set beside ours.
    """
    np.save(minute := scratch() / "minute.npy", looped(60).samples)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    servers = [
        subprocess.Popen([python, HERE / "peers/release.py", minute], **pipes)
        for python in filter(None, (sys.executable, against))
    ]

    def speed(server: subprocess.Popen, request: str) -> float:
        print(request, file=server.stdin, flush=True)
        return float(server.stdout.readline())

    heading("Chain", "Files of 4 s", "A file of 60 s")
    for name in chain or preset_names():
        cells = []
        for file_s in (4, 60):
            speeds = [[speed(one, f"{name} {file_s}") for one in servers] for _ in range(rounds)]
            ours, *others = np.max(speeds, axis=0)
            shares = [f" ({ours / other:.2f} of the other)" for other in others if other > 0]
            cells.append(f"{ours:.0f}{''.join(shares)}")
        row(f"`{name}`", *cells)
    for server in servers:
        server.communicate()


@benchmark
def rooms(count: int = 10) -> None:
    """The decay and CPU time of `room`, beside pyroomacoustics' image sources."""
    import pyroomacoustics as pra
    from pyroomacoustics.experimental import measure_rt60

    rate_hz, office_m = 16000, (5.2, 4.1, 2.7)

    def ours(rt60_s: float, rng: np.random.Generator) -> np.ndarray:
        return room_response(rt60_s, rng.uniform(-5, 10), rate_hz, rng)

    def image_sources(rt60_s: float, rng: np.random.Generator) -> np.ndarray:
        absorption, order = pra.inverse_sabine(rt60_s, office_m)
        room = pra.ShoeBox(office_m, rate_hz, materials=pra.Material(absorption), max_order=order)
        talker, microphone = rng.uniform(0.2, 0.8, (2, 3)) * office_m
        room.add_source(talker).add_microphone(microphone).compute_rir()
        return room.rir[0][0]

    heading("`rt60_s`", "Ours: decay (s)", "Time (ms)", "pyroomacoustics: decay (s)", "Time (ms)")
    for rt60_s in (0.2, 0.5, 1.0):
        cells = []
        for make in (ours, image_sources):
            rng, responses = np.random.default_rng(0), []
            total_s = cpu_seconds(responses.extend, (make(rt60_s, rng) for _ in range(count)))
            decays_s = [measure_rt60(taps, rate_hz, 30) for taps in responses]
            cells += [
                f"{min(decays_s):.3f} to {max(decays_s):.3f}",
                f"{1000 * total_s / count:,.1f}",
            ]
        row(rt60_s, *cells)
