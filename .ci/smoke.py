"""Try an installed handsetlab in the current folder: smoke.py SOURCE.

It runs the README's commands, and a small job for each library that those do not reach. Last it
asks for help and makes mistakes, which is where versions of typer and click fall out.
"""

import runpy
import sys
from pathlib import Path

from handsetlab.cli import COMMANDS, GROUPS

JOBS = """
cat > coded.toml <<'END'
[[step]]
kind = "codec"
codec = "opus"
END
handsetlab degrade speech coded --chain coded.toml --format flac
handsetlab measure --through carb --levels 78,98 --only tone,sweep --out carbon
handsetlab fit filter carbon/recordings/sweep_078db.wav --out line
handsetlab fit twin --clean speech --real coded --model linear --minutes 0.3 --out twin
handsetlab inspect coded --speakers 4 --out inspection
handsetlab enrol speech --speakers 4 --out speakers.models
handsetlab identify speakers.models coded/voice01
"""
MISTAKES = ("degrade", "study steps speech --out x --jobs 0", "chains --seed 1", "nothing")

# By its path, since the checkout on sys.path would hide the installed package.
pages = runpy.run_path(str(Path(sys.argv[1], "docs/tools/pages.py")))
scripts = [
    JOBS,
    *(f"handsetlab {word} --help" for word in (*COMMANDS, *GROUPS)),
    *(f"handsetlab {words} || status=$?; test $status = 2" for words in MISTAKES),
]
readme = pages["blocks"](Path(sys.argv[1], "README.md").read_text("utf-8"))
assert readme, "the README shows no commands"
pages["run"]([*readme, *(pages["Block"]("sh", script) for script in scripts)], Path.cwd())
