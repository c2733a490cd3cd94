"""What slow recognisers have done, kept on disk by the content that they did it on."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash

from handsetlab.audio.signal import Audio
from handsetlab.recognize.archive import sealed, unsealed
from handsetlab.runtime.version import __version__
from handsetlab.runtime.writing import write_bytes

MISSING: Any = object()


def audio_key(audio: Audio) -> str:
    return xxhash.xxh3_128_hexdigest(audio.samples.tobytes(), seed=audio.rate_hz)


def key_of(*parts: object) -> str:
    return xxhash.xxh3_128_hexdigest(ascii(parts).encode())


@dataclass(frozen=True)
class Shelf:
    """One recogniser's part of the cache.

    Each entry is a file that takes its name only when whole and carries a checksum. So workers on
    any machine share it with no lock, and an entry that a power cut spoilt is just done again.
    """

    folder: Path

    @classmethod
    def of(cls, cache: Path, fingerprint: str) -> "Shelf":
        return cls(cache / key_of(__version__, fingerprint))

    def get(self, key: str, kind: Any = Any) -> Any:
        try:
            return unsealed(self._file(key).read_bytes(), kind)
        except (OSError, ValueError):
            return MISSING

    def put(self, key: str, value: Any, kind: Any = Any) -> Any:
        """Keep `value`, and return it as a later run will find it."""
        content = sealed(value)
        write_bytes(self._file(key), content)
        return unsealed(content, kind)

    def _file(self, key: str) -> Path:
        return self.folder / key[:2] / key[2:]
