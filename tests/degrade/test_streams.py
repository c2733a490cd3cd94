"""Every step and preset gives the same audio however its input is cut, live or from a file."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pytest
from sounds import put

import handsetlab as hl
from handsetlab.audio.levels import active_level_dbov
from handsetlab.audio.processors import BLOCK_SAMPLES
from handsetlab.degrade.chain_file import chain_from_table, preset_names
from handsetlab.degrade.step import step_kinds

# The fields with which each kind does something. One that is not listed runs with its defaults.
FIELDS = {
    "choice": [
        {"option": [{"step": [{"kind": "resample", "rate_hz": 11025}, {"kind": "carbon"}]}]},
        {"option": [{"chain": "ntimit-carbon"}, {"chain": "el1"}]},
    ],
    "clip": [{"limit_dbov": -24}, {"limit_dbov": -24, "oversample": 1}],
    "codec": [{"codec": "ulaw"}, {"codec": "gsm"}],
    "dtmf": [{"digits": "12#", "snr_db": 10}],
    "fir": [{"file": "response.wav"}],
    "frequency-shift": [{"shift_hz": 7}],
    "hum": [{"snr_db": 20}],
    "impulses": [{"per_second": 100, "duration_ms": 20}],
    "mnru": [{"q_db": 15}],
    "noise": [
        {"snr_db": 20},
        {"snr_db": 20, "colour": "pink", "reference": "active"},
        {"snr_db": 20, "file": "response.wav", "reference": "mean"},
    ],
    "packet-loss": [{"loss_pct": 20}],
    "polynomial": [{"coefficients": [0.01, 1, 0.5, -2]}],
    "resample": [{"rate_hz": 11025}, {"rate_hz": 48000}],
    "response": [{"curve": "irs-send", "variation_db": 2}],
    "saturate": [{"drive_db": 20}],
    "tone": [{"frequency_hz": 440, "snr_db": 20}],
}
# A twin must be fitted first, so its own tests stream it.
KINDS = [
    kind
    for kind, step in step_kinds().items()
    if step.__module__.startswith("handsetlab") and kind != "twin"
]
CHAINS = [
    pytest.param({"kind": kind, **fields}, id=f"{kind}-{number}")
    for kind in KINDS
    for number, fields in enumerate(FIELDS.get(kind, [{}]), start=1)
] + preset_names()
# These round to whole numbers or decide by a threshold, which turns rounding into another output.
QUANTISING = ("codec", "suppress")


def babble(rate_hz, seconds=0.7, seed=0):
    """Voiced syllables with pauses between them, over faint noise."""
    rng, times_s = np.random.default_rng(seed), np.arange(round(seconds * rate_hz)) / rate_hz
    turns = 2 * np.pi * (130 * times_s + 3 * np.sin(2 * np.pi * times_s))
    voice = sum(np.sin(k * turns + rng.uniform(0, 7)) / k for k in range(1, 24))
    syllables = np.maximum(0, np.sin(2 * np.pi * 3 * times_s) + 0.4)
    return hl.Audio(0.06 * voice * syllables + rng.normal(0, 1e-3, len(times_s)), rate_hz)


def cut(samples, seed):
    """Blocks from none and one sample up to thousands, as likely in each decade."""
    rng, start = np.random.default_rng(seed), 0
    while start < len(samples):
        size = int(10 ** rng.uniform(-0.3, 3.4))
        yield samples[start : start + size]
        start += size


def streamed(stream, blocks):
    outputs, given = [], 0
    for block in blocks:
        outputs.append(stream.process(block))
        given += len(block)
        held_s = given / stream.rate_hz - sum(map(len, outputs)) / stream.out_rate_hz
        assert -1e-9 <= held_s <= stream.latency_s + 1e-9
    return np.concatenate([*outputs, stream.flush()])


def difference_db(got, expected):
    assert got.shape == expected.shape
    return 10 * np.log10(np.sum((got - expected) ** 2) / np.sum(expected**2) + 1e-30)


def before_any_codec(chain):
    steps = list(itertools.takewhile(lambda step: step.kind not in QUANTISING, chain.steps))
    for at, step in enumerate(steps):
        if step.kind == "choice":
            options = [replace(one, step=before_any_codec(one.chain).steps) for one in step.option]
            steps[at] = replace(step, option=options)
    return replace(chain, steps=steps)


def losses(steps):
    """The log of each packet-loss step, at any depth."""
    inner = [loss for entry in steps for loss in losses(entry.get("steps", []))]
    return [entry for entry in steps if entry["kind"] == "packet-loss"] + inner


def lag(got, expected):
    size = 2 * len(got)
    likeness = np.fft.irfft(np.fft.rfft(got, size) * np.fft.rfft(expected, size).conj())
    return int(np.fft.fftshift(likeness).argmax()) - len(got)


@pytest.fixture(params=CHAINS)
def chain(request, tmp_path):
    source = request.param
    if isinstance(source, dict):
        taps = np.random.default_rng(0).normal(0, 0.1, 900) * np.exp(-np.arange(900) / 200)
        put(tmp_path, "response.wav", audio=hl.Audio(taps, 22050))
        source = chain_from_table({"step": [source]}, tmp_path)
    try:
        return hl.load_chain(source)
    except hl.HandsetlabError as error:
        if "install" not in str(error).lower():
            raise
        pytest.skip(str(error))


@pytest.mark.parametrize(("rate_hz", "seed"), [(8000, 1), (16000, 2), (44100, 3)])
def test_a_stream_in_random_blocks_gives_what_the_file_gives(chain, rate_hz, seed):
    audio, plain = babble(rate_hz), before_any_codec(chain)
    stream = plain.stream(rate_hz, seed, "call", like=audio)
    expected = plain(audio, seed, "call").samples
    assert difference_db(streamed(stream, cut(audio.samples, seed)), expected) < -80
    if plain != chain:
        stream, done = (
            chain.stream(rate_hz, seed, "call", like=audio),
            chain.run(audio, seed, "call"),
        )
        got = streamed(stream, cut(audio.samples, seed))
        assert len(got) == len(done.audio)
        assert abs(lag(got, done.audio.samples)) <= rate_hz / 8000
        assert losses(stream.steps) == losses(done.steps)


def test_a_recording_read_in_blocks_is_the_same_to_the_last_bit(chain):
    audio = hl.Audio(np.resize(babble(16000).samples, BLOCK_SAMPLES + 5003), 16000)
    pieces = np.array_split(audio.samples, 3)
    stream = chain.stream_over(lambda: pieces, 16000, 4, "call", threads=2)
    got = np.concatenate([*map(stream.process, pieces), stream.flush()])
    done = chain.run(audio, 4, "call")
    np.testing.assert_array_equal(got, done.audio.samples)
    assert stream.steps == done.steps


def test_a_stream_that_gets_nothing_gives_nothing(chain):
    assert chain.stream(16000).flush().shape == (0,)


@pytest.mark.parametrize("rate_hz", [8000, 16000, 44100, 48000])
@pytest.mark.parametrize("chain", preset_names(), indirect=True)
def test_a_preset_holds_back_a_tenth_of_a_second_at_most(chain, rate_hz):
    has_choice = any(step.kind == "choice" for step in chain.steps)
    seeds = range(20 if has_choice else 1)
    assert max(chain.stream(rate_hz, seed).latency_s for seed in seeds) <= 0.1


@pytest.mark.parametrize("name", ["carb", "cb2", "el1"])
def test_a_stated_level_is_enough_where_steps_need_no_other(name):
    chain, audio = hl.load_chain(name), babble(16000).scaled(-13)
    stream = chain.stream(16000, key="call", speech_dbov=active_level_dbov(audio))
    expected = chain(audio, key="call").samples
    assert difference_db(streamed(stream, cut(audio.samples, 0)), expected) < -80


def test_each_side_of_a_stereo_stream_is_as_in_the_file():
    audio = hl.Audio(np.stack([babble(16000, seed=seed).samples for seed in (1, 2)], 1), 16000)
    chain = hl.load_chain("ntimit-carbon")
    stream = chain.stream(16000, key="call", channels=2, like=audio)
    expected = chain(audio, key="call").samples
    assert difference_db(streamed(stream, cut(audio.samples, 0)), expected) < -80


@pytest.mark.parametrize("rate_hz", [8000, 44100])
def test_a_room_among_other_filters_streams_as_it_runs(rate_hz):
    steps = [hl.Bandlimit(), hl.Resample(rate_hz=16000), hl.Room(), hl.Resample(rate_hz=11025)]
    chain, audio = hl.Chain(steps), babble(rate_hz)
    got = streamed(chain.stream(rate_hz, key="call"), cut(audio.samples, 0))
    assert difference_db(got, chain(audio, key="call").samples) < -80


def test_a_stated_level_gives_about_the_noise_that_real_speech_gets(shared_data):
    chain, misses_db = hl.load_chain("ntimit"), []
    for path in sorted((shared_data / "librispeech-text").rglob("*.flac")):
        audio = hl.read(path)
        stream = chain.stream(16000, key=path.stem, speech_dbov=active_level_dbov(audio))
        logs = stream.steps, chain.run(audio, key=path.stem).steps
        misses_db.append(np.subtract(*(log[-1]["reference_dbov"] for log in logs)))
    assert np.median(misses_db) == pytest.approx(0, abs=2)


def test_a_stream_claims_no_snr_since_it_has_not_measured_the_speech():
    stream = hl.Chain([hl.Noise(snr_db=20, reference="active")]).stream(16000, speech_dbov=-30)
    streamed(stream, [np.zeros(16000, np.float32)])
    assert stream.steps[0]["achieved_dbov"] == pytest.approx(-50, abs=0.1)
    assert "achieved_snr_db" not in stream.steps[0]


def test_a_source_may_fill_the_same_array_again():
    chain, audio, buffer = hl.Chain([hl.Bandlimit()]), babble(16000), np.empty(320, np.float32)

    def refilled():
        for frame in audio.samples.reshape(-1, 320):
            buffer[:] = frame
            yield buffer

    assert difference_db(streamed(chain.stream(16000), refilled()), chain(audio).samples) < -80


@dataclass(frozen=True, kw_only=True)
class Backwards(hl.Step):
    kind = "test-backwards"

    def apply(self, audio, draw):
        return audio.with_samples(audio.samples[::-1])


def test_a_step_that_needs_the_whole_signal_is_refused_live_by_name():
    inside = hl.Choice(option=[hl.Option(), hl.Option(name="odd", weight=1e-6, step=[Backwards()])])
    with pytest.raises(hl.HandsetlabError, match=r"step 2: test-backwards: .*cannot run live"):
        hl.Chain([hl.Echo(), Backwards()]).stream(16000)
    with pytest.raises(hl.HandsetlabError, match="option odd: step 1: test-backwards"):
        hl.Chain([inside]).stream(16000)


def test_such_a_step_still_gets_the_whole_of_a_long_recording():
    samples = np.resize(babble(8000).samples, 2 * BLOCK_SAMPLES + 1)
    pieces = np.array_split(samples, 5)
    stream = hl.Chain([Backwards()]).stream_over(lambda: pieces, 8000)
    got = np.concatenate([*map(stream.process, pieces), stream.flush()])
    np.testing.assert_array_equal(got, samples[::-1])


@dataclass(frozen=True, kw_only=True)
class Wrapping(hl.Step):
    kind = "test-wrapping"
    function: object

    def open(self, incoming, draw):
        function = self.function

        class Own(hl.Processor):
            def process(self, block, last=False):
                return function(block)

        return Own()


def test_a_users_processor_streams_and_is_held_to_the_length():
    audio = babble(8000)
    doubling = hl.Chain([Wrapping(function=lambda block: 2 * block.astype(float))])
    for got in (doubling(audio).samples, streamed(doubling.stream(8000), cut(audio.samples, 0))):
        np.testing.assert_array_equal(got, 2 * audio.samples, strict=True)
    for wrong in (lambda block: block[1:], lambda block: block.repeat(2), lambda block: None):
        with pytest.raises(hl.HandsetlabError, match=r"test-wrapping: Own\.process must"):
            hl.Chain([Wrapping(function=wrong)])(audio)
