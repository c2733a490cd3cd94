"""Speech that is in no files of its own: `Audio` by speaker, or the rows of a data set."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np

from handsetlab.audio.files import read
from handsetlab.audio.signal import Audio
from handsetlab.corpus.manifests import fields_of
from handsetlab.corpus.model import Utterance, key_of, sex_named, speaker_named
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.writing import unique_name

ROOT = Path("(memory)")
_ADVICE = (
    "Give a folder, a manifest, a dict of each speaker's list of Audio, or rows with `audio` and "
    "`speaker`, such as a datasets.Dataset."
)


@runtime_checkable
class Rows(Protocol):
    """A list of dicts, or a `datasets.Dataset`."""

    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> Any: ...


InMemory = Mapping[Any, Any] | Rows
"""Each speaker's `Audio`, in a list or by name; rows; or a `datasets.DatasetDict`."""


@dataclass(frozen=True)
class _RowAudio:
    """The audio of one row, which is fetched and decoded only when it is wanted.

    `corpus` tells the rows of two corpora apart, also after they have been to a worker and back.
    """

    corpus: str
    rows: Rows = field(compare=False)
    index: int = field(compare=False)

    def __call__(self) -> Audio:
        row = self.rows[self.index]
        return _audio(row[_audio_column(row)], row)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets its row alone, unless the data set is mapped from files."""
        if getattr(self.rows, "cache_files", None):
            return _RowAudio, (self.corpus, self.rows, self.index)
        return _RowAudio, (self.corpus, [self.rows[self.index]], 0)


def read_rows(speech: InMemory) -> list[Utterance]:
    """The utterances. One that has no speaker listed has an empty one."""
    if hasattr(speech, "iloc") and hasattr(speech, "columns"):
        speech = _rows_of_frame(speech)
    if not isinstance(speech, Mapping | Rows) or isinstance(speech, np.ndarray | bytes | Audio):
        raise UsageError(f"{type(speech).__name__} is not a corpus. {_ADVICE}")
    parts: Mapping[Any, Any] = {None: speech}
    if isinstance(speech, Mapping):
        is_split = all(hasattr(rows, "column_names") for rows in speech.values())
        parts = speech if is_split else {None: list(_rows(speech))}
    counts: Counter[str] = Counter()
    return [spoken for name in parts for spoken in _utterances(parts[name], name, counts)]


def _rows_of_frame(frame: Any) -> list[dict[str, Any]]:
    """A pandas DataFrame is indexed by column, and has NaN in its empty cells."""
    return list(frame.astype(object).where(frame.notna(), None).to_dict("records"))


def _rows(speakers: Mapping[Any, Any]) -> Iterator[dict[str, Any]]:
    for speaker, own in speakers.items():
        if isinstance(own, Mapping):
            yield from ({"speaker": speaker, "id": name, "audio": own[name]} for name in own)
        elif isinstance(own, Audio | list | tuple):
            sentences = [own] if isinstance(own, Audio) else own
            yield from ({"speaker": speaker, "audio": audio} for audio in sentences)
        else:
            raise UsageError(f"{speaker} has {type(own).__name__} in place of Audio. {_ADVICE}")


def _utterances(rows: Any, subset: str | None, counts: Counter[str]) -> Iterator[Utterance]:
    corpus, rate_hz = unique_name(), None
    described: Iterable[Mapping[str, Any]]
    # A data set with a transform of the user's is taken as that gives it.
    if hasattr(rows, "column_names") and rows.format["type"] != "custom":
        column = _audio_column(dict.fromkeys(rows.column_names))
        feature, rows = rows.features[column], rows.with_format(None)
        described = rows.remove_columns(column)
        # Our own readers spare the user torchcodec.
        if hasattr(feature, "decode"):
            rate_hz = feature.sampling_rate
            rows = rows.cast_column(column, type(feature)(decode=False))
    else:
        described = rows = [_checked(rows[index]) for index in range(len(rows))]
    for index, row in enumerate(described):
        fields = fields_of(tuple(row))
        given = {name: row[title] for name, title in fields.items() if row[title] is not None}
        speaker = str(given.get("speaker", ""))
        counts[speaker] += 1
        # Zeros in front keep the rows' order, since the split goes by name.
        name = key_of(str(given.get("id", f"{counts[speaker]:06}")))
        key, part = f"{speaker}/{name}" if speaker else name, given.get("subset", subset)
        yield Utterance(
            ROOT / key,
            key,
            speaker_named(speaker),
            name.lower(),
            sex=sex_named(given.get("sex")),
            subset=str(part).lower() if part else None,
            group=str(given["group"]) if "group" in given else None,
            text=given.get("text"),
            rate_hz=rate_hz,
            load=_RowAudio(corpus, rows, index),
        )


def _checked(row: Any) -> Mapping[str, Any]:
    """A row whose audio is known to be good, so that a mistake is refused at once."""
    column = _audio_column(row)
    return {**row, column: _audio(row[column], row)}


def _audio_column(row: object) -> str:
    for column in ("audio", "speech", "waveform", "wav", "samples", "array"):
        if isinstance(row, Mapping) and column in row:
            return column
    if isinstance(row, Mapping) and (file := fields_of(tuple(row)).get("file")):
        return file
    raise UsageError(f"a row of this corpus has no audio. {_ADVICE}")


def _audio(value: Any, row: Mapping[str, Any]) -> Audio:
    """From `Audio`, an array with a rate in its row, or any of the forms that `datasets` gives."""
    if isinstance(value, Audio):
        return value
    if value is None:
        raise UsageError("a row of this corpus has no audio. Leave that row out.")
    if hasattr(value, "get_all_samples"):
        decoded = value.get_all_samples()
        return _channels_last(decoded.data, decoded.sample_rate)
    if isinstance(value, str | os.PathLike):
        return read(value)
    if isinstance(value, Mapping) and "array" not in value:
        if not value.get("bytes"):
            return read(value.get("path", ""))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "audio" + Path(value.get("path") or "").suffix)
            file.write_bytes(value["bytes"])
            return read(file)
    holder, samples = (value, value["array"]) if isinstance(value, Mapping) else (row, value)
    if (rate := fields_of(tuple(holder)).get("rate")) is None:
        raise UsageError("an array has no rate. Give it as Audio(samples, rate_hz=...).")
    return _channels_last(samples, holder[rate])


def _channels_last(samples: Any, rate_hz: int) -> Audio:
    array = np.asarray(samples)
    return Audio(array.T if array.ndim == 2 and len(array) < array.shape[1] else array, rate_hz)
