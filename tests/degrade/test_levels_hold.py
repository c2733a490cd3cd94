"""Offsets, rooms and curves in absolute units change no level by surprise."""

import numpy as np
import pytest
from sounds import db, gains_db, put, tone

import handsetlab as hl
from handsetlab.audio.levels import active_level_dbov


@pytest.fixture(scope="module")
def speech(voices):
    return hl.read(next(voices.rglob("*.WAV")))


@pytest.mark.parametrize(
    "chain",
    [
        *(hl.Chain([hl.Noise(snr_db=20, reference=kind)]) for kind in ("peak", "active", "mean")),
        hl.Chain([hl.Impulses(per_second=20)]),
        hl.Chain([hl.Level()]),
        hl.Chain([hl.Saturate(drive_db=12)], speech_db=88),
        hl.Chain([hl.Codec(codec="ulaw")], speech_db=88),
        "ntimit-carbon",
        "cb2",
    ],
    ids=lambda chain: getattr(chain, "impairments", [chain])[0],
)
def test_an_offset_changes_nothing_that_is_heard(speech, chain):
    chain, quiet = hl.load_chain(chain), speech.scaled(-20)
    plain, offset = (
        chain(quiet.with_samples(quiet.samples + size), key="a").samples for size in (0, 0.03)
    )
    assert db(np.std(offset - plain) / np.std(plain)) < -30


def test_an_offset_neither_opens_the_gate_nor_moves_the_granules():
    faint = tone(1000, 0.003)
    offset = faint.with_samples(faint.samples + 0.03)
    assert hl.Chain([hl.AutomaticGain()]).run(offset).steps[0]["gain_range_db"] == [0, 0]
    chain = hl.Chain([hl.Carbon(grain_db=-200, second_harmonic_db=-120, overload_db=140)])
    levels = [db(np.std(chain(audio).samples[4000:-4000])) for audio in (faint, offset)]
    assert levels[1] == pytest.approx(levels[0], abs=0.1)


@pytest.mark.parametrize("seed", range(8))
def test_a_rooms_response_in_fir_keeps_the_level_of_speech(speech, tmp_path, seed):
    taps = np.random.default_rng(seed).normal(0, 0.03, 12000) * np.logspace(0, -3, 12000)
    taps[0] = 0.5
    put(tmp_path, "room.wav", audio=hl.Audio(np.pad(taps, (24000, 0)), 24000), encoding="float")
    chain = hl.Chain([hl.Fir(file=tmp_path / "room.wav")])
    assert db(np.std(chain(speech).samples) / np.std(speech.samples)) == pytest.approx(0, abs=2)
    assert chain.stream(16000).latency_s < 0.02


def test_clipping_at_a_codec_is_logged(speech):
    chain = hl.Chain([hl.Codec(codec="ulaw")])
    loud = speech.scaled(-3 - active_level_dbov(speech))
    clipped = [chain.run(audio).steps[0]["clipped_samples"] for audio in (speech, loud)]
    assert clipped[0] == 0 < clipped[1]


@pytest.mark.parametrize(
    ("heading", "level_db", "gain_db"),
    [
        ("SPL (dB)", 75, 0),
        ("dB SPL", 128, 0),
        ("dB", 75, 0),
        ("Level (dBFS)", -24, 0),
        ("Sensitivity (dBV/Pa)", -38, 0),
        ("Gain (dB)", -24, -24),
        ("Gain (dB)", 20, 20),
    ],
)
def test_a_curve_of_levels_gives_its_shape_and_one_of_gains_its_gain(
    tmp_path, heading, level_db, gain_db
):
    rows = [f"{hz},{level_db + rise}" for hz, rise in ((300, -6), (1000, 0), (3000, -4))]
    (tmp_path / "r.csv").write_text("\n".join([f"Hz,{heading}", *rows]))
    gains = gains_db(hl.Chain([hl.Response(file=tmp_path / "r.csv")]))
    assert gains[[300, 1000, 3000]] - gain_db == pytest.approx([-6, 0, -4], abs=0.1)


def test_points_typed_in_db_spl_give_their_shape():
    gains = gains_db(hl.Chain([hl.Response(points=[(300, 69), (1000, 75), (3000, 79)])]))
    assert gains[[300, 1000, 3000]] == pytest.approx([-6, 0, 4], abs=0.1)
