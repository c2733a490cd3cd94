"""Trial lists of VoxCeleb's size, and a pretrained model through a call."""

import numpy as np

import handsetlab as hl
from benchmarks.harness import DATA, benchmark, cost, heading, row, scratch
from handsetlab.audio.files import wav_bytes

UTTERANCES_PER_SPEAKER = 120
# 512 values that cost next to nothing, so that the time and memory are the study's own.
EMBEDDER = """
import numpy as np

def embed(audio):
    with open(__file__ + ".calls", "ab") as calls:
        calls.write(b".")
    return np.log(np.abs(np.fft.rfft(audio.samples, 1024))[:512] + 1e-3)
"""


@benchmark
def long_trial_list(utterances: int = 150_000, jobs: int = 2) -> None:
    """Four trials for each utterance, as in VoxCeleb1-E, in two conditions. The audio is 64 ms of
    coloured noise, so the error rates mean nothing; the sizes are real."""
    work, rng = scratch(), np.random.default_rng(0)
    speakers, own = utterances // UTTERANCES_PER_SPEAKER, UTTERANCES_PER_SPEAKER
    names = [
        f"id{10000 + speaker}/video{number // 10:06}/{number % 10:05}.wav"
        for speaker in range(speakers)
        for number in range(own)
    ]
    colours = rng.normal(0, 0.03, (speakers, 8))
    for at, name in enumerate(names):
        samples = np.convolve(rng.standard_normal(1024), colours[at // own], "same")
        (work / "wav" / name).parent.mkdir(parents=True, exist_ok=True)
        (work / "wav" / name).write_bytes(wav_bytes(hl.Audio(samples, 16000)))
    first = np.repeat(np.arange(len(names)), 4)
    same = first - first % own + (first + rng.integers(1, own, len(first))) % own
    other = (first + rng.integers(own, len(names) - own, len(first))) % len(names)
    is_target = np.arange(len(first)) % 2 == 0
    pairs = zip(is_target, first, np.where(is_target, same, other), strict=True)
    lines = (f"{int(label)} {names[one]} {names[two]}\n" for label, one, two in pairs)
    (work / "list.txt").write_text("".join(lines))
    (work / "embedder.py").write_text(EMBEDDER)

    study = ["study", "steps", work / "wav", "--conditions", "clean,band", "--jobs", jobs]
    options = ["--trials", work / "list.txt", "--recognizer", f"{work / 'embedder.py'}:embed"]
    spent = cost(*study, *options, "--out", work / "out")
    calls = (work / "embedder.py.calls").stat().st_size
    heading("Trials", "Utterances", "Conditions", "Embeddings made", "Time", "Memory")
    row(f"{len(first):,}", f"{len(names):,}", 2, f"{calls:,}", *spent)


@benchmark
def whisper_blame(speakers: int = 14, model: str = "openai/whisper-tiny,language=en") -> None:
    """Which part of an internet call costs Whisper its words. It needs the hf extra."""
    selection = hl.Selection(speakers=speakers)
    result = hl.study_blame(
        DATA / "librispeech-text", "voip", recognizer=f"hf:{model}", selection=selection
    )
    print(
        f"{result.trials} sentences, {result.words:,} words: {100 - result.start_pct:.1f}% of word "
        f"errors clean, and {100 - result.end_pct:.1f}% through the call."
    )

    def cells(points: float, interval: tuple[float, float]) -> str:
        return f"{points:.1f} ({interval[0]:.1f} to {interval[1]:.1f})"

    heading("Impairment", "Share, points", "Alone, points")
    for share in result.shares:
        alone = cells(share.alone_pts, share.alone_interval_pts)
        row(share.name, cells(share.loss_pts, share.interval_pts), alone)
    row("Total", cells(result.total_loss_pts, result.total_interval_pts), "")
    for pair in result.interactions:
        row(" with ".join(pair.names), cells(pair.loss_pts, pair.interval_pts), "")
