"""Giving each output the measured SNR and the noise colour of a real corpus."""

import math
from collections.abc import Hashable, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from handsetlab.audio.files import open_audio, read
from handsetlab.audio.filter_design import from_gains, gain_grid_hz
from handsetlab.audio.filters import Filter
from handsetlab.audio.gaussian import Sound
from handsetlab.audio.levels import centred, pause_frames, snr_of_frames_db
from handsetlab.audio.signal import Audio, Samples
from handsetlab.audio.spectra import FRAME_S, HOP_S, frame_powers, power_spectra, speech_frames
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.model import Corpus, Utterance
from handsetlab.degrade.incoming import Incoming
from handsetlab.degrade.parts.sources import read_once, version
from handsetlab.degrade.step import Draw
from handsetlab.runtime.errors import HandsetlabError

# A mean spectrum has settled by this many files, of up to this length, so no more are read.
COLOUR_FILES = 64
_COLOUR_S = 120


@read_once
def paired_corpus(root: Path) -> Corpus:
    return open_corpus(root)


def matched_gain(incoming: Incoming, noise: Sound, root: Path, draw: Draw) -> float:
    """The gain on `noise` at which the input plus noise measures its counterpart's SNR."""
    counterpart = paired_corpus(root).counterpart(draw.key)
    if counterpart is None:
        raise HandsetlabError(f"{root} has no counterpart of {draw.key} to match.")
    target_db = _measured_snr_db(counterpart, draw.channel)
    speech = _centred(incoming.blocks(), incoming.rate_hz)
    mixes = (np.stack([block, noise.take(len(block))]) for block in speech)
    (signal, cross), (_, added) = _frame_products(mixes, incoming.rate_hz, 2)
    own_db = snr_of_frames_db(signal)
    draw["counterpart"], draw["counterpart_snr_db"] = counterpart.key, target_db
    draw["input_snr_db"] = draw["measured_snr_db"] = own_db
    if own_db <= target_db or not signal.any():
        draw["note"] = "no noise added: the counterpart is the cleaner of the two"
        return 0.0
    # Bisect about the gain that would be right if the input had no noise of its own.
    ideal = math.sqrt(float(signal.max() / added.mean()) * 10 ** (-target_db / 10))
    low, high = 0.0, 8 * ideal
    for _ in range(16):
        gain = (low + high) / 2
        draw["measured_snr_db"] = snr_of_frames_db(signal + 2 * gain * cross + gain**2 * added)
        low, high = (gain, high) if draw["measured_snr_db"] > target_db else (low, gain)
    return gain


def _measured_snr_db(utterance: Utterance, channel: int) -> float:
    with open_audio(utterance.path) as reader:
        side = min(reader.channels, utterance.channel or channel + 1) - 1
        blocks = reader.blocks(utterance.start_s, utterance.end_s)
        speech = _centred(
            (block.reshape(len(block), -1)[:, side] for block in blocks), reader.rate_hz
        )
        powers = _frame_products((block[None] for block in speech), reader.rate_hz, 1)
    return snr_of_frames_db(powers[0, 0])


def _centred(blocks: Iterable[Samples], rate_hz: int) -> Iterator[Samples]:
    return (centred(Audio(block, rate_hz)).samples for block in blocks)


def _frame_products(blocks: Iterable[Samples], rate_hz: int, count: int) -> Samples:
    """For blocks shaped (`count` signals, samples), the mean product of each pair of signals in
    each speech frame. Signals shorter than a frame are one frame."""
    size, hop = round(FRAME_S * rate_hz), round(HOP_S * rate_hz)
    products, rest = [], np.empty((count, 0), np.float32)
    for block in blocks:
        rest = np.concatenate([rest, block], axis=1)
        if rest.shape[1] >= size:
            framed = sliding_window_view(rest, size, axis=1)[:, ::hop]
            products.append(np.vecdot(framed[:, None], framed) / np.float32(size))
            rest = rest[:, framed.shape[1] * hop :]
    if not products:
        return (rest @ rest.T)[:, :, None] / np.float32(max(1, rest.shape[1]))
    return np.concatenate(products, axis=2)


def pause_colour(root: Path, rate_hz: int) -> Filter:
    """The mean noise spectrum in the pauses of files from all over the corpus."""
    utterances = paired_corpus(root).utterances
    sample = utterances[:: math.ceil(len(utterances) / COLOUR_FILES)]
    versions = tuple(version(utterance.path) for utterance in sample if utterance.path.exists())
    return _pause_colour(root, sample, versions, rate_hz)


@lru_cache(maxsize=16)
def _pause_colour(root: Path, sample: tuple[Utterance, ...], _: Hashable, rate_hz: int) -> Filter:
    hz = gain_grid_hz(rate_hz, 31.25)
    total = np.zeros(len(hz))
    for utterance in sample:
        end_s = min(utterance.end_s or math.inf, utterance.start_s + _COLOUR_S)
        try:
            sides = read(utterance.path, utterance.start_s, end_s).channels()
        except HandsetlabError:
            continue  # It is reported when its own counterpart's turn comes.
        audio = centred(sides[min(len(sides), utterance.channel or 1) - 1])
        pauses = speech_frames(audio)[pause_frames(frame_powers(audio))]
        if pauses.any() and len(pauses) > 1:
            power = power_spectra(pauses - pauses.mean()).mean(axis=0)
            own_hz = np.fft.rfftfreq(pauses.shape[1], 1 / audio.rate_hz)
            total += np.interp(hz, own_hz, power / (power.sum() + 1e-30), right=0)
    if not total.any():
        raise HandsetlabError(f"{root}: its pauses hold no noise to take a colour from.")
    return from_gains(np.sqrt(total / total.mean()), rate_hz)
