import re
import subprocess
import sys

import handsetlab as hl


def test_every_public_name_imports():
    assert all(getattr(hl, name) for name in hl.__all__)


def test_help_and_common_chains_import_nothing_heavy(voices, tmp_path):
    for words, heavy in [
        (["--help"], {"numpy", "scipy", "matplotlib"}),
        (
            ["degrade", voices / "TEST", tmp_path, "--chain", "ntimit-carbon"],
            {"scipy", "matplotlib"},
        ),
    ]:
        command = [sys.executable, "-X", "importtime", "-m", "handsetlab", *words]
        imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
        assert not heavy & set(re.findall(r"\| +(\w+)", imports))
