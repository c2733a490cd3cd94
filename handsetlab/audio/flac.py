"""FLAC files as short as utterances, which most corpora are made of.

dr_flac, from miniaudio, decodes one in half the time of libsndfile, which spends the rest in
copying. But it passes over a frame whose checksum is wrong, so it is trusted only where it finds
just the stated length. libsndfile reads stretches, and says what is amiss with any other file.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from handsetlab.audio.encodings import Encoding, Storage
from handsetlab.audio.reader import AudioReader, damaged, shaped
from handsetlab.audio.signal import Samples

MAGIC = b"fLaC"
# In the first block: 20 bits of rate, 3 of channels, 5 of depth and 36 of length (RFC 9639, 8.2).
_FORM = slice(18, 26)
_ENCODINGS: dict[int, Encoding] = {8: "pcm8", 16: "pcm16", 24: "pcm24"}
# Two minutes at 16 kHz, which is 8 MB once it is decoded.
_MOST_SAMPLES = 1 << 21


def short_reader(file: BinaryIO, size: int, stack: ExitStack) -> AudioReader | None:
    """None for a file that is long, or does not state its length."""
    file.seek(0)
    form = int.from_bytes(file.read(_FORM.stop)[_FORM])
    rate_hz, channels, bits = form >> 44, (form >> 41) % 8 + 1, (form >> 36) % 32 + 1
    length = form % 2**36
    is_short = 0 < length * channels <= _MOST_SAMPLES and size <= 4 * _MOST_SAMPLES
    if not (is_short and bits in _ENCODINGS):
        return None
    careful: AudioReader | None = None

    def decoder(start: int, stop: int | None) -> Iterator[Samples]:
        nonlocal careful
        if start == 0 and stop in (length, None):
            file.seek(0)
            samples = _decoded(file.read(size), form)
            if len(samples) == length * channels:
                return iter([shaped(samples, channels)])
        from handsetlab.audio import libsndfile

        if careful is None:
            unbuffered = stack.enter_context(Path(file.name).open("rb", buffering=0))  # noqa: SIM115
            careful = libsndfile.reader(unbuffered, stack)
        if careful is None:
            raise damaged("its FLAC header cannot be read")
        return careful.decoder(start, stop)

    return AudioReader(Storage("flac", _ENCODINGS[bits]), rate_hz, channels, length, decoder)


def _decoded(content: bytes, form: int) -> Samples:
    """Up to one frame more than the header states, which shows whether the audio goes on."""
    import miniaudio

    longer = content[: _FORM.start] + (form + 1).to_bytes(8) + content[_FORM.stop :]
    # dr_flac would pass over a second file of another form that is joined to the first.
    if content.find(MAGIC, 1) < 0:
        with suppress(miniaudio.DecodeError):
            return np.frombuffer(miniaudio.flac_read_f32(longer).samples, np.float32)
    return np.zeros(0, np.float32)
