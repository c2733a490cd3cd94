"""Codecs: their speed, and what they cost a listener and a recogniser."""

import numpy as np

import handsetlab as hl
from benchmarks.harness import (
    AN4,
    HANDSETLAB,
    WORKERS,
    benchmark,
    cpu_seconds,
    heading,
    peer,
    race,
    row,
    scratch,
    speech,
    write_corpus,
)
from benchmarks.peers.bare_codecs import RATES_HZ, ROUND_TRIPS
from benchmarks.peers.codec_programs import PEERS
from handsetlab.degrade.chain_file import preset_names

FILE_S = 4
SLOW = {"g723.1", "g729", "amr-nb", "amr-wb", "opus", "aac"}  # these get a third of the files
CODECS = [
    *[(name, 64) for name in ("ulaw", "alaw", "g722")],
    ("g726", 32),
    ("gsm", 13),
    ("g729", 8),
    ("g723.1", 6.3),
    *[("amr-nb", kbps) for kbps in (12.2, 4.75)],
    *[("amr-wb", kbps) for kbps in (12.65, 6.6)],
    *[("opus", kbps) for kbps in (16, 8)],
    *[("mp3", kbps) for kbps in (32, 16)],
    ("aac", 32),
]
CALLS = ["landline", "mobile", "voip", "mobile-3g", "volte", "speakerphone", "call-centre"]
SENTENCES, SENTENCE_S = 40, 8


def clips_for(codec: str, count: int, clip_s: float) -> list[hl.Audio]:
    size = round(16000 * clip_s)
    whole = (hl.Audio(np.resize(samples, size), 16000) for samples in speech()[:count])
    return [hl.resample(audio, RATES_HZ[codec]) for audio in whole]


def bare_s(codec: str, clips: list[hl.Audio]) -> float:
    pcm = [(clip.samples * 32767).astype(np.int16) for clip in clips]
    return cpu_seconds(list, map(ROUND_TRIPS[codec], pcm))


@benchmark
def codec_library(codec: list[str] | None = None, rounds: int = 5) -> None:
    """The `codec` step beside each codec's library in a bare loop."""
    heading("Codec", "Bare, times real time", "Ours, 4 s clips", "Ours, 60 s")
    for name in codec or ROUND_TRIPS:
        chain, shares = hl.load_chain(hl.Chain([hl.Codec(codec=name)])), []
        for clips in clips_for(name, 8, FILE_S), clips_for(name, 1, 60):
            times = [
                (bare_s(name, clips), cpu_seconds(list, map(chain, clips))) for _ in range(rounds)
            ]
            bare, ours = np.min(times, axis=0)
            shares.append(f"{bare / ours:.0%}")
        row(f"`{name}`", f"{60 / bare:,.0f}", *shares)


@benchmark
def codec_corpus(
    codec: list[str] | None = None, files: int = 1200, rounds: int = 3, cpu: bool = False
) -> None:
    """A corpus through each codec, beside sox and ffmpeg.

    The last column is the ratio that the fastest peer would leave to a program that spent no time
    outside the codec's library.
    """
    heading("Codec", "Ours", "The library's part", *PEERS, "Ceiling")
    out, chain, corpora = scratch() / "out", scratch() / "chain.toml", {}
    for name in codec or ROUND_TRIPS:
        speakers = files // (30 if name in SLOW else 10)
        if speakers not in corpora:
            corpora[speakers] = write_corpus(speakers, FILE_S)
        source = corpora[speakers]
        chain.write_text(f'[[step]]\nkind = "codec"\ncodec = "{name}"\n')
        commands = {
            "ours": [*HANDSETLAB, "degrade", source, out, "--chain", chain, "--jobs", WORKERS]
        }
        for rival in (rival for rival in PEERS if name in PEERS[rival]):
            commands[rival] = peer("codec_programs", rival, name, source, out)
        times = race(commands, out, rounds, cpu)
        ours, clips = times.pop("ours"), clips_for(name, 20, FILE_S)
        floor = min(bare_s(name, clips) for _ in range(3)) / len(clips) * 10 * speakers / WORKERS
        ratios = [f"{times[rival] / ours:.1f}" if rival in times else "" for rival in PEERS]
        ceiling = f"{min(times.values()) / floor:.1f}" if times else ""
        row(f"`{name}`", f"{ours:.2f} s", f"{floor / ours:.0%}", *ratios, ceiling)


def chains() -> dict[str, hl.Chain]:
    coded = {
        f"`{name}`, {kbps:g} kbit/s": [hl.Codec(codec=name, bitrate_kbps=kbps)]
        for name, kbps in CODECS
    }
    for words, fec in ("", False), (", `fec`", True):
        steps = [hl.Codec(codec="opus", bitrate_kbps=24, fec=fec), hl.PacketLoss(loss_pct=10)]
        coded[f"`opus`, 24 kbit/s, 10% lost{words}"] = steps
    presets = {f"`{name}`": hl.load_chain(name) for name in [*CALLS, *preset_names()]}
    return {name: hl.Chain(steps) for name, steps in ({"Clean": []} | coded).items()} | presets


def intelligibility(chain: hl.Chain, sentences: list[hl.Audio]) -> float:
    from pystoi import stoi

    heard = (hl.resample(chain(clean), clean.rate_hz) for clean in sentences)
    pairs = zip(sentences, heard, strict=True)
    return np.mean([stoi(clean.samples, out.samples, clean.rate_hz) for clean, out in pairs])


@benchmark
def call_costs(only: str = "", jobs: int | None = None) -> None:
    """What each codec and preset costs in intelligibility and in identification.

    --only keeps the rows that have that word in their name.
    """
    sentences = [hl.Audio(samples[: SENTENCE_S * 16000], 16000) for samples in speech()[:SENTENCES]]
    heading("Codec or preset", "STOI", "Enrolled alike (%)", "Enrolled clean (%)")
    for name, chain in chains().items():
        if only in name:
            whole = "+".join(chain.impairments) or "clean"
            (heard,) = hl.study_steps(AN4, chain, conditions=[whole], jobs=jobs).conditions
            accuracies = (f"{pct:.0f}" for pct in (heard.accuracy_pct, heard.clean_trained_pct))
            row(name, f"{intelligibility(chain, sentences):.3f}", *accuracies)
