"""The manual's pages, and running their code as a reader would.

A page's `sh` and `python` blocks run in order, in one folder. `console` blocks are only shown,
since they need hardware, a download or data that the reader brings.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
FENCED = re.compile(r"^```(\w+)\n(.*?)^```", re.MULTILINE | re.DOTALL)
INTERPRETERS = {"sh": ["bash", "-e", "-o", "pipefail", "-c"], "python": [sys.executable, "-c"]}


class Block(NamedTuple):
    language: str
    code: str


def blocks(text: str, languages: Iterable[str] = tuple(INTERPRETERS)) -> list[Block]:
    return [Block(*found) for found in FENCED.findall(text) if found[0] in languages]


def run(code: Iterable[Block], folder: Path, env: Mapping[str, str] = os.environ) -> None:
    """Run blocks with this interpreter's handsetlab. A failure or a Python warning raises."""
    env = {**env, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"}
    for block in code:
        done = subprocess.run(
            [*INTERPRETERS[block.language], block.code],
            cwd=folder,
            env=env,
            capture_output=True,
            text=True,
            stdin=subprocess.DEVNULL,
        )
        if done.returncode or re.search(r"Traceback|handsetlab/.*\wWarning: ", done.stderr):
            raise RuntimeError(f"{block.code}\nended with status {done.returncode}:\n{done.stderr}")
