"""lhotse's recordings, supervisions and cuts, as its manifests hold them."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec

from handsetlab.corpus.decoders import Recording, parse_command
from handsetlab.corpus.list_files import Locator, names_audio
from handsetlab.corpus.model import Listed, Utterance, parts_of, sex_named, speaker_named
from handsetlab.runtime.errors import HandsetlabError


class AudioSource(msgspec.Struct):
    type: str
    channels: list[int]
    source: Any

    def recording(self, locate: Locator) -> Recording:
        if self.type not in ("file", "command") or not isinstance(self.source, str):
            raise HandsetlabError(f"its audio is of the type '{self.type}'. Save it to a file.")
        listed = parse_command(self.source) if self.type == "command" else Recording(self.source)
        return listed._replace(path=locate(listed.path))


class Sources(msgspec.Struct):
    """What lhotse calls a recording: one file, or one for each channel."""

    id: str
    sources: list[AudioSource]
    duration: float
    transforms: list[dict[str, Any]] | None = None

    def files(self, locate: Locator) -> list[Listed]:
        return [Listed(source.recording(locate)._replace(name=self.id)) for source in self.sources]

    @property
    def speed(self) -> float:
        """How many seconds of the file pass in one of the manifest's."""
        changes = [step for step in self.transforms or () if step.get("name") in ("Speed", "Tempo")]
        return math.prod(float(step["kwargs"]["factor"]) for step in changes)


class Supervision(msgspec.Struct):
    id: str
    recording_id: str
    start: float
    duration: float
    channel: int | list[int] = 0
    text: str | None = None
    speaker: str | int | None = None
    gender: str | None = None


class Cut(msgspec.Struct):
    id: str
    start: float
    duration: float
    channel: int | list[int]
    recording: Sources
    supervisions: list[Supervision] = []


def kind_of(row: Mapping[str, Any]) -> str | None:
    """`recordings`, `supervisions` or `cuts`, if the row is one of lhotse's."""
    match row:
        case {"sources": [{"source": _}, *_], "sampling_rate": _, "duration": _}:
            return "recordings"
    if str(row.get("type")).endswith("Cut") or "supervisions" in row:
        return "cuts"
    # Another tool's rows may have the same keys, but then they name a file as well.
    is_supervision = row.keys() >= {"id", "recording_id", "start", "duration"}
    files = (row[key] for key in row if key not in ("id", "recording_id", "text"))
    return "supervisions" if is_supervision and not any(map(names_audio, files)) else None


def companion(path: Path, kind: str) -> Path | None:
    """The supervisions beside a file of recordings, or the reverse, as lhotse names them."""
    other = {"recordings": "supervisions", "supervisions": "recordings"}.get(kind)
    if other is None or kind not in path.name:
        return None
    beside = path.with_name(path.name.replace(kind, other))
    return beside if beside.is_file() else None


def only_file(row: Mapping[str, Any]) -> str | None:
    """The file of a cut or a recording, if it has just one, and no command."""
    match row.get("recording", row):
        case {"sources": [{"type": "file", "source": str(path)}]}:
            return path
    return None


def read_cut(row: Mapping[str, Any], locate: Locator) -> Iterator[Listed]:
    if "tracks" in row:
        for track in row["tracks"]:
            yield from read_cut(track["cut"], locate)
    elif row.get("type") != "PaddingCut" and "feat_value" not in row:
        cut = msgspec.convert(row, Cut)
        yield from cut.recording.files(locate)
        whole = Supervision(cut.id, cut.recording.id, 0.0, cut.duration, cut.channel)
        for supervision in cut.supervisions or [whole]:
            yield utterance_of(supervision, cut.recording, locate, cut.start)


def utterance_of(
    supervision: Supervision, recording: Sources, locate: Locator, offset_s: float = 0.0
) -> Listed:
    """A supervision as an utterance. Inside a cut, its times start at the cut's `offset_s`."""
    given = supervision.channel
    channels = given if isinstance(given, list) else [given]
    source = next((source for source in recording.sources if channels[0] in source.channels), None)
    if source is None:
        raise HandsetlabError(f"the recording {recording.id} has no channel {channels[0]}.")
    file = source.recording(locate)
    one_side = len(channels) == 1 and len(source.channels) > 1
    start_s = offset_s + supervision.start
    end_s = start_s + supervision.duration
    utterance = Utterance(
        Path(file.path),
        supervision.id,
        speaker_named(supervision.speaker),
        parts_of(supervision.id)[-1],
        sex=sex_named(supervision.gender),
        channel=file.channel or (source.channels.index(channels[0]) + 1 if one_side else None),
        start_s=max(0.0, start_s) * recording.speed,
        # lhotse itself takes times within a millisecond for equal.
        end_s=None if abs(end_s - recording.duration) < 1e-3 else end_s * recording.speed,
        text=supervision.text,
        rate_hz=file.rate_hz,
        mixed=file.mixed,
    )
    return Listed(file, utterance)
