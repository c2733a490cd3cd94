import numpy as np
import pytest
from calls import streamed, vowel

from handsetlab.audio.signal import Audio
from handsetlab.degrade.chain import Chain
from handsetlab.degrade.steps.packet_loss import Concealing, PacketLoss, lost_packets
from handsetlab.runtime.errors import UsageError


@pytest.mark.parametrize(("rate", "burst"), [(0.02, 1), (0.05, 3), (0.3, 8), (0.2, None)])
def test_rate_and_mean_burst_match_within_sampling_error(rate, burst):
    count = 200_000
    lost = lost_packets(np.random.default_rng(0), count, rate, burst)
    burst = burst or 1 / (1 - rate)
    bursts = np.count_nonzero(np.diff(lost.astype(int), prepend=0) == 1)
    # Burst lengths are geometric, and the chain's correlation inflates the rate's variance.
    correlation = 1 - 1 / burst / (1 - rate)
    rate_sd = np.sqrt(rate * (1 - rate) / count * (1 + correlation) / (1 - correlation))
    assert lost.mean() == pytest.approx(rate, abs=3.5 * rate_sd)
    burst_sd = np.sqrt(burst * (burst - 1) / bursts)
    assert lost.sum() / bursts == pytest.approx(burst, abs=3.5 * burst_sd)


def test_short_utterances_lose_their_fair_share():
    rng = np.random.default_rng(0)
    lost = [lost_packets(rng, 3, 0.2, 10) for _ in range(4000)]
    assert np.mean(lost) == pytest.approx(0.2, abs=0.02)


def test_the_log_lists_the_very_packets_that_went_silent():
    done = Chain([PacketLoss(loss_pct=20, burst_packets=3, packet_ms=10, conceal=False)]).run(
        Audio(np.ones(16000), 8000)
    )
    expected = np.ones((200, 80))
    for first, length in done.steps[0]["bursts"]:
        expected[first : first + length] = 0
    assert np.array_equal(done.audio.samples, expected.ravel())
    assert done.steps[0]["achieved_loss_pct"] == pytest.approx(100 * (1 - expected.mean()))


@pytest.mark.parametrize("conceal", ["auto", "repeat", "silence"])
def test_no_loss_changes_nothing_and_total_loss_leaves_nothing(conceal):
    noise = Audio(np.random.default_rng(0).normal(0, 0.1, 4001), 8000)
    kept, gone = (
        Chain([PacketLoss(loss_pct=loss, burst_packets=2, conceal=conceal)])(noise).samples
        for loss in (0, 100)
    )
    assert np.array_equal(kept, noise.samples)
    assert not gone.any()


def test_repeating_restores_a_signal_whose_period_is_the_packet():
    ramps = Audio(np.tile(np.linspace(-0.5, 0.5, 160), 100), 8000)
    done = Chain([PacketLoss(loss_pct=10, conceal="repeat")]).run(ramps, key="a")
    assert done.steps[0]["bursts"][0][0] > 0
    assert np.array_equal(done.audio.samples, ramps.samples)


@pytest.mark.parametrize("rate_hz", [8000, 44100])
def test_a_steady_voice_is_continued_and_fades_as_g711_appendix_i_says(rate_hz):
    times = np.arange(rate_hz // 2) / rate_hz
    period = round(rate_hz / 125)
    voice = sum(np.sin(2 * np.pi * k * rate_hz / period * times + k) / k for k in (1, 2, 5))
    samples = voice.astype(np.float32)
    start, stop = round(0.2 * rate_hz), round(0.3 * rate_hz)
    samples[start:stop] = np.nan
    missing = np.isnan(samples)
    samples = Concealing(lambda _: missing, rate_hz, "pitch").process(samples, last=True)
    gain = np.interp(times, (0.21, 0.26), (1, 0))
    assert samples[:stop] == pytest.approx((voice * gain)[:stop], abs=1e-3)
    back = stop + round(0.01 * rate_hz)
    assert samples[back:] == pytest.approx(voice[back:], abs=1e-6)


@pytest.mark.parametrize("packet_ms", [2.5, 20, 100])
@pytest.mark.parametrize("conceal", ["pitch", "repeat", "silence"])
def test_any_blocks_give_the_same_audio_and_log(conceal, packet_ms):
    chain = Chain([PacketLoss(loss_pct=40, burst_packets=2, packet_ms=packet_ms, conceal=conceal)])
    speech = vowel(11025)
    whole = chain.run(speech, key="a")
    out, stream = streamed(chain, speech, key="a")
    assert np.array_equal(out, whole.audio.samples)
    assert stream.steps == whole.steps


def test_bursts_too_short_for_the_rate_are_refused():
    with pytest.raises(UsageError, match="Raise burst_packets to 3 or more"):
        PacketLoss(loss_pct=75, burst_packets=2)
