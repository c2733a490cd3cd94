"""Slow tests, which `make docs` runs and `make test` does not: the manual's code, and the demo."""

import importlib.util
import os
import re
from contextlib import nullcontext

import pytest
from jack_loop import jack_loop

from docs.tools.pages import run

HEAVY_LIBRARIES = ("torch", "audiomentations", "datasets", "lhotse", "transformers")


@pytest.fixture(scope="session")
def follow():
    """Run blocks in a folder, with the simulated sound card `dut` if they use one."""

    def run_blocks(blocks, folder):
        code = "".join(block.code for block in blocks)
        for library in HEAVY_LIBRARIES:
            used = re.search(rf"(import|from) {library}\b", code)
            if used and not importlib.util.find_spec(library):
                pytest.skip(f"{library} is not installed; .ci/run installs it")
        needs_card = re.search(r"\bdut\b|handsetlab devices", code)
        with jack_loop() if needs_card else nullcontext() as loop:
            run(blocks, folder, loop.env if loop else os.environ)

    return run_blocks
