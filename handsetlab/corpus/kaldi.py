"""Kaldi data directories. A command in wav.scp is understood or refused, and never run."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from handsetlab.corpus.model import Utterance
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
    channel: int | None
    is_command: bool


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
    bases = [root.absolute(), Path.cwd(), *root.resolve().parents]
    recordings = {}
    for name, entry in read_list(root / RECORDINGS_FILE).items():
        with concerning(f"{root / RECORDINGS_FILE}, recording {name}"):
            file, channel = _parse_command(entry) if entry.endswith("|") else (entry, None)
            if not file or "\0" in file:
                raise HandsetlabError("no file is named.")
            places = (base / file for base in bases)
            path = next(filter(Path.exists, places), bases[0] / file)
            recordings[name] = Recording(path, channel, entry.endswith("|"))
    if not recordings:
        raise HandsetlabError(f"{root / RECORDINGS_FILE}: no recordings are listed.")
    return recordings


def _parse_command(entry: str) -> tuple[str, int | None]:
    try:
        program, *words = shlex.split(entry[:-1])
    except ValueError:
        program, words = "", []
    program, channel = Path(program).name, None
    if program == "sph2pipe" and "-c" in words:
        at = words.index("-c")
        if words[at + 1 : at + 2] in (["1"], ["2"]):
            channel = int(words[at + 1])
            del words[at : at + 2]
    harmless = _HARMLESS.get(program)
    files = [word for word in words if harmless and not harmless.fullmatch(word)]
    if len(files) != 1 or re.search(r"[|;&`$<>]", files[0]):
        raise HandsetlabError(
            f"'{entry}' is a command, and commands are never run. Only plain sph2pipe and flac "
            "lines are understood: convert the audio first, and list the files."
        )
    return files[0], channel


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
                name.lower(),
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
