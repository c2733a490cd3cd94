"""Giving each output the measured SNR and the noise colour of a real corpus."""

import math
from pathlib import Path

import numpy as np

from handsetlab.audio.files import read
from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.levels import measured_snr_db, pause_frames, snr_of_frames_db
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import frame_powers, power_spectra, speech_frames
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.degrade.parts.sources import read_once
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import HandsetlabError

COLOUR_FILES = 64


@read_once
def paired_corpus(root: Path) -> Corpus:
    return open_corpus(root)


def matched_gain(audio: Audio, noise: Samples, root: Path, draw: Draw) -> float:
    """The gain on `noise` at which `audio` plus noise measures the same SNR as its counterpart."""
    counterpart = paired_corpus(root).counterpart(draw.key)
    if counterpart is None:
        raise HandsetlabError(f"{root} has no counterpart of {draw.key} to match.")
    target_db = measured_snr_db(_side(counterpart, draw.channel))
    signal = frame_powers(audio)
    own_db = snr_of_frames_db(signal)
    draw["counterpart"], draw["counterpart_snr_db"] = counterpart.key, target_db
    draw["input_snr_db"] = draw["measured_snr_db"] = own_db
    if own_db <= target_db or not signal.any():
        draw["note"] = "no noise added: the counterpart is the cleaner of the two"
        return 0.0
    framed, framed_noise = speech_frames(audio), speech_frames(audio.with_samples(noise))
    cross = np.vecdot(framed, framed_noise) / framed.shape[1]
    added = frame_powers(audio.with_samples(noise))
    # Bisect about the gain that would be right if the input had no noise of its own.
    ideal = math.sqrt(float(signal.max() / added.mean()) * 10 ** (-target_db / 10))
    low, high = 0.0, 8 * ideal
    for _ in range(16):
        gain = (low + high) / 2
        draw["measured_snr_db"] = snr_of_frames_db(signal + 2 * gain * cross + gain**2 * added)
        low, high = (gain, high) if draw["measured_snr_db"] > target_db else (low, gain)
    return gain


def _side(utterance: Utterance, channel: int) -> Audio:
    sides = read(utterance.path, utterance.start_s, utterance.end_s).channels()
    return sides[min(len(sides), utterance.channel or channel + 1) - 1]


@read_once
def pause_colour(root: Path, rate_hz: int) -> Filter:
    """The mean noise spectrum in the pauses of files from all over the corpus."""
    utterances = paired_corpus(root).utterances
    hz = gain_grid_hz(rate_hz, 31.25)
    total = np.zeros(len(hz))
    for utterance in utterances[:: math.ceil(len(utterances) / COLOUR_FILES)]:
        try:
            audio = _side(utterance, 0)
        except HandsetlabError:
            continue  # It is reported when its own counterpart's turn comes.
        pauses = speech_frames(audio)[pause_frames(frame_powers(audio))]
        if pauses.any() and len(pauses) > 1:
            power = power_spectra(pauses - pauses.mean()).mean(axis=0)
            own_hz = np.fft.rfftfreq(pauses.shape[1], 1 / audio.rate_hz)
            total += np.interp(hz, own_hz, power / (power.sum() + 1e-30), right=0)
    if not total.any():
        raise HandsetlabError(f"{root}: its pauses hold no noise to take a colour from.")
    return from_gains(np.sqrt(total / total.mean()), rate_hz)
