"""The lists of a Kaldi data directory."""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from handsetlab.corpus import kaldi
from handsetlab.degrade.files.lists.paths import Paths, figure
from handsetlab.degrade.files.one_file import output_name
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.lookup import Lookup

_SAMPLE_COUNTS = "utt2num_samples"


def lists_recordings(path: Path) -> bool:
    return path.suffix == ".scp" and "wav" in path.name


def depends_on_recordings(path: Path) -> bool:
    is_named_so = re.fullmatch(r"segments|text|(utt|reco|spk)2\w+", path.name)
    return bool(is_named_so) and kaldi.is_kaldi(path.parent)


def recordings(paths: Paths, lines: Iterable[str]) -> Iterator[str]:
    """wav.scp. A file that was listed plainly stays so, if it keeps its form."""
    gone, seen = set(), Lookup()
    for line in filter(str.strip, lines):
        if not seen.add(name := line.split()[0]):
            continue
        if new := paths.row(partial(_recording, paths), line):
            yield new
        else:
            gone.add(name)
    for kind, name in kaldi.dependents(paths.list.parent, gone) if gone else ():
        paths.outputs.gone.add(paths.shared(kind, name))


def _recording(paths: Paths, line: str) -> str:
    name, *rest = line.split(maxsplit=1)
    try:
        listed = kaldi.parse_entry("".join(rest).strip(), paths.locate)._replace(name=name)
    except HandsetlabError as error:
        paths.lose(f"recording {name}: {error}")
        return ""
    changes = paths.outputs.converts or output_name(listed.path, None) != listed.path
    if (found := paths.entry(listed, bool(listed.decoder) or changes)) is None:
        return ""
    entry, is_command = found
    if not paths.is_gone and paths.list.with_name(_SAMPLE_COUNTS).is_file():
        made = paths.outputs.made(paths.named[-1])
        asked_hz = None if paths.plan.converted_output_of(listed) else listed.rate_hz
        size = f"{made.duration_s} {asked_hz or made.rate_hz}"
        paths.outputs.durations.add(paths.shared("size", name), size)
    return f"{name} {entry} |\n" if is_command else f"{name} {entry}\n"


def dependent(paths: Paths, lines: Iterable[str]) -> Iterator[str]:
    """Any other list, without what went with the recordings that wav.scp had to leave out."""

    def stays(kind: str, name: str) -> bool:
        return not paths.outputs.gone.has(paths.shared(kind, name))

    kind = paths.list.name.partition("2")[0] if "2" in paths.list.name else "utt"
    for line in _recounted(paths, lines) if paths.list.name == _SAMPLE_COUNTS else lines:
        first, *rest = line.split() or [""]
        if stays(kind, first):
            kept = [word for word in rest if paths.list.name != "spk2utt" or stays("utt", word)]
            yield line if kept == rest else " ".join([first, *kept]) + "\n"


def _recounted(paths: Paths, lines: Iterable[str]) -> Iterator[str]:
    """ESPnet's count of each utterance's samples, at the new rate."""
    segments = Lookup()
    deque(kaldi.entries(paths.list.with_name("segments"), segments), maxlen=0)
    for line in filter(str.strip, lines):
        name = line.split()[0]
        recording, *times = (segments.get(name) or name).split()
        if (size := paths.outputs.durations.get(paths.shared("size", recording))) is None:
            yield line
            continue
        length_s, rate_hz = map(float, size.split())
        start_s, end_s = (figure(time) or 0 for time in [*times, 0, 0][:2])
        end_s = min(end_s, length_s) if end_s > 0 else length_s
        yield f"{name} {round((end_s - start_s) * rate_hz)}\n"
