"""What makes a chain the chain that it is: its fields, its files, and the code of users' steps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xxhash

from handsetlab.corpus.walk import walk
from handsetlab.degrade import fields
from handsetlab.degrade.step import Step, is_built_in
from handsetlab.runtime.hashing import file_hash
from handsetlab.runtime.results import to_json
from handsetlab.runtime.user_objects import spelt_out


def fingerprint(steps: Sequence[Step], speech_db: float | None) -> str:
    digest = xxhash.xxh3_64(to_json([speech_db, [_described(step) for step in steps]]))
    for path in fields.found_in(tuple(steps), Path):
        digest.update(file_hash(path).encode())
        for prefix, audio, others in walk(path) if path.is_dir() else ():
            # A folder with no audio of its own may be lists of it, as Kaldi's is.
            found = (path / (prefix + name) for name in (audio if prefix else audio or others))
            stamps = [
                (file.name, file.stat().st_size, file.stat().st_mtime_ns)
                for file in found
                if file.exists()
            ]
            digest.update(ascii((prefix, stamps)).encode())
    return digest.hexdigest()


def _described(step: Step) -> Any:
    classes = [type(inner) for inner in fields.found_in(step, Step) if not is_built_in(type(inner))]
    if not classes:
        return fields.to_plain(step)
    return list(spelt_out(step, classes))
