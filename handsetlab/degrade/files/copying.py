"""The files of a corpus that are not audio: labels, lists and documents."""

import codecs
import io
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

from handsetlab.corpus.labels import rescale_labels
from handsetlab.corpus.list_files import PACKERS, unpacked
from handsetlab.corpus.walk import is_document, is_text
from handsetlab.degrade.files.lists.paths import Outputs, Paths
from handsetlab.degrade.files.lists.rows import relisted
from handsetlab.runtime.errors import HandsetlabError
from handsetlab.runtime.folders import Staged, scratch_path, stage
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.record import Entry
from handsetlab.runtime.writing import writing_to

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


def stage_label(home: Path, out: Path, name: str, rates_hz: tuple[int, int]) -> Staged:
    """A label file, with its sample offsets at the new rate."""
    with unpacked(home / name) as file:
        content = file.read()
    return stage(out, name, rescale_labels(content, *rates_hz, Path(name).suffix))


def stage_other(outputs: Outputs, name: str, problems: list[str]) -> Staged | None:
    """A document as it is, or text with its paths respelt. None for what may hold clean audio."""
    source, out = outputs.plan.home / name, outputs.plan.out
    path = scratch_path(out)
    if is_document(source):
        with unpacked(source) as file, writing_to(out / name), Path(path).open("wb") as copy:
            shutil.copyfileobj(file, copy)
    elif is_text(source):
        paths = Paths(outputs, name)
        _rewrite(source, Path(path), out / name, paths)
        if paths.lost:
            rows = "1 row is" if paths.lost == 1 else f"{paths.lost:,} rows are"
            problems.append(f"{name}: {rows} left out of the new list: {paths.first_loss}")
    else:
        return None
    return Staged(path, Entry(name, file_hash(path)))


def _rewrite(source: Path, scratch: Path, target: Path, paths: Paths) -> None:
    """The file keeps its packing, its line endings and its bytes, whatever their encoding."""
    with unpacked(source) as file:
        start = file.read(3)
    mark = next((mark for mark in _MARKS if start.startswith(mark)), b"")
    encoding = _MARKS.get(mark, "utf-8")

    def lines() -> Iterator[str]:
        with unpacked(source) as file:
            file.read(len(mark))
            try:
                with io.TextIOWrapper(file, encoding, "surrogateescape", newline="") as text:
                    yield from text
            except UnicodeError as error:
                raise HandsetlabError(f"{source}: cannot be read: {error}.") from None

    with writing_to(target), ExitStack() as stack:
        copy = stack.enter_context(scratch.open("wb"))
        if packer := PACKERS.get(source.suffix.lower()):
            copy = stack.enter_context(packer(copy, "wb"))
        copy.write(mark)
        for text in relisted(paths, lines()):
            copy.write(text.encode(encoding, "surrogateescape"))
