"""Audio as Kaldi and lhotse name it: a file, a place in an archive, or a command.

A command that just converts one file is understood, any other is refused, and none is ever run.
"""

import re
import shlex
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from handsetlab.audio.encodings import Storage
from handsetlab.audio.files import open_audio, write
from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.signal import Audio
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.hashing import file_hash

_STANDARD_STREAMS = ("-", "pipe:0", "pipe:1", "pipe:", "/dev/stdout", "/dev/stdin")
_IN_ARCHIVE = re.compile(r"(.+):(\d+)")


class Recording(NamedTuple):
    """An audio file as a list has it. `channel` counts from 1.

    `rate_hz` and `mixed` are what the list's command converts it to, and `decoder` is its program.
    `name` is its id, if the list gives it one.
    """

    path: str
    channel: int | None = None
    rate_hz: int | None = None
    mixed: bool = False
    decoder: str = ""
    name: str = ""


class _Program(NamedTuple):
    """The words of a command that leave the sound as it is, but for its rate and its channels."""

    flags: str
    options: Mapping[str, str] = {}
    """For each word that takes a value, a pattern of the harmless values."""


_RATE, _MONO = r"(?P<rate>\d+(\.\d+)?k?)", "(?P<mono>1)"
_PROGRAMS = {
    "cat": _Program("--"),
    "wav-copy": _Program(""),
    "flac": _Program(r"-[cdsf]+|--(stdout|decode|silent|totally-silent|force)"),
    "mpg123": _Program("-q|-w|--quiet|--wav"),
    "lame": _Program("--decode|--quiet|--silent"),
    "sph2pipe": _Program("-p", {"-f": "wav|rif", "-c": "(?P<channel>[12])"}),
    "sox": _Program(
        r"-[RDGqLs2]|-V\d?|--no-dither|dither",
        {
            "-t|--type": r"\.?(wav|wavpcm|flac|sph|nist|mp3|ogg|aiff?|au)",
            "-r|--rate|rate": _RATE,
            "-c|--channels|channels": _MONO,
            "-b|--bits": "16|24|32",
            "-e|--encoding": "signed(-integer)?|si",
            "--endian": "little",
            "remix": r"(?P<channel>[1-9]\d?)|(?P<mono>-)",
        },
    ),
    "ffmpeg": _Program(
        "-i|-y|-vn|-nostdin|-nostats|-hide_banner|-bitexact",
        {
            "-v|-loglevel|-threads|-ab|-b:a|-map_metadata": r"-?\w+",
            "-f": "wav|mp3|flac|ogg",
            "-acodec|-c:a|-codec:a": "pcm_s16le",
            "-map": "0:a(:0)?",
            "-sample_fmt": "s16",
            "-ar": _RATE,
            "-ac": _MONO,
            "-map_channel": r"0\.0\.(?P<index>\d\d?)",
            "-af|-filter:a": r"pan=(mono|1c)\|c0=c(?P<index>\d\d?)",
        },
    ),
}


def parse_command(command: str) -> Recording:
    """What a command, or a pipeline of them, converts."""
    refusal = HandsetlabError(
        f"'{command.strip()}' is a command, and commands are never run. Only lines of "
        f"{', '.join(_PROGRAMS)} that just convert one file are understood: convert the audio "
        "first, and list the files."
    )
    lexer = shlex.shlex(
        re.sub(r"\s(2>|<) ?/dev/null", "", command), posix=True, punctuation_chars="|"
    )
    lexer.whitespace_split, lexer.commenters = True, ""
    stages: list[list[str]] = [[]]
    try:
        for word in lexer:
            if word == "|":
                stages.append([])
            else:
                stages[-1].append(word)
    except ValueError:
        raise refusal from None
    files: list[str] = []
    asked: dict[str, str] = {}
    for words in stages:
        if not (words and _read_stage(words, files, asked) and len(files) == 1):
            raise refusal
    if re.search(r"[|;&`$<>\0]", files[0]):
        raise refusal
    rate = asked.get("rate", "0")
    channel = int(asked["index"]) + 1 if "index" in asked else int(asked.get("channel", 0))
    return Recording(
        files[0],
        channel or None,
        round(float(rate.rstrip("k")) * (1000 if rate.endswith("k") else 1)) or None,
        "mono" in asked and not channel,
        stages[0][0],
    )


def converted(audio: Audio, rate_hz: int | None, mixed: bool) -> Audio:
    """What a list's command would make of a file's audio."""
    if mixed and audio.channel_count > 1:
        audio = audio.with_samples(audio.samples.mean(axis=1))
    return resample(audio, rate_hz, WIDE_SHARE) if rate_hz else audio


def _read_stage(words: list[str], files: list[str], asked: dict[str, str]) -> bool:
    """Add one program's files and conversions to those so far. False if it does anything else."""
    name = Path(words[0]).name
    if name not in _PROGRAMS:
        return False
    if name == "sox":
        words = [part for word in words for part in _apart(word)]
    program, rest = _PROGRAMS[name], iter(words[1:])
    for word in rest:
        values = (known for option, known in program.options.items() if word in option.split("|"))
        if pattern := next(values, None):
            value = next(rest, "")
            while word == "rate" and re.fullmatch("-[qlmhv]", value):
                value = next(rest, "")
            if not (found := re.fullmatch(pattern, value)):
                return False
            # Ahead of the file, a rate would say that its header is wrong.
            if "rate" in found.groupdict() and not files:
                return False
            asked |= {key: given for key, given in found.groupdict().items() if given}
        elif word not in _STANDARD_STREAMS and not re.fullmatch(program.flags, word):
            if word.startswith("-"):
                return False
            files.append(word)
    return True


def _apart(word: str) -> tuple[str, ...]:
    """sox also takes an option and its value as one word: `-r8000`, `--rate=8000`."""
    found = re.fullmatch(r"(-[rcbet])(.+)", word) or re.fullmatch(r"(--\w+)=(.+)", word)
    return found.groups() if found else (word,)


def command_for(wanted: Recording, storage: Storage, rate_hz: int, channels: int) -> str | None:
    """A command that gives a file of ours as Kaldi needs it; None if the file will do as it is.

    Kaldi reads only WAV of 16-bit PCM. The command keeps the list's own program where that can do
    the job, since the user has it, and is otherwise sox's.
    """
    channel = wanted.channel if channels > 1 else None
    mix = wanted.mixed and channels > 1 and not channel
    new_hz = wanted.rate_hz if wanted.rate_hz != rate_hz else None
    form, program = (storage.container, storage.encoding), Path(wanted.decoder).name
    if form == ("wav", "pcm16") and not (channel or mix or new_hz):
        return None
    if program == "flac" and form == ("flac", "pcm16") and not (channel or mix or new_hz):
        words = [wanted.decoder, "-c", "-d", "-s", wanted.path]
    elif program == "sph2pipe" and form in _SPH2PIPE_READS and not (mix or new_hz):
        words = [wanted.decoder, "-f", "wav", "-p", *_given("-c", channel), wanted.path]
    elif program == "ffmpeg" or form == ("sph", "alaw"):  # sox does not know A-law in SPHERE.
        words = [wanted.decoder if program == "ffmpeg" else "ffmpeg", "-nostdin", "-v", "error"]
        words += ["-i", wanted.path, *_given("-ar", new_hz), *_given("-ac", int(mix))]
        words += _given("-af", channel and f"pan=mono|c0=c{channel - 1}")
        words += ["-c:a", "pcm_s16le", "-f", "wav", "-"]
    else:
        words = [wanted.decoder if program == "sox" else "sox", "-D", "-t", str(storage.container)]
        words += [wanted.path, "-t", "wavpcm", "-e", "signed-integer", "-b", "16"]
        words += [*_given("-r", new_hz), *_given("-c", int(mix)), "-", *_given("remix", channel)]
    return shlex.join(words)


_SPH2PIPE_READS = {("sph", "pcm16"), ("sph", "ulaw"), ("sph", "alaw")}


def _given(option: str, value: object) -> list[str]:
    return [option, str(value)] if value else []


def archive_place(path: str) -> tuple[str, int | None]:
    """The file and the offset of Kaldi's `archive.ark:1234`. Any other path has no offset."""
    found = _IN_ARCHIVE.fullmatch(path) if path[-1:].isdigit() else None
    return (found[1], int(found[2])) if found and not Path(path).is_file() else (path, None)


def source_hash(path: str) -> str:
    """A hash of a file, or of one in an archive; empty if it cannot be read."""
    if archive_place(path)[1] is None:
        return file_hash(path)
    with suppress(HandsetlabError), plain_file(Path(path)) as file:
        return file_hash(file)
    return ""


@contextmanager
def converted_file(recording: Recording) -> Iterator[Path]:
    """A file with the rate and the mix that a list asks for: its own, or a temporary one."""
    with plain_file(Path(recording.path)) as file, ExitStack() as stack:
        if recording.rate_hz or recording.mixed:
            with open_audio(file) as reader:
                mixes = recording.mixed and reader.channels > 1
                audio = (
                    reader.read()
                    if mixes or recording.rate_hz not in (None, reader.rate_hz)
                    else None
                )
            if audio is not None:
                file = Path(stack.enter_context(tempfile.TemporaryDirectory()), f"{file.stem}.wav")
                write(file, converted(audio, recording.rate_hz, mixes), encoding="float")
        yield file


@contextmanager
def plain_file(path: Path) -> Iterator[Path]:
    """The file itself; or a temporary copy of the WAV file at a place in an archive."""
    archive, offset = archive_place(str(path))
    if offset is None:
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        try:
            with Path(archive).open("rb") as file:
                file.seek(offset)
                start = file.read(8)
                if not start.startswith(b"RIFF"):
                    raise HandsetlabError(f"{path}: no WAV file starts at this place.")
                copy = Path(folder, f"{Path(archive).name}-{offset}.wav")
                copy.write_bytes(start + file.read(int.from_bytes(start[4:], "little")))
        except (OSError, ValueError) as error:
            raise HandsetlabError(f"{path}: cannot be read: {error}.") from None
        yield copy
