import shutil
import sys
from pathlib import Path

import numpy as np
import pexpect
import pytest
from bench_devices import quadratic, recorded
from jack_loop import jack_loop, start, wait_for
from scipy.signal import correlate
from sounds import put, tree

from handsetlab import Audio, load_chain, read, write
from handsetlab.audio.levels import active_level_dbov
from handsetlab.corpus.layouts import open_corpus
from handsetlab.corpus.model import pair
from handsetlab.corpus.selection import Selection
from handsetlab.measure.collect.collection import collected_speech_db
from handsetlab.measure.collect.playback import collect_playback
from handsetlab.measure.collect.prompts import PROMPTS, read_prompts
from handsetlab.runtime.errors import UsageError

TWO = Selection(speakers=2)


@pytest.fixture
def small(voices, tmp_path):
    """Three speakers with two sentences each, and their labels."""
    for utterances in list(open_corpus(voices).speakers.values())[:3]:
        for utterance in utterances[:2]:
            home = tmp_path / "small" / utterance.path.parent.relative_to(voices)
            home.mkdir(parents=True, exist_ok=True)
            for path in utterance.path.parent.glob(f"{utterance.path.stem}.*"):
                shutil.copy(path, home)
    return tmp_path / "small"


def assert_in_place(clean, collected, count):
    pairs = pair(open_corpus(clean), open_corpus(collected))
    assert len(pairs) == len(open_corpus(collected).utterances) == count
    for before, after in pairs:
        x, y = before.read().samples, after.read().samples
        assert len(x) == len(y)
        assert np.argmax(correlate(y, x)) == len(x) - 1
        assert np.std(y - x) < 0.05 * np.std(x)
        assert after.sex == before.sex
        labels = list(before.path.parent.glob(f"{before.path.stem}.[PpTt]*"))
        assert labels
        assert all(after.path.with_name(p.name).read_bytes() == p.read_bytes() for p in labels)


def test_playback_through_the_card_survives_a_kill(cli, small, tmp_path):
    command = ("collect", "playback", small, tmp_path / "out", "--device", "dut", "--handset", "h")
    with jack_loop() as loop:
        collecting = start(loop, *command)
        first = wait_for(lambda: next(tmp_path.glob("out/h/*/*.wav"), None))
        collecting.kill()
        collecting.communicate()
    made_at = first.stat().st_mtime_ns
    assert len(list(tmp_path.glob("out/h/*/*.wav"))) < 6
    # A server takes 20 s to get over a killed client, and a new one starts at once.
    with jack_loop() as loop:
        assert "already done" in cli(*command, env=loop.env).stdout
    assert first.stat().st_mtime_ns == made_at
    assert_in_place(small, tmp_path / "out/h", 6)
    assert {path.name for path in tmp_path.glob("out/h/*.wav")} == {
        "sweep4s_088db.wav",
        "noise_088db.wav",
    }


def test_playback_undoes_latency_and_drift(voices, tmp_path):
    def device(audio):
        return recorded(quadratic(audio), rate_hz=44100, delay_s=0.8, drift_ppm=150, floor_db=30)

    collect_playback(voices, tmp_path, device, handset="h", selection=TWO)
    assert_in_place(voices, tmp_path / "h", 12)


def test_speech_is_played_at_its_level_and_a_changed_gain_is_refused(small, tmp_path):
    heard, gain_db = [], 0

    def device(audio):
        heard.append(audio)
        return audio.scaled(gain_db)

    options = {"handset": "h", "speech_db": 80}
    collect_playback(small, tmp_path / "out", device, selection=TWO, **options)
    after_marker = heard[-1].with_samples(heard[-1].samples[16000:])
    assert active_level_dbov(after_marker) + 114 == pytest.approx(80, abs=0.5)
    assert collected_speech_db(tmp_path / "out/h") == 80
    gain_db = -6
    with pytest.raises(UsageError, match=r"changed by -6\.0 dB"):
        collect_playback(small, tmp_path / "out", device, **options)
    with pytest.raises(UsageError, match="--speech-db"):
        collect_playback(small, tmp_path / "out", device, handset="H")


def test_through_a_chain_it_is_that_chain_at_any_number_of_jobs(small, tmp_path):
    chain = tmp_path / "bent.toml"
    chain.write_text('speech_db = 94\n[[step]]\nkind = "saturate"\ndrive_db = 12\n')
    for jobs in (1, 2):
        collect_playback(small, tmp_path / f"{jobs}", chain, handset="h", jobs=jobs)
    ones, twos = (tree(tmp_path / f"{jobs}/h") for jobs in (1, 2))
    assert {name for name in ones if ones[name] != twos[name]} == {"collection.json"}
    for before, after in pair(open_corpus(small), open_corpus(tmp_path / "1/h")):
        expected = load_chain(chain)(before.read()).samples
        np.testing.assert_allclose(after.read().samples[99:-99], expected[99:-99], atol=1e-4)


def test_labels_follow_a_change_of_rate_and_bad_files_are_named(cli, tmp_path):
    put(tmp_path / "in", "anna/a.wav", "bob/a.wav")
    (tmp_path / "in/anna/a.phn").write_text("0 4000 h#\n")
    (tmp_path / "in/anna/0.wav").write_bytes(b"")
    write(tmp_path / "in/bob/0.wav", Audio(np.zeros(16000), 16000))
    options = ("--through", "nohs", "--handset", "h", "--rate-hz", 8000)
    done = cli("collect", "playback", "in", "out", *options, cwd=tmp_path, status=1)
    assert "anna/0.wav: the file is empty" in done.stderr
    assert "bob/0.wav: it is silent" in done.stderr
    assert (tmp_path / "out/h/anna/a.phn").read_text() == "0 2000 h#\n"
    assert len(read(tmp_path / "out/h/bob/a.wav")) == 2000


@pytest.mark.parametrize(("out", "handset"), [("out", "../h"), ("small", "h"), ("small/x", "h")])
def test_playback_writes_only_where_it_should(small, tmp_path, out, handset):
    before = tree(tmp_path)
    with pytest.raises(UsageError):
        collect_playback(small, tmp_path / out, "nohs", handset=handset)
    assert tree(tmp_path) == before


def test_the_stored_format_still_opens():
    assert collected_speech_db(Path(__file__).parents[1] / "samples/collection") == 88


def test_the_prompts_are_a_passage_ten_sentences_and_a_picture(tmp_path):
    assert [prompt.seconds for prompt in PROMPTS] == [None] * 11 + [40]
    (tmp_path / "own.txt").write_bytes(b"\xef\xbb\xbfOne, two.\r\n\r\n Your street [1,5 SEC]\r\n")
    own = [(prompt.text, prompt.seconds) for prompt in read_prompts(tmp_path / "own.txt")]
    assert own == [("One, two.", None), ("Your street", 1.5)]


def live(loop, folder):
    (folder / "prompts.txt").write_text("Say the first.\nSay the second.\nYour street [3 s]\n")
    options = ["--device", "dut", "--speaker", "anna", "--handset", "h", "--prompts", "prompts.txt"]
    command = ["-m", "handsetlab", "collect", "live", "out", *options]
    return pexpect.spawn(
        sys.executable, command, env=loop.env, cwd=folder, timeout=60, encoding="utf-8"
    )


def answer(terminal, question, key=""):
    terminal.expect(question)
    terminal.sendline(key)


def speak(terminal, seconds=None):
    """Record until a take is saved: on a busy machine, the card may lose samples first."""
    answer(terminal, "Enter records")
    if seconds:
        answer(terminal, rf"\[#+\.*\] +-\d+ dB +{seconds}\.\d s")
    if terminal.expect(["Saved", "lost samples"]):
        answer(terminal, "Enter tries again")
        speak(terminal, seconds)


def test_live_records_redoes_and_resumes(voices, tmp_path):
    home = tmp_path / "out/h/anna"
    with jack_loop("talker", speech=open_corpus(voices).utterances[0].path) as loop:
        terminal = live(loop, tmp_path)
        terminal.expect("Say the first")
        speak(terminal, 2)
        first_take = (home / "prompt001.wav").read_bytes()
        answer(terminal, "r redoes", "r")
        speak(terminal, 3)
        answer(terminal, "r redoes", "q")
        terminal.expect("1 recorded; 2 left")
        terminal.expect(pexpect.EOF)
        kept = (home / "prompt001.wav").read_bytes()

        terminal = live(loop, tmp_path)
        terminal.expect("1 of 3 prompts are already recorded")
        answer(terminal, "s skips", "s")
        terminal.expect("Talk for 3 s")
        speak(terminal)
        answer(terminal, "r redoes")
        terminal.expect(pexpect.EOF)
        terminal.close()
    assert terminal.exitstatus == 0
    assert first_take != kept == (home / "prompt001.wav").read_bytes()
    assert sorted(tree(home)) == ["prompt001.txt", "prompt001.wav", "prompt003.wav"]
    talk, voice = read(home / "prompt003.wav"), open_corpus(voices).utterances[0].read()
    assert talk.duration_s == pytest.approx(3.3, abs=0.3)
    looped = np.tile(voice.samples, 2 + len(talk) // len(voice))
    assert correlate(looped, talk.samples).max() > 0.9 * np.sum(talk.samples**2)
    assert len(open_corpus(tmp_path / "out/h").speakers["anna"]) == 2


def test_live_does_not_save_silence(tmp_path):
    with jack_loop("silent") as loop:
        terminal = live(loop, tmp_path)
        answer(terminal, "Enter records")
        answer(terminal, r"dB +1\.\d s")
        terminal.expect("no speech was heard")
        terminal.sendeof()
        terminal.expect("0 recorded; 3 left")
        terminal.expect(pexpect.EOF)
    assert not list(tmp_path.rglob("*.wav"))
