"""What a WAV or SPHERE header says about the samples that follow it."""

from dataclasses import dataclass

from handsetlab.audio.encodings import WIDTHS, Storage
from handsetlab.runtime.errors import HandsetlabError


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
    return HandsetlabError(f"several {kind} files are joined end to end in it. Join them with sox.")


def require_whole(promised: int, found: int, unit: str) -> None:
    if found < promised:
        raise damaged(f"it is truncated, with {found:,} of the {promised:,} {unit} in its header")
