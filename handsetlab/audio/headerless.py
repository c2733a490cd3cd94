"""Files with no header, whose form comes from their suffix or from the user."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from handsetlab.audio.encodings import WIDTHS, Storage
from handsetlab.audio.reader import Header
from handsetlab.audio.signal import require_size
from handsetlab.runtime.errors import HandsetlabError, UsageError, unknown

# Ours, and the names that FFmpeg and Asterisk give to the same things.
_PLAIN = {name: Storage(None, name) for name in WIDTHS} | {
    "mulaw": Storage(None, "ulaw"),
    "pcm": Storage(None, "pcm16"),
    "slin": Storage(None, "pcm16"),
    "s16le": Storage(None, "pcm16"),
    "s16be": Storage(None, "pcm16", big_endian=True),
    "s24le": Storage(None, "pcm24"),
    "s32le": Storage(None, "pcm32"),
    "f32le": Storage(None, "float"),
    "s8": Storage(None, "pcm8"),
    "u8": Storage("wav", "pcm8"),
}
# FFmpeg's decoder for each codec, and the bytes of one frame.
CODECS = {
    "gsm": ("gsm", 33),
    "g722": ("g722", 1),
    "g729": ("g729", 10),
    "vox": ("adpcm_ima_oki", 1),
}


@dataclass(frozen=True)
class Raw:
    """The form of headerless audio."""

    encoding: str
    rate_hz: int
    channels: int = 1

    @staticmethod
    def parse(text: str) -> "Raw":
        """From ENCODING:RATE or ENCODING:RATE:CHANNELS, such as `ulaw:8000`."""
        found = re.fullmatch(r"(\w+):(\d{1,9})(?::([1-9]\d{0,3}))?", str(text).strip().lower())
        if found is None:
            raise UsageError(
                f"raw audio is named by its encoding and rate, as in ulaw:8000 or pcm16:16000, not "
                f"{text!r}. Add :2 for two channels."
            )
        raw = Raw(found[1], int(found[2]), int(found[3] or 1))
        if raw.encoding not in _PLAIN and raw.encoding not in CODECS:
            raise unknown("raw encoding", raw.encoding, [*_PLAIN, *CODECS])
        if raw.encoding in CODECS and raw.channels > 1:
            raise UsageError(f"raw {raw.encoding} has only one channel.")
        try:
            require_size(0, raw.channels, raw.rate_hz)
        except HandsetlabError as error:
            raise UsageError(f"raw {text}: {error}") from None
        return raw

    def header(self, size: int) -> Header:
        """The header that a file of this form and size lacks."""
        storage = _PLAIN.get(self.encoding, Storage(None))
        return Header(storage, self.rate_hz, self.channels, 0, size, self.encoding in CODECS)


def untold() -> HandsetlabError:
    return HandsetlabError(
        "it has no header, so its encoding and rate are not known. Give them to `degrade`, as in "
        '--raw pcm16:16000, or in Python as raw="pcm16:16000".'
    )


def unless_named(raw: str | None, suffix: str) -> str | None:
    """The form given for a whole corpus, unless a file's own suffix says otherwise.

    It may still give the rate of a file such as `.vox`, whose suffix names only an encoding.
    """
    named = RAW_OF_SUFFIX.get(suffix.lower())
    if raw is None or named is None:
        return raw
    given = Raw.parse(raw)
    same = _PLAIN.get(given.encoding, given.encoding) == _PLAIN.get(named.encoding, named.encoding)
    return raw if same and named.encoding != "pcm16" else None


def whole_frames(read: Callable[[int], bytes], frame_bytes: int, most: int) -> Iterator[bytes]:
    """What `read` gives, as soon as it comes, cut only between frames. A last part is dropped."""
    pending = b""
    while content := read(most):
        pending += content
        if whole := len(pending) - len(pending) % frame_bytes:
            yield pending[:whole]
            pending = pending[whole:]


# As Asterisk, FreeSWITCH and sox name them.
RAW_OF_SUFFIX = {
    **dict.fromkeys((".ul", ".ulaw", ".ulw", ".mulaw", ".mu", ".pcmu"), Raw("ulaw", 8000)),
    **dict.fromkeys((".al", ".alaw", ".alw", ".pcma"), Raw("alaw", 8000)),
    **{
        f".{name}{khz}": Raw("pcm16", {"": 8000, 44: 44_100}.get(khz) or 1000 * int(khz))
        for name in ("sln", "slin")
        for khz in ("", 12, 16, 24, 32, 44, 48, 96, 192)
    },
    ".gsm": Raw("gsm", 8000),
    ".g722": Raw("g722", 16_000),
    ".g729": Raw("g729", 8000),
    ".vox": Raw("vox", 8000),
}
# These say that there is no header, but not what is in its place.
UNTOLD_SUFFIXES = frozenset(
    {".pcm", ".raw", ".sw", ".sb", ".ub", ".uw", ".s8", ".u8", ".s16", ".s24", ".s32", ".f32"}
    | {".s16le", ".s16be", ".l16", ".g711", ".g726", ".adc"}
)
