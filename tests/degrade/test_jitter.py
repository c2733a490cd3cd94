from itertools import pairwise

import numpy as np
import pytest
from calls import level_db, streamed, vowel

from handsetlab import Audio, Chain, Jitter


@pytest.mark.parametrize("rate_hz", [8000, 44100])
@pytest.mark.parametrize("max_shift_ms", [4, 60, 300])
def test_the_log_says_to_the_sample_where_speech_moved(max_shift_ms, rate_hz):
    noise = np.random.default_rng(0).normal(0, 0.1, 10 * rate_hz).astype(np.float32)
    done = Chain([Jitter(max_shift_ms=max_shift_ms)]).run(Audio(noise, rate_hz))
    assert len(done.audio) == len(noise)
    shifts = done.steps[0]["shifts"]
    steps_ms = np.diff([0, *(shift_ms for _, shift_ms in shifts)])
    assert steps_ms.max() > 0 > steps_ms.min()
    checked, before_ms = 0, 0
    for (start_s, shift_ms), (stop_s, _) in pairwise([(0, 0), *shifts, (10, 0)]):
        assert 0 <= shift_ms <= max_shift_ms
        # Leave out the stretch itself and the cross-fades on either side.
        start = round((start_s + (max(0, shift_ms - before_ms) + 11) / 1000) * rate_hz)
        places = np.arange(start, round((stop_s - 0.004) * rate_hz))
        moved = noise[places - round(shift_ms * rate_hz / 1000)]
        assert np.array_equal(done.audio.samples[places], moved)
        checked, before_ms = checked + len(places), shift_ms
    assert checked > 0.7 * len(noise)


def test_stretches_and_skips_leave_no_click_and_no_hole():
    tone = Audio(0.5 * np.sin(2 * np.pi * 130 * np.arange(80000) / 8000), 8000)
    out = Chain([Jitter(max_shift_ms=20, per_second=2)])(tone).samples
    assert np.abs(np.diff(out)).max() < 2 * np.abs(np.diff(tone.samples)).max()
    assert min(map(level_db, out.reshape(-1, 160))) > level_db(tone.samples) - 4


@pytest.mark.parametrize("fields", [{"max_shift_ms": 0}, {"per_second": 0}])
def test_a_calm_network_changes_nothing(fields):
    assert np.array_equal(Chain([Jitter(**fields)])(vowel(8000)).samples, vowel(8000).samples)


@pytest.mark.parametrize("per_second", [2, 50])
def test_any_blocks_give_the_same_audio_and_log(per_second):
    chain, speech = Chain([Jitter(per_second=per_second)]), vowel(16000, 3)
    whole = chain.run(speech, key="a")
    out, stream = streamed(chain, speech, key="a")
    assert np.array_equal(out, whole.audio.samples)
    assert stream.steps == whole.steps
