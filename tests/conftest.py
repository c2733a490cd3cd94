import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from handsetlab.corpus.voices import write_voices

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
NO_SHARED_DATA = "the speech and responses in ../shared/data are not here"

# A run started in the background ignores Ctrl-C, and would pass that on to the commands under test.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Without its bytecode, each command that a test starts would compile the package again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip(NO_SHARED_DATA)
    return SHARED_DATA


@pytest.fixture(scope="session")
def voices(tmp_path_factory):
    """Eight synthetic speakers with six sentences each, as a TIMIT tree. Do not write into it."""
    return write_voices(tmp_path_factory.mktemp("voices"), speakers=8, sentences=6, jobs=1)


@pytest.fixture(scope="session")
def cli():
    """Run the real command line, and require its exit `status` and no traceback."""

    def run(*arguments, status=0, **options):
        command = [sys.executable, "-m", "handsetlab", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=880, **options)
        assert "Traceback" not in done.stderr, done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """CI installs everything, so there a skipped test is a failure."""
    report = yield
    if report.skipped and os.environ.get("HANDSETLAB_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"skipped in CI: {report.longrepr}"
    return report
