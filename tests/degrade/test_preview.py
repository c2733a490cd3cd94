import json
import subprocess
import sys

import numpy as np
import pytest
from calls import level_db, vowel
from sounds import put, tone

import handsetlab as hl
from handsetlab.degrade.preview import Preview, preview

NESTED = """
[[step]]
kind = "tone"
name = "whistle"
frequency_hz = 500
level_dbov = -30

[[step]]
kind = "choice"
name = "route"

[[step.option]]
name = "never"
weight = 0

[[step.option]]
name = "far"
step = [
    { kind = "tone", name = "low", frequency_hz = 1000, level_dbov = { min = -40, max = -30 } },
    { kind = "tone", name = "high", frequency_hz = 2000, level_dbov = -30 },
    { kind = "tone", name = "high", frequency_hz = 2500, level_dbov = -30 },
]

[[step]]
kind = "tone"
name = "absent"
frequency_hz = 3000
level_dbov = -30
probability = 0
"""


@pytest.fixture
def speech(tmp_path):
    put(tmp_path, "in/speech.wav", audio=vowel(16000), encoding="float")
    return tmp_path / "in/speech.wav"


def test_each_stage_adds_one_impairment_with_the_values_that_it_shows(tmp_path):
    put(tmp_path, "silence.wav", audio=tone(0, rate_hz=8000, seconds=1))
    (tmp_path / "nested.toml").write_text(NESTED)
    shown = preview(tmp_path / "silence.wav", tmp_path / "nested.toml")
    lines = [np.flatnonzero(abs(np.fft.rfft(audio.samples)) > 1).tolist() for audio in shown.audio]
    assert dict(zip((stage.name for stage in shown.stages), lines, strict=True)) == {
        "before": [],
        "whistle": [500],
        "low (route: far)": [500, 1000],
        "high (route: far)": [500, 1000, 2000, 2500],
        "absent": [500, 1000, 2000, 2500],
    }
    low = shown.audio[2].samples - shown.audio[1].samples
    assert level_db(low) == pytest.approx(shown.stages[2].steps[0]["level_dbov"], abs=0.01)
    assert shown.stages[-1].steps[0]["applied"] is False


@pytest.mark.parametrize("chain", ["voip", "cb1", "babble.toml"])
def test_the_last_stage_is_what_degrade_writes_for_that_side(tmp_path, chain, monkeypatch):
    monkeypatch.chdir(tmp_path)
    put(tmp_path, "crowd/bo/1.wav", audio=vowel(8000))
    babble = '[[step]]\nkind = "noise"\nfile = "crowd"\ntalkers = 1\nsnr_db = 9'
    (tmp_path / "babble.toml").write_text(babble)
    sides = np.stack([vowel(16000).samples, vowel(16000).samples[::-1]], axis=1)
    put(tmp_path, "call.wav", audio=hl.Audio(sides, 16000), encoding="float")
    hl.degrade_file("call.wav", "out.wav", chain, seed=3)
    shown = preview("call.wav", chain, seed=3, channel=2)
    assert np.array_equal(shown.audio[-1].samples, hl.read("out.wav").samples[:, 1])


def test_a_stretch_is_cut_from_a_longer_file(speech):
    shown = preview(speech, start_s=0.25, duration_s=0.5)
    assert np.array_equal(shown.audio[0].samples, hl.read(speech).samples[4000:12000])
    assert shown.is_excerpt
    assert not preview(speech).is_excerpt


def test_the_command_writes_a_page_and_follows_an_edited_chain(tmp_path, speech, cli):
    chain, out = tmp_path / "mine.toml", tmp_path / "out"
    chain.write_text(cli("chains", "voip").stdout)
    assert "conceal=decoder" in cli("preview", speech, "--chain", chain, "--out", out).stdout
    assert (out / "report.html").read_text().count("<audio ") == 4
    chain.write_text(
        '[[step]]\nkind = "level"\nname = "<b>"\nactive_dbov = 0\n'
        '[[step]]\nkind = "codec"\ncodec = "ulaw"\n'
    )
    done = cli("preview", speech, "--chain", chain, "--out", out)
    assert "saturated on their way into codec" in " ".join(done.stdout.split())
    assert "<b>" not in (out / "report.html").read_text()
    assert len(list(out.glob("audio/*.wav"))) == 3
    stages = json.loads((out / "results.json").read_text())["stages"]
    assert stages[1]["active_dbov"] == pytest.approx(0, abs=0.1)
    assert hl.load_result(out, Preview).stages[2].steps[0]["codec"] == "ulaw"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"start_s": 5}, "no audio from 5 s on"),
        ({"channel": 2}, "there is no channel 2"),
        ({"duration_s": 500}, "up to 120 seconds"),
        ({"raw": "ulaw:8000"}, "has a header"),
    ],
)
def test_a_wrong_request_names_its_cause(speech, options, message):
    with pytest.raises(hl.HandsetlabError, match=message):
        preview(speech, **options)


def test_ten_samples_of_silence_and_no_steps_still_give_a_page(tmp_path):
    put(tmp_path, "in/scrap.wav", audio=hl.Audio(np.zeros(10), 8000))
    for chain, players in ("mobile", 6), (hl.Chain([]), 1):
        page = hl.write_report(preview(tmp_path / "in/scrap.wav", chain), tmp_path / "out")
        assert page.read_text().count("<audio ") == players


def test_it_imports_nothing_slow(tmp_path, speech):
    words = ["-X", "importtime", "-m", "handsetlab", "preview", speech, "--out", tmp_path / "out"]
    imports = subprocess.run([sys.executable, *words], capture_output=True, text=True, check=True)
    assert "matplotlib" not in imports.stderr
    assert "scipy" not in imports.stderr
