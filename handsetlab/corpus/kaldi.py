"""Kaldi data directories. A command in wav.scp is understood or refused, and never run."""

import os
import re
import shlex
from dataclasses import dataclass, replace
from pathlib import Path

from handsetlab.corpus.model import Utterance, parts_of
from handsetlab.runtime.errors import HandsetlabError, concerning
from handsetlab.runtime.tables import read_text

RECORDINGS_FILE = "wav.scp"
_NUMBER = r"(\d+\.?\d*(?:e-?\d)?)"
# For each decoder, the options that leave the samples as they are.
_HARMLESS = {
    "sph2pipe": re.compile(r"-f|wav|rif|-p"),
    "flac": re.compile(r"-[cds]+|--(stdout|decode|silent|totally-silent)"),
    "cat": re.compile(r"--"),
}


@dataclass(frozen=True)
class Recording:
    path: Path
    channel: int | None = None
    command: tuple[str, ...] = ()
    """The decoder and its options, if the list had one."""

    def entry_for(self, path: Path) -> str:
        """The same line of wav.scp, for another file."""
        return f"{shlex.join([*self.command, str(path)])} |" if self.command else str(path)


def is_kaldi(root: Path) -> bool:
    return (root / RECORDINGS_FILE).is_file()


def read_list(path: Path) -> dict[str, str]:
    """A Kaldi list: each line's first word, and the rest of that line. A missing file is empty."""
    entries: dict[str, str] = {}
    for number, line in enumerate(read_text(path).splitlines() if path.is_file() else [], start=1):
        if line.strip():
            name, *rest = line.split(maxsplit=1)
            value = "".join(rest).strip()
            if entries.setdefault(name, value) != value:
                raise HandsetlabError(f"{path}, line {number}: '{name}' is listed twice.")
    return entries


def read_sexes(root: Path) -> dict[str, str]:
    listed = read_list(root / "spk2gender")
    return {speaker.lower(): sex[:1].lower() for speaker, sex in listed.items()}


def read_recordings(root: Path) -> dict[str, Recording]:
    # Kaldi's paths start from where its scripts run: usually two folders above the data.
    above = list(root.resolve().parents)
    bases = [root.absolute(), *above[:2], Path.cwd(), *above[2:]]
    recordings = {}
    for name, entry in read_list(root / RECORDINGS_FILE).items():
        with concerning(f"{root / RECORDINGS_FILE}, recording {name}"):
            listed = _parse_command(entry) if entry.endswith("|") else Recording(Path(entry))
            if not listed.path.name or "\0" in entry:
                raise HandsetlabError("no file is named.")
            places = [base / listed.path for base in bases]
            recordings[name] = replace(listed, path=next(filter(os.path.exists, places), places[0]))
    if not recordings:
        raise HandsetlabError(f"{root / RECORDINGS_FILE}: no recordings are listed.")
    return recordings


def _parse_command(entry: str) -> Recording:
    try:
        program, *words = shlex.split(entry[:-1])
    except ValueError:
        program, words = "", []
    decoder, channel, rest = Path(program).name, None, words
    if decoder == "sph2pipe" and "-c" in words:
        at = words.index("-c")
        if words[at + 1 : at + 2] in (["1"], ["2"]):
            channel, rest = int(words[at + 1]), words[:at] + words[at + 2 :]
    harmless = _HARMLESS.get(decoder)
    files = [word for word in rest if harmless and not harmless.fullmatch(word)]
    if len(files) != 1 or re.search(r"[|;&`$<>]", files[0]):
        raise HandsetlabError(
            f"'{entry}' is a command, and commands are never run. Only plain sph2pipe and flac "
            "lines are understood: convert the audio first, and list the files."
        )
    return Recording(Path(files[0]), channel, (program, *(w for w in words if w != files[0])))


def read_kaldi(root: Path) -> list[Utterance]:
    recordings, sexes = read_recordings(root), read_sexes(root)
    speakers = read_list(root / "utt2spk") or {
        utterance: speaker
        for speaker, utterances in read_list(root / "spk2utt").items()
        for utterance in utterances.split()
    }
    segments = read_list(root / "segments")
    utterances = []
    for name in segments or recordings:
        if not speakers.get(name):
            raise HandsetlabError(f"{root / 'utt2spk'}: no speaker for '{name}'. Add its line.")
        source, start_s, end_s = (
            _segment(root, name, segments[name]) if segments else (name, 0, None)
        )
        if source not in recordings:
            raise HandsetlabError(f"{root / 'segments'}: '{source}' is not in {RECORDINGS_FILE}.")
        recording, speaker = recordings[source], speakers[name].lower()
        utterances.append(
            Utterance(
                recording.path,
                name,
                speaker,
                parts_of(name)[-1],
                sex=sexes.get(speaker),
                subset=root.resolve().name.lower(),
                channel=recording.channel,
                start_s=start_s,
                end_s=end_s,
            )
        )
    return utterances


def _segment(root: Path, name: str, entry: str) -> tuple[str, float, float | None]:
    """A segment's recording and times. An end of -1 is the end of the recording."""
    found = re.fullmatch(rf"(\S+)\s+{_NUMBER}\s+(?:{_NUMBER}|-1(?:\.0*)?)", entry)
    if not found or (found[3] and float(found[3]) <= float(found[2])):
        raise HandsetlabError(
            f"{root / 'segments'}: '{name} {entry}' is not an utterance, a recording, and a start "
            "and a later end in seconds."
        )
    return found[1], float(found[2]), float(found[3]) if found[3] else None
