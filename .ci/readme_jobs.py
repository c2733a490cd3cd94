"""Run the README's `sh` and `python` blocks in the current folder, on synthetic voices.

Then ask for help and make mistakes, which is where versions of typer and click fall out.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import handsetlab as hl
from handsetlab.cli import COMMANDS, GROUPS


def run(command: list[str], status: int = 0) -> None:
    print(command[-1] if "-c" in command or "-ec" in command else " ".join(command), flush=True)
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != status or re.search(r"Traceback|\wWarning: ", done.stderr):
        sys.exit(f"It ended with status {done.returncode}:\n{done.stderr}")


source = Path(sys.argv[1])
shutil.copytree(source / "examples", "examples")
hl.write_voices("TIMIT", speakers=8, sentences=5, sentence_s=1.5, jobs=1)
hl.degrade_corpus("TIMIT", "NTIMIT", "ntimit", seed=99, jobs=1)
readme = (source / "README.md").read_text("utf-8")
blocks = re.findall(r"^```(sh|python)\n(.*?)^```", readme, re.MULTILINE | re.DOTALL)
assert blocks, "the README shows no jobs"
for language, code in blocks:
    run(["bash", "-ec", code] if language == "sh" else [sys.executable, "-c", code])

for word in (*COMMANDS, *GROUPS):
    run(["handsetlab", word, "--help"])
for mistake in ("degrade", "study steps TIMIT --out x --jobs 0", "chains --seed 1", "nothing"):
    run(["handsetlab", *mistake.split()], status=2)
