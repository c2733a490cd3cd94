import asyncio
import json
import re
import runpy
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import handsetlab as hl
from handsetlab.corpus.voices import write_voices

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return write_voices(tmp_path_factory.mktemp("few"), speakers=3, sentences=4, jobs=1)


def run(example, *arguments):
    command = [sys.executable, EXAMPLES / example, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=280)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_loader_workers_give_what_one_process_gives_and_each_epoch_differs(corpus):
    pytest.importorskip("torch", reason="torch is not installed; .ci/run installs it")
    printed = re.findall(r"checksum (\w+)", run("data_loader.py", corpus))
    speech = runpy.run_path(EXAMPLES / "data_loader.py")["TelephoneSpeech"]
    alone = speech(corpus, EXAMPLES / "augment.toml")
    calls = [alone[1, index][0].tobytes() for index in range(len(alone.utterances))]
    assert printed[1] == f"{zlib.crc32(b''.join(calls)):08x}"
    assert printed[0] != printed[1]


@pytest.mark.parametrize("chain", ["ntimit", "cb1"])
def test_the_voice_agent_hears_what_the_file_would_give(corpus, tmp_path, chain):
    speech = hl.read(next(corpus.rglob("*.WAV")))
    hl.write(tmp_path / "said.wav", speech.with_samples(speech.samples[:9001]))
    main = runpy.run_path(EXAMPLES / "voice_agent.py")["main"]
    heard = asyncio.run(main(tmp_path / "said.wav", chain))
    expected = hl.load_chain(chain)(hl.read(tmp_path / "said.wav"), 0, "call-1")
    np.testing.assert_allclose(heard, expected.samples, atol=1e-5)


def test_an_own_step_is_logged_and_blamed(corpus):
    printed = run("own_step.py", corpus)
    assert "'phase_rad'" in printed
    assert re.findall(r"^(\w+): -?[\d.]+ points", printed, re.MULTILINE) == ["fading", "codec"]


def test_an_own_embedding_identifies_speakers_on_two_workers(cli, voices, tmp_path):
    embed = f"{EXAMPLES / 'own_embedding.py'}:embed"
    options = ["--conditions", "clean,line", "--jobs", 2, "--out", tmp_path / "out"]
    cli("study", "steps", voices, "--recognizer", embed, *options)
    result = json.loads((tmp_path / "out/results.json").read_text())
    assert result["settings"]["recognizer"] == {"name": embed}
    assert result["conditions"][0]["accuracy_pct"] > 3 * 100 / result["speakers"]
