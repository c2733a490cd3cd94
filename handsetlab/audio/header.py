"""What a WAV or SPHERE header says about the samples that follow it."""

import mmap
import re
from dataclasses import dataclass

from handsetlab.audio.encodings import WIDTHS, Storage
from handsetlab.runtime.errors import HandsetlabError

# How the formats begin whose decoders stop where the header says, whatever follows.
STARTS = {
    "flac": rb"fLaC[\0\x80]\0\0\x22",
    "aiff": rb"(?s)FORM....AIF[FC]",
    "au": rb"\.snd\0\0",
    "caf": rb"caff\0\x01\0\0",
    "mov": rb"\0\0\0[\x10-\x40]ftyp",
    "asf": rb"\x30\x26\xb2\x75\x8e\x66",
    "tta": rb"TTA1\x01\0",
}


@dataclass(frozen=True)
class Header:
    storage: Storage
    rate_hz: int
    channels: int
    offset: int
    data_bytes: int
    compressed: bool = False
    checksum: int | None = None

    @property
    def frame_bytes(self) -> int:
        return self.channels * WIDTHS[self.storage.encoding]

    @property
    def frames(self) -> int:
        return self.data_bytes // self.frame_bytes


def damaged(cause: str) -> HandsetlabError:
    return HandsetlabError(f"damaged: {cause}. Copy it again from its source.")


def unsupported(cause: str) -> HandsetlabError:
    return HandsetlabError(f"unsupported: {cause}. Convert it to WAV, FLAC or SPHERE.")


def joined(kind: str) -> HandsetlabError:
    return HandsetlabError(
        f"several {kind} files are joined end to end in it. Join them with sox or ffmpeg."
    )


def require_no_other(kind: str, content: bytes | mmap.mmap, start: int = 0) -> None:
    """Refuse a file if another of its kind begins in `content`, which is from its end."""
    if kind in STARTS and re.compile(STARTS[kind]).search(content, start):
        raise joined({"mov": "MP4", "asf": "WMA"}.get(kind, kind.upper()))


def require_whole(promised: int, found: int, unit: str) -> None:
    if found < promised:
        raise damaged(f"it is truncated, with {found:,} of the {promised:,} {unit} in its header")
