"""Kaldi data directories."""

import re
from collections.abc import Iterator, Set
from functools import lru_cache
from pathlib import Path

from handsetlab.corpus.decoders import Recording, archive_place, parse_command
from handsetlab.corpus.list_files import Locator, read_lines
from handsetlab.corpus.model import Listed, Utterance, parts_of, sex_named
from handsetlab.runtime.errors import HandsetlabError, concerning, noting
from handsetlab.runtime.lookup import Lookup

RECORDINGS_FILE = "wav.scp"
_NUMBER = r"\+?((?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d\d?)?)"
_SEGMENT = re.compile(rf"(\S+)\s+{_NUMBER}\s+(?:{_NUMBER}|-1(?:\.0*)?)(?:\s+(\d\d?))?")


def is_kaldi(root: Path) -> bool:
    return (root / RECORDINGS_FILE).is_file()


def advice_for(empty: Path) -> str:
    """What to try, for a folder with no audio."""
    inner = min(empty.glob(f"*/{RECORDINGS_FILE}"), default=None)
    return f"Name one data directory, such as {inner.parent}." if inner else "Check the path."


def entries(path: Path, seen: Lookup | None = None) -> Iterator[tuple[str, str]]:
    """Each line's first word and the rest of it, also entered in `seen`. No file has no lines."""
    if not path.is_file():
        return
    seen = seen or Lookup()
    for number, line in enumerate(read_lines(path), start=1):
        if line.strip():
            name, *rest = line.split(maxsplit=1)
            value = "".join(rest).strip()
            if seen.add(name, value):
                yield name, value
            elif seen.get(name) != value:
                raise HandsetlabError(f"{path}, line {number}: '{name}' is listed twice.")


def read_list(path: Path) -> dict[str, str]:
    return dict(entries(path))


def read_sexes(root: Path) -> dict[str, str]:
    listed = entries(root / "spk2gender")
    return {speaker.lower(): sex for speaker, word in listed if (sex := sex_named(word))}


def parse_entry(entry: str, locate: Locator) -> Recording:
    """The recording of a line of wav.scp, after its id."""
    listed = parse_command(entry[:-1]) if entry.endswith("|") else Recording(entry)
    if not listed.path.strip("./") or "\0" in entry:
        raise HandsetlabError("no file is named.")
    file, offset = archive_place(listed.path)
    return listed._replace(path=locate(file) if offset is None else f"{locate(file)}:{offset}")


def read_kaldi(root: Path, problems: list[str]) -> Iterator[Listed]:
    """Each recording and each utterance. One that has no speaker listed has an empty one.

    A line that is wrong is put in `problems` and passed over.
    """
    locate, listed = Locator(root), Lookup()
    speakers, sexes, subset = _speakers(root), read_sexes(root), root.resolve().name.lower()
    segmented = next(entries(root / "segments"), None) is not None

    @lru_cache(maxsize=1024)
    def recording_of(name: str) -> Recording:
        if (entry := listed.get(name)) is None:
            raise HandsetlabError(f"{root / 'segments'}: '{name}' is not in {RECORDINGS_FILE}.")
        with concerning(f"{root / RECORDINGS_FILE}, recording {name}"):
            return parse_entry(entry, locate)._replace(name=name)

    def utterance(
        name: str, source: Recording, start_s: float, end_s: float | None, channel: int | None
    ) -> Utterance:
        speaker = (speakers.get(name) or "").lower()
        return Utterance(
            Path(source.path),
            name,
            speaker,
            parts_of(name)[-1],
            sex=sexes.get(speaker),
            subset=subset,
            channel=source.channel or channel,
            start_s=start_s,
            end_s=end_s,
            rate_hz=source.rate_hz,
            mixed=source.mixed,
        )

    name = None
    for name, _ in entries(root / RECORDINGS_FILE, listed):
        with noting(problems):
            whole = recording_of(name)
            yield Listed(whole, None if segmented else utterance(name, whole, 0.0, None, None))
    if name is None:
        raise HandsetlabError(f"{root / RECORDINGS_FILE}: no recordings are listed.")
    for name, entry in entries(root / "segments"):
        with noting(problems):
            source, start_s, end_s, channel = _segment(root, name, entry)
            whole = recording_of(source)
            yield Listed(whole, utterance(name, whole, start_s, end_s, channel))


def dependents(root: Path, recordings: Set[str]) -> Iterator[tuple[str, str]]:
    """What goes with these recordings, as its kind (`reco`, `utt` or `spk`) and its name."""
    segments = entries(root / "segments")
    utterances = {name for name, entry in segments if recordings & {*entry.split()[:1]}}
    if not (root / "segments").is_file():
        utterances = set(recordings)
    speakers = {speaker for name, speaker in entries(root / "utt2spk") if name in utterances}
    speakers -= {speaker for name, speaker in entries(root / "utt2spk") if name not in utterances}
    for kind, names in (("reco", recordings), ("utt", utterances), ("spk", speakers)):
        yield from ((kind, name) for name in names)


def _speakers(root: Path) -> Lookup:
    speakers = Lookup()
    if not sum(1 for _ in entries(root / "utt2spk", speakers)):
        for speaker, utterances in entries(root / "spk2utt"):
            for utterance in utterances.split():
                speakers.add(utterance, speaker)
    return speakers


def _segment(root: Path, name: str, entry: str) -> tuple[str, float, float | None, int | None]:
    """A segment's recording, times and channel. Kaldi has -1 for the end, and channels from 0."""
    found = _SEGMENT.fullmatch(entry)
    if not found or (found[3] and float(found[3]) <= float(found[2])):
        raise HandsetlabError(
            f"{root / 'segments'}: '{name} {entry}' is not an utterance, a recording, and a start "
            "and a later end in seconds."
        )
    end_s = float(found[3]) if found[3] else None
    return found[1], float(found[2]), end_s, int(found[4]) + 1 if found[4] else None
