"""NIST SPHERE headers. libsndfile ignores their sample count and drops their other fields."""

import re
from typing import BinaryIO

import numpy as np

from handsetlab.audio.encodings import WIDTHS, Encoding, Storage, quantise
from handsetlab.audio.reader import Header, concatenated, damaged, require_whole, unsupported

MAGIC = b"NIST_1A"
_BLOCK = 1024
_MAX_HEADER = 64 * _BLOCK
_PCM: dict[int, Encoding] = {1: "pcm8", 2: "pcm16", 3: "pcm24", 4: "pcm32"}
_LAWS: dict[str, Encoding] = {"ulaw": "ulaw", "mu-law": "ulaw", "alaw": "alaw", "a-law": "alaw"}


def read_header(file: BinaryIO, size: int) -> Header:
    file.seek(0)
    start = re.match(rb"NIST_1A\n *(\d{1,7})\n", opening := file.read(16))
    if start is None:
        changed = b"\r" in opening
        raise damaged(
            "a copy as text changed its line ends" if changed else "its header has no size"
        )
    offset = int(start[1])
    file.seek(start.end())
    text, ended, _ = file.read(min(offset, _MAX_HEADER)).decode("latin-1").partition("end_head")
    if not ended or offset > size:
        raise damaged("its SPHERE header is cut short")
    lines = list(re.finditer(r"^(\w+) +-(?:i|r|s\d+) (.*)$", text, re.MULTILINE))
    fields = {line[1]: line[2].strip() for line in lines}
    byte_format = fields.get("sample_byte_format", "01")
    coding, _, packing = fields.get("sample_coding", "pcm").lower().partition(",")
    encoding = _LAWS.get(coding) or _LAWS.get(byte_format)
    if encoding is None and coding == "pcm":
        encoding = _PCM.get(_count(fields, "sample_n_bytes", 2))
    shortened = "shorten" in packing
    if encoding is None or (packing and not shortened) or byte_format.startswith("shortpack"):
        raise unsupported(f"it is SPHERE coded as '{fields.get('sample_coding', byte_format)}'")
    if fields.get("channels_interleaved", "").upper() == "FALSE":
        raise unsupported("it is SPHERE with its channels one after the other")
    channels = _count(fields, "channel_count", 1)
    if channels == 0:
        raise damaged("its SPHERE header gives no channels")
    frame_bytes = channels * WIDTHS[encoding]
    promised = _count(fields, "sample_count", 0) * frame_bytes
    if not shortened:
        # Some two-channel corpora count the samples of both channels together.
        if promised == (size - offset) * channels or promised == 0:
            promised = size - offset
        require_whole(promised // frame_bytes, (size - offset) // frame_bytes, "samples")
        file.seek(offset + promised)
        if file.read(len(MAGIC)) == MAGIC:
            raise concatenated("SPHERE")
        # A count that falls short by more than padding would lose the rest of the audio.
        if size - offset - promised > _BLOCK:
            promised = size - offset
    kept = tuple(line[0] for line in lines if not line[1].startswith(("sample_", "channel_count")))
    storage = Storage("sph", encoding, byte_format in ("10", "210", "3210"), kept)
    checksum = fields.get("sample_checksum", "")
    return Header(
        storage,
        _count(fields, "sample_rate", None),
        channels,
        offset,
        promised,
        shortened,
        int(checksum) % 65536 if re.fullmatch(r"-?[0-9]{1,15}", checksum) else None,
    )


def _count(fields: dict[str, str], name: str, default: int | None) -> int:
    found = re.fullmatch(r"(\d{1,15})(\.0*)?", fields.get(name, str(default)))
    if found is None:
        raise damaged(f"its SPHERE header has no usable {name}")
    return int(found[1])


def make_header(
    storage: Storage, rate_hz: int, channels: int, frames: int, extremes: tuple[float, float] | None
) -> bytes:
    width = WIDTHS[storage.encoding]
    order = "1" if width == 1 else "10" if storage.big_endian else "01"
    coding = storage.encoding if storage.encoding in ("ulaw", "alaw") else "pcm"
    lines = [
        *storage.sphere_fields,
        f"channel_count -i {channels}",
        f"sample_count -i {frames}",
        f"sample_rate -i {rate_hz}",
        f"sample_n_bytes -i {width}",
        f"sample_byte_format -s{width} {order}",
        f"sample_sig_bits -i {8 * width}",
        f"sample_coding -s{len(coding)} {coding}",
    ]
    if coding == "pcm" and extremes:
        low, high = quantise(np.array(extremes, np.float32), 8 * width)
        lines += [f"sample_min -i {low}", f"sample_max -i {high}"]
    body = "\n".join([*lines, "end_head\n"]).encode("latin-1")
    size = -(-(16 + len(body)) // _BLOCK) * _BLOCK
    return (b"NIST_1A\n%7d\n" % size + body).ljust(size)
