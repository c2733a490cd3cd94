"""lhotse's recordings, supervisions and cuts. What we do not know of them is kept as it is."""

from typing import Any

from handsetlab.corpus.decoders import Recording, parse_command
from handsetlab.degrade.files.lists.paths import Paths, figure
from handsetlab.runtime.errors import HandsetlabError

Row = dict[str, Any]


def recording(paths: Paths, old: Row) -> Row:
    name = paths.shared("recording", old.get("id"))
    try:
        new = _recording(paths, old)
    except (HandsetlabError, LookupError, TypeError, AttributeError) as error:
        paths.lose(f"recording {old.get('id')}: {error}")
        new = None
    if new is None:
        paths.outputs.gone.add(name)
        return old
    paths.outputs.durations.add(name, str(new["duration"]))
    return new


def _recording(paths: Paths, old: Row) -> Row | None:
    sources = []
    for source in old["sources"]:
        is_command = source["type"] == "command"
        listed = parse_command(source["source"]) if is_command else Recording(source["source"])
        found = paths.entry(listed._replace(path=paths.locate(listed.path)), is_command)
        if found is None or paths.is_gone:
            return None
        entry, is_command = found
        sources.append(source | {"type": "command" if is_command else "file", "source": entry})
    made = paths.outputs.made(paths.named[-1])
    new, rate_hz = old | {"sources": sources}, (is_command and listed.rate_hz) or made.rate_hz
    transforms = old.get("transforms") or []
    # Where lhotse is to resample, only the rate that it starts from changes.
    if first := next((step for step in transforms if step["name"] == "Resample"), None):
        moved = first | {"kwargs": first["kwargs"] | {"source_sampling_rate": rate_hz}}
        return new | {"transforms": [moved if step is first else step for step in transforms]}
    samples = round((old["duration"] if transforms else made.duration_s) * rate_hz)
    return new | {"sampling_rate": rate_hz, "num_samples": samples, "duration": samples / rate_hz}


def supervision(paths: Paths, old: Row) -> Row:
    name = paths.shared("recording", old["recording_id"])
    paths.is_gone |= paths.outputs.gone.has(name)
    return _within(old, paths.outputs.durations.get(name))


def cut(row: Row) -> Row:
    """A cut whose parts have been rewritten, brought in line with them."""
    match row:
        case {"recording": {"duration": length_s}, "supervisions": list(parts)}:
            # Stored features are of the clean audio.
            new = _within({key: row[key] for key in row if key != "features"}, length_s)
            if new.get("duration") != row.get("duration"):
                new["supervisions"] = [_within(part, new["duration"]) for part in parts]
            return new
        case {"tracks": list(tracks)}:
            rate_hz = next(filter(None, map(_rate_of, tracks)), None)
            return row | {"tracks": [_padded_at(track, rate_hz) for track in tracks]}
    return row


def _rate_of(track: Any) -> int | None:
    match track:
        case {"cut": {"recording": {"sampling_rate": int(rate_hz)}}}:
            return rate_hz
    return None


def _padded_at(track: Any, rate_hz: int | None) -> Any:
    match track:
        case {"cut": {"feat_value": _, "duration": float(length_s) | int(length_s)}} if rate_hz:
            size = {"sampling_rate": rate_hz, "num_samples": round(length_s * rate_hz)}
            return track | {"cut": track["cut"] | size}
    return track


def _within(stretch: Row, length: object) -> Row:
    """A stretch, cut back if its recording has turned out shorter than it was listed."""
    start_s, duration_s, length_s = map(
        figure, (stretch.get("start"), stretch.get("duration"), length)
    )
    if start_s is None or duration_s is None or length_s is None:
        return stretch
    is_past = start_s < length_s < start_s + duration_s - 1e-6
    return stretch | {"duration": length_s - start_s} if is_past else stretch
