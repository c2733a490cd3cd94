"""A chain in a data loader with persistent workers: new calls each epoch, the same on every run.

Run it with: python examples/data_loader.py CORPUS

If runs need not repeat, leave out the seed and the epoch: `augment(samples, rate_hz)` is enough.
"""

import sys
import zlib
from pathlib import Path

from torch.utils.data import DataLoader

import handsetlab as hl


class TelephoneSpeech:
    """Items are asked for by epoch and index. A worker keeps its own copy of the data set, so an
    epoch that was set on the data set itself would never reach it."""

    def __init__(self, corpus, chain):
        self.utterances = hl.open_corpus(corpus).utterances
        self.augment = hl.Augment(chain)

    def __getitem__(self, request):
        epoch, index = request
        utterance = self.utterances[index]
        audio = utterance.read()
        call = self.augment(audio.samples, audio.rate_hz, key=utterance.key, seed=epoch)
        return call, utterance.speaker


class Epochs:
    """A sampler that runs in the main process, and counts its passes."""

    def __init__(self, length):
        self.length, self.epoch = length, -1

    def __iter__(self):
        self.epoch += 1
        yield from ((self.epoch, index) for index in range(self.length))


if __name__ == "__main__":
    speech = TelephoneSpeech(sys.argv[1], Path(__file__).with_name("augment.toml"))
    sampler = Epochs(len(speech.utterances))
    loader = DataLoader(speech, None, sampler=sampler, num_workers=2, persistent_workers=True)
    for epoch in range(2):
        checksum = 0
        for samples, _speaker in loader:
            checksum = zlib.crc32(samples.numpy(), checksum)  # train here
        print(f"epoch {epoch}: checksum {checksum:08x}")
