import numpy as np
import pytest
from scipy import signal

import handsetlab as hl

RATE = 8000


def bursts(quiet_db):
    """A 500 Hz tone that is loud in every other second."""
    seconds = np.arange(6 * RATE) / RATE
    amplitude = np.where(seconds % 2 < 1, 0.2, 0.2 * 10 ** (quiet_db / 20))
    return hl.Audio(amplitude * np.sin(2 * np.pi * 500 * seconds), RATE)


def gain_db(before, after, start_s, end_s):
    span = slice(round(start_s * RATE), round(end_s * RATE))
    return 20 * np.log10(after.samples[span].std() / before.samples[span].std())


@pytest.mark.parametrize(("ratio", "range_db"), [(2, 40), (3, 60), (10, 25)])
def test_a_gate_follows_its_law_and_leaves_loud_sound_alone(ratio, range_db):
    audio = bursts(-40)
    out = hl.Chain([hl.Gate(ratio=ratio, range_db=range_db)]).run(audio)
    under_db = out.steps[0]["threshold_dbov"] - (20 * np.log10(0.2 / np.sqrt(2)) - 40)
    assert under_db == pytest.approx(20, abs=1.5)
    expected_db = -min(range_db, (ratio - 1) * under_db)
    assert gain_db(audio, out.audio, 3.2, 3.8) == pytest.approx(expected_db, abs=0.05)
    assert gain_db(audio, out.audio, 2, 3) == pytest.approx(0, abs=0.01)


def test_a_gate_gives_the_same_in_blocks():
    audio, chain = bursts(-30), hl.Chain([hl.Gate(hold_ms=120)])
    stream = chain.stream(RATE, like=audio)
    blocks = [stream.process(block) for block in np.array_split(audio.samples, 97)]
    assert np.concatenate([*blocks, stream.flush()]) == pytest.approx(
        chain(audio).samples, abs=1e-6
    )


def test_a_mode_is_added_times_its_logged_weight():
    step = hl.Response(points=[[100, 0], [500, -3], [4000, 0]], modes=[[0, 4, 0], [2, 2, 2]])
    audio = bursts(0)
    runs = [hl.Chain([step]).run(audio, seed) for seed in range(30)]
    weights = np.array([run.steps[0]["mode_weights"] for run in runs])
    gains_db = [gain_db(audio, run.audio, 1, 5) for run in runs]
    assert gains_db == pytest.approx(-3 + weights @ [4, 2], abs=0.1)
    assert weights.std() == pytest.approx(1, abs=0.25)


def test_noise_takes_the_shape_of_its_points():
    step = hl.Noise(level_dbov=-40, points=[[250, 0], [2000, -18]], modes=[[0, 6]])
    run = hl.Chain([step]).run(hl.Audio(np.zeros(60 * RATE), RATE))
    hz, density = signal.welch(run.audio.samples, RATE, nperseg=256)
    slope = np.polyfit(np.log2(hz[10:60]), 10 * np.log10(density[10:60]), 1)[0]
    assert slope == pytest.approx((-18 + 6 * run.steps[0]["mode_weights"][0]) / 3, abs=0.15)
    assert 20 * np.log10(run.audio.samples.std()) == pytest.approx(-40, abs=0.05)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"points": [[100, 0], [900, 0]], "modes": [[1]]}, "one for each point"),
        ({"points": [[900, 0], [100, 0]], "modes": [[1, 2]]}, "from low frequency to high"),
        ({"curve": "g712", "modes": [[1]]}, "modes needs points"),
    ],
)
def test_modes_that_do_not_fit_their_points_are_refused(fields, message):
    with pytest.raises(hl.HandsetlabError, match=message):
        hl.Response(**fields)


def test_a_saved_curve_has_a_line_for_each_point(tmp_path):
    chain = hl.Chain([hl.Response(points=[[100, -1e-7], [900, 2]], modes=[[1, -2]])])
    hl.save_chain(chain, tmp_path / "chain.toml")
    assert "    [900.0, 2.0],\n" in (tmp_path / "chain.toml").read_text()
    assert hl.load_chain(tmp_path / "chain.toml") == chain
