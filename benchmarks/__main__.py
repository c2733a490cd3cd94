"""Run a benchmark: python -m benchmarks NAME [OPTIONS]

An area's name runs all of its benchmarks, and `NAME --help` gives a benchmark's options. Recorded
data is read from ../shared/data, or from the folder that HANDSETLAB_DATA names.
"""

import ast
import compileall
import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import typer

import handsetlab
from benchmarks import harness


class Benchmark(NamedTuple):
    area: str
    name: str
    summary: str


def catalogue() -> Iterator[Benchmark]:
    """Read from the source, since importing every area would need every peer."""
    for path in sorted(harness.HERE.glob("*.py")):
        for node in ast.parse(path.read_text("utf-8")).body:
            if "benchmark" in map(ast.unparse, getattr(node, "decorator_list", ())):
                summary = ast.get_docstring(node).splitlines()[0]
                yield Benchmark(path.stem, node.name.replace("_", "-"), summary)


def run(chosen: Benchmark, options: list[str]) -> int:
    """The exit status, which is 1 if the benchmark has a target and misses it."""
    area = importlib.import_module(f"benchmarks.{chosen.area}")
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.command()(getattr(area, chosen.name.replace("-", "_")))
    print(f"\n## {chosen.name}", flush=True)
    try:
        with harness.cleanup:
            app(options, prog_name=f"python -m benchmarks {chosen.name}")
    except SystemExit as leaving:
        if leaving.code not in (0, 1):
            raise
        return leaving.code
    return 0


def main(name: str = "", *options: str) -> int:
    chosen = [entry for entry in catalogue() if name in (entry.area, entry.name)]
    if not chosen:
        print(__doc__)
        for entry in catalogue():
            print(f"{entry.area:10} {entry.name:22} {entry.summary}")
        return 0 if name in ("", "--help") else 2
    # pip has compiled the peers, but does not compile an editable install.
    compileall.compile_dir(Path(handsetlab.__file__).parent, quiet=1)
    return max(run(entry, list(options)) for entry in chosen)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
