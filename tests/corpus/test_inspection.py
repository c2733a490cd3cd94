"""`inspect`, on speech with planted faults whose size is known."""

import csv
import json
import tracemalloc

import numpy as np
import pytest
from scipy import signal

import handsetlab as hl
from handsetlab.corpus.quality import QualityMeter
from handsetlab.corpus.split import split_caveats, split_speakers
from handsetlab.report.pages import page_of

RATE_HZ = 16000


def hiss(length, level_dbov, seed=0):
    return 10 ** (level_dbov / 20) * np.random.default_rng(seed).standard_normal(length)


def bursts(seconds=8, level_dbov=-26, seed=1):
    """Noise up to 3 kHz that is on for three seconds in four: speech whose level is known."""
    low_pass = signal.cheby2(16, 90, 3200, fs=RATE_HZ, output="sos")
    sound = signal.sosfilt(low_pass, hiss(seconds * RATE_HZ, 0, seed))
    times_s = np.arange(len(sound)) / RATE_HZ % 4
    return (
        sound
        / sound.std()
        * 10 ** (level_dbov / 20)
        * np.clip(20 * np.minimum(times_s, 3 - times_s), 0, 1)
    )


def quality(samples, block=50_000):
    samples = np.asarray(samples, np.float32)
    blocks = (samples[at : at + block] for at in range(0, len(samples), block))
    return QualityMeter(blocks, RATE_HZ).quality()


@pytest.mark.parametrize("snr_db", [5, 20, 50])
def test_snr_is_the_one_that_was_mixed(snr_db):
    found = quality(bursts() + hiss(8 * RATE_HZ, -26 - snr_db) + 0.03)
    assert found.snr_db == pytest.approx(snr_db, abs=0.7)
    assert found.dc_offset == pytest.approx(0.03, abs=1e-3)
    assert (found.clipped_pct, found.dropouts, found.hum_hz, found.silence_pct) == (0, 0, None, 0)


def test_level_and_band_and_no_dependence_on_blocks():
    samples = bursts(40) + hiss(40 * RATE_HZ, -90)
    found = quality(samples)
    assert found.level_dbov == pytest.approx(-26, abs=0.6)
    assert found.high_hz == pytest.approx(3150, abs=150)
    assert quality(samples, 7777) == found


def test_clipping_is_counted_after_the_level_is_lowered():
    samples = bursts()
    expected_pct = 100 * np.mean(np.abs(samples) >= 0.12)
    assert quality(samples.clip(-0.12, 0.12) / 9).clipped_pct == pytest.approx(
        expected_pct, rel=0.03
    )
    rippled = signal.resample_poly(signal.resample_poly(bursts(12).clip(-0.07, 0.07), 3, 4), 4, 3)
    assert quality(rippled).clipped_pct > 5
    samples[:8000] = 0.5 * np.sin(0.17 * np.arange(8000))
    assert quality(samples).clipped_pct == 0


def test_long_flat_tops_and_eight_bits_make_no_dropouts():
    samples = bursts() + hiss(8 * RATE_HZ, -55)
    assert quality(np.round(samples * 128) / 128).dropouts == 0
    samples[8000:8600] = np.minimum(0.7, 1.4 * np.sin(np.pi * (np.arange(600) + 0.5) / 600))
    found = quality(samples)
    assert (found.dropouts, found.silence_pct) == (0, 0)
    assert found.clipped_pct == pytest.approx(100 * 400 / len(samples), rel=0.01)


@pytest.mark.parametrize(("mains_hz", "harmonics"), [(50.2, [1, 2, 3]), (59.9, [5, 7, 9])])
def test_hum_has_its_frequency_and_its_level(mains_hz, harmonics):
    turns = mains_hz * np.arange(8 * RATE_HZ) / RATE_HZ
    hum = sum(np.sin(2 * np.pi * order * turns) for order in harmonics)
    found = quality(bursts() + hiss(8 * RATE_HZ, -70) + hum / hum.std() * 10 ** (-51 / 20))
    assert (found.hum_hz, found.hum_db) == (round(mains_hz), pytest.approx(-25, abs=1.5))


def test_dropouts_gates_and_padding_are_told_apart():
    samples = bursts() + hiss(8 * RATE_HZ, -60)
    padded = quality(np.pad(samples, RATE_HZ))
    assert (padded.silence_pct, padded.gated, padded.dropouts) == (20, False, 0)
    assert padded.snr_db == pytest.approx(34, abs=0.7)
    gated = quality(bursts())
    assert (gated.gated, gated.snr_db, gated.dropouts) == (True, None, 0)
    for start_s, length_s in ((1.2345, 0.01), (2, 0.02), (5.5, 0.2)):
        samples[round(start_s * RATE_HZ) :][: round(length_s * RATE_HZ)] = 0
    holed = quality(samples)
    assert (holed.dropouts, holed.fault_s) == (3, pytest.approx(1.2345, abs=0.01))


def test_memory_does_not_grow_with_a_file():
    stretch = (bursts(16) + hiss(16 * RATE_HZ, -60)).astype(np.float32)
    peaks = []
    for count in (4, 40):
        tracemalloc.start()
        QualityMeter((stretch.copy() for _ in range(count)), RATE_HZ)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.1 * peaks[0]


@pytest.fixture(scope="module")
def speech(voices):
    return {
        speaker: [spoken.read() for spoken in own]
        for speaker, own in hl.open_corpus(voices).speakers.items()
    }


def test_the_command_names_each_planted_fault_and_no_other_file(cli, speech, tmp_path):
    home, sentences = tmp_path / "corpus", [audio for own in speech.values() for audio in own]
    for number, audio in enumerate(sentences[:24]):
        hl.write(home / f"s{number // 6}" / f"{number}.wav", audio)
    spare = (audio.samples.copy() for audio in sentences[24:])
    holed, hummed = next(spare), next(spare)
    holed[np.abs(holed).argmax() :][:320] = 0
    planted = {
        "silent": np.zeros(RATE_HZ),
        "empty": np.zeros(0),
        "short": next(spare)[8000:8010],
        "no speech": hiss(2 * RATE_HZ, -30),
        "clipped": next(spare).clip(-0.08, 0.08),
        "dropouts": holed,
        "hum": hummed + 0.01 * np.sin(2 * np.pi * 50 * np.arange(len(hummed)) / RATE_HZ),
        "quiet": next(spare) / 20,
        "duplicate": np.pad(-0.7 * sentences[0].samples, 999),
    }
    for kind, samples in planted.items():
        hl.write(home / "s9" / f"{kind}.wav", hl.Audio(samples, RATE_HZ))
    hl.write(home / "s9" / "odd format.wav", sentences[-1], encoding="ulaw")
    (home / "s9" / "unreadable.wav").write_bytes(b"")
    done = cli("inspect", home, "--out", tmp_path / "out", "--jobs", 1, status=1)
    assert "unreadable.wav: the file is empty" in done.stderr
    with (tmp_path / "out" / "faults.csv").open() as file:
        unreadable, *rows = csv.DictReader(file)
    assert unreadable["fault"] == "unreadable"
    found = {(row["fault"], row["file"]) for row in rows}
    assert found >= {(kind, f"s9/{kind}") for kind in [*planted, "odd format"]}
    assert all(file.startswith("s9/") for _, file in found)
    assert any("s0/0, which is listed under another speaker" in row["detail"] for row in rows)
    saved = hl.load_result(tmp_path / "out", hl.Inspection)
    assert (saved.speakers, len(saved.utterances)) == (5, 34)
    assert (tmp_path / "out" / "report.html").read_text().count("<audio") >= 8


def test_segments_and_two_sided_calls_without_speakers(speech, tmp_path):
    near, far = (
        np.concatenate([a.samples for a in own])[:160_000] for own in [*speech.values()][:2]
    )
    hl.write(tmp_path / "calls" / "call.flac", hl.Audio(np.stack([near, far / 10], 1), RATE_HZ))
    found = hl.inspect_corpus(tmp_path / "calls", jobs=1)
    first, second = found.utterances
    assert (found.speakers, found.duration_s, first.encoding) == (None, 10, "flac pcm16")
    assert (first.channel, second.channel) == (1, 2)
    assert first.quality.peak_dbov == pytest.approx(20 * np.log10(np.abs(near).max()), abs=0.01)
    assert hl.inspect_corpus(tmp_path / "calls" / "call.flac").utterances == found.utterances
    rows = [
        {
            "audio_filepath": "calls/call.flac",
            "offset": at,
            "duration": 3,
            "speaker": "a",
            "channel": 1,
        }
        for at in (0, 3, 9)
    ]
    (tmp_path / "list.jsonl").write_text("\n".join(map(json.dumps, rows)))
    listed = hl.inspect_corpus(tmp_path / "list.jsonl", jobs=1)
    assert [file.quality.duration_s for file in listed.utterances] == [3, 3]
    assert "ends before its segment" in listed.left_out[0]


def over_lines(speech, line_of, group_of=lambda number: None):
    """Rows of the speech, under noise whose colour and level are those of `line_of`."""
    rows = []
    for speaker, own in enumerate(speech.values()):
        for number, audio in enumerate(own):
            rng = np.random.default_rng(line_of(speaker, number))
            noise = hiss(len(audio), rng.uniform(-58, -46), seed=10 * speaker + number)
            noisy = audio.samples + signal.lfilter(rng.normal(0, 0.5, 5), 1, noise)
            row = {"speaker": str(speaker), "audio": audio.with_samples(noisy)}
            rows.append(row | {"session": group_of(number)})
    return rows


@pytest.mark.parametrize(
    ("line_of", "group_of", "identifies"),
    [
        (lambda speaker, _: speaker, lambda _: None, True),
        (lambda *_: 0, lambda _: None, False),
        (lambda speaker, _: speaker % 2, lambda _: None, False),
        (lambda speaker, number: [speaker, number // 3], lambda number: str(number // 3), False),
    ],
    ids=["a line each", "one line", "two lines", "a line for each listed session"],
)
def test_pauses_identify_speakers_only_by_their_own_lines(speech, line_of, group_of, identifies):
    rows = over_lines(speech, line_of, group_of)
    test = hl.inspect_corpus(rows, jobs=1).pauses
    assert (test.identifies, test.chance_pct) == (identifies, 12.5)
    caveats = split_caveats(split_speakers([hl.open_corpus(rows)]))
    assert any("pauses alone" in caveat for caveat in caveats) == identifies


@pytest.mark.parametrize(("lines", "is_cleared"), [(1, True), (2, False)])
def test_the_report_clears_the_pauses_only_near_chance(speech, lines, is_cleared):
    result = hl.inspect_corpus(over_lines(speech, lambda speaker, _: speaker % lines), jobs=1)
    assert not result.pauses.identifies
    assert ("do not give the speakers away" in page_of(result).finding) == is_cleared


@pytest.mark.parametrize(("name", "caveats"), [("calls", 1), ("an4", 0)])
def test_a_study_of_real_calls_has_the_caveat_and_one_of_an4_has_not(shared_data, name, caveats):
    result = hl.study_steps(
        shared_data / name, conditions=["clean"], selection=hl.Selection(speakers=10), jobs=1
    )
    assert sum("pauses alone" in caveat for caveat in result.caveats) == caveats
