import pytest

from handsetlab import read


@pytest.fixture(scope="session")
def sentence(shared_data):
    """Three seconds of read speech at 16 kHz."""
    return read(min((shared_data / "librispeech-many").rglob("*.flac")), 0.5, 3.5)
