"""A chain in a data loader with several workers: fresh calls each epoch, the same on every run.

Run it with: python examples/data_loader.py CORPUS
"""

import importlib.util
import multiprocessing
import sys
import zlib
from pathlib import Path

import handsetlab as hl


class TelephoneSpeech:
    """A map-style data set. Draws are keyed by the epoch and the utterance, never by the worker."""

    def __init__(self, corpus, chain, epoch):
        self.utterances = hl.open_corpus(corpus).utterances
        self.chain, self.epoch = chain, epoch

    def __len__(self):
        return len(self.utterances)

    def __getitem__(self, index):
        utterance = self.utterances[index]
        call = self.chain(utterance.read(), seed=self.epoch, key=utterance.key)
        return call.samples, utterance.speaker


def load(dataset, workers):
    """PyTorch's loader, or plain processes where PyTorch is not installed."""
    if importlib.util.find_spec("torch"):
        from torch.utils.data import DataLoader

        for samples, speaker in DataLoader(dataset, batch_size=None, num_workers=workers):
            yield samples.numpy(), speaker
    else:
        with multiprocessing.get_context("spawn").Pool(workers) as pool:
            yield from pool.imap(dataset.__getitem__, range(len(dataset)), chunksize=16)


if __name__ == "__main__":
    chain = hl.load_chain(Path(__file__).with_name("augment.toml"))
    for epoch in range(2):
        checksum = 0
        for samples, _speaker in load(TelephoneSpeech(sys.argv[1], chain, epoch), workers=2):
            checksum = zlib.crc32(samples, checksum)  # train here
        print(f"epoch {epoch}: checksum {checksum:08x}")
