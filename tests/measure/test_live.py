"""`live`, on real PortAudio against a JACK server; and its callback alone, on exact blocks."""

import re
import signal
import time
from dataclasses import dataclass

import numpy as np
import pytest
from jack_loop import jack_loop, start, wait_for
from scipy.signal import correlate
from sounds import tone

import handsetlab as hl
from handsetlab.measure.card.devices import Device
from handsetlab.measure.live.relay import Relay, Volume

RATE_HZ = 48000


def level_db(samples):
    return 10 * np.log10(np.mean(np.square(samples, dtype=float)) + 1e-30)


def recorded(folder, number=1):
    return (hl.read(folder / side / f"take-{number}.wav") for side in ("clean", "degraded"))


@pytest.fixture(scope="module")
def speech(voices, tmp_path_factory):
    path = tmp_path_factory.mktemp("live") / "speech.wav"
    hl.write(path, hl.open_corpus(voices).utterances[0].read(), encoding="float")
    return path


def test_the_headphones_get_what_the_chain_makes_of_the_microphone(cli, speech, tmp_path):
    with jack_loop("talker", speech=speech, listening=tmp_path / "ears.wav") as loop:
        options = ("--chain", "carb", "--device", "dut", "--seconds", 4, "--seed", 3)
        done = cli("live", *options, "--record", tmp_path / "call", env=loop.env)
    clean, degraded = recorded(tmp_path / "call")
    assert len(clean) == len(degraded) >= 4 * RATE_HZ
    assert hl.align(hl.read(speech), clean).match > 0.5

    stream = hl.load_chain("carb").stream(RATE_HZ, 3, "live")
    expected = np.concatenate([stream.process(clean.samples), stream.flush()])
    assert level_db(degraded.samples - expected) < level_db(expected) - 60

    ears, start_at = hl.read(tmp_path / "ears.wav").samples, round(2.5 * RATE_HZ)
    part = degraded.samples[start_at : start_at + RATE_HZ // 2]
    lag = int(np.argmax(correlate(ears, part, "valid")))
    assert ears[lag : lag + len(part)] == pytest.approx(10 ** (-6 / 20) * part, abs=1e-5)
    first = ears[np.flatnonzero(ears)[0] :][: RATE_HZ // 2]
    assert level_db(first) < level_db(degraded.samples[: RATE_HZ // 2]) - 30

    assert "feeds back" in done.stderr
    assert re.search(r"level \[#+\.*\] +-\d+ dB +latency +\d+ ms +dropouts \d+", done.stderr)
    assert f"{1000 * stream.latency_s:.0f} ms in the chain" in done.stdout


@pytest.mark.parametrize("fate", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_however_it_ends_the_recording_is_kept_and_never_replaced(speech, tmp_path, fate):
    earlier, file = tmp_path / "clean/take-1.wav", tmp_path / "degraded/take-2.wav"
    options = ("live", "--chain", "ntimit", "--device", "dut", "--record", tmp_path)
    with jack_loop("talker", speech=speech) as loop:
        start(loop, *options, "--seconds", 0.2).communicate(timeout=60)
        kept = earlier.read_bytes()
        running = start(loop, *options)
        wait_for(lambda: file.exists() and file.stat().st_size > 4 * RATE_HZ)
        running.send_signal(fate)
        stdout, _ = running.communicate(timeout=30)
    clean, degraded = recorded(tmp_path, 2)
    assert degraded.duration_s > 0.7
    assert earlier.read_bytes() == kept
    if fate != signal.SIGKILL:
        assert (running.returncode, len(clean)) == (0, len(degraded))
        assert str(file) in stdout


def test_real_feedback_is_named_and_turned_down(cli, tmp_path):
    with jack_loop("clipping") as loop:
        options = ("--chain", "nohs", "--device", "dut", "--seconds", 4)
        assert "Feedback: the microphone hears" in cli("live", *options, env=loop.env).stderr


def test_a_stalled_card_shows_as_dropouts_and_a_dead_one_loses_nothing(speech, tmp_path):
    file = tmp_path / "degraded/take-1.wav"
    with jack_loop("talker", speech=speech) as loop:
        running = start(loop, "live", "--chain", "nohs", "--device", "dut", "--record", tmp_path)
        wait_for(lambda: file.exists() and file.stat().st_size > 2 * RATE_HZ)
        running.send_signal(signal.SIGSTOP)
        time.sleep(0.4)
        running.send_signal(signal.SIGCONT)
        wait_for(lambda: file.stat().st_size > 10 * RATE_HZ)
        loop.server.terminate()
        _, stderr = running.communicate(timeout=40)
    assert re.search("dropouts [1-9]", stderr)
    assert (running.returncode, stderr.count("handsetlab: the sound card")) == (1, 1)
    clean, degraded = recorded(tmp_path)
    assert len(clean) == len(degraded) > 2 * RATE_HZ


@dataclass(frozen=True, kw_only=True)
class Backwards(hl.Step):
    kind = "backwards"

    def apply(self, audio, draw):
        return audio.with_samples(audio.samples[::-1])


def test_a_step_that_cannot_run_live_is_refused_by_name_before_anything_is_made(tmp_path):
    device = Device(0, "none", "none", 1, 1, RATE_HZ)
    card = hl.SoundCard(
        input=device, output=device, input_channel=1, output_channel=1, rate_hz=RATE_HZ
    )
    with pytest.raises(hl.HandsetlabError, match="backwards"):
        hl.run_live(hl.Chain([Backwards()]), card, record=tmp_path / "call")
    assert not (tmp_path / "call").exists()


def relayed(chain, spoken, leak=0.0, block=441, rate_hz=16000):
    """What is played, when `leak` of it comes back into the microphone with the next block."""
    volume = Volume(0, rate_hz)
    relay = Relay(hl.load_chain(chain).stream(rate_hz), volume, 0, slice(0, 1))
    played = np.zeros((len(spoken) // block + 1, block, 1), np.float32)
    for at in range(len(played) - 1):
        heard = np.clip(spoken[at * block :][:block, None] + leak * played[at], -1, 1)
        relay(heard, played[at + 1], block, None, 0)
    assert relay.error is None
    return played.ravel(), volume, relay


@pytest.mark.parametrize("chain", ["ntimit-carbon", "mobile", "voip"])
def test_speech_is_never_taken_for_feedback_and_never_runs_short(chain, speech):
    _, volume, relay = relayed(chain, np.tile(2 * hl.read(speech).samples, 3))
    assert (volume.howls, relay.dropouts) == (0, 0)


def test_a_steady_sound_is_not_feedback():
    played, volume, _ = relayed("nohs", tone(1000, 0.3, seconds=5).samples)
    assert volume.howls == 0
    assert level_db(played[-32000:]) == pytest.approx(level_db([0.3 / np.sqrt(2)]), abs=0.2)


@pytest.mark.parametrize(("chain", "leak"), [("nohs", 3), ("nohs", 30), ("carb", 5), ("mobile", 8)])
def test_a_howl_is_brought_down_until_it_stops(chain, leak):
    room = 1e-3 * np.random.default_rng(0).standard_normal(15 * 16000).astype(np.float32)
    played, volume, _ = relayed(chain, room, leak)
    assert volume.howls
    assert level_db(played[-32000:]) < -40
