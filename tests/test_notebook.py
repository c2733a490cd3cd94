"""What a notebook shows: it asks an object for `_repr_html_`, and falls back on its repr."""

import base64
import html
import io
import re

import numpy as np
import pytest
import soundfile
from PIL import Image
from sounds import tone

import handsetlab as hl


def embedded(page, kind):
    found = re.findall(rf'src="data:{kind};base64,([^"]*)"', page)
    return [io.BytesIO(base64.b64decode(html.unescape(text))) for text in found]


def test_audio_shows_a_player_and_a_spectrogram_of_each_channel():
    page = hl.Audio(np.stack([tone(hz).samples for hz in (1000, 6000)], 1), 16000)._repr_html_()
    shown = zip(embedded(page, "audio/wav"), embedded(page, "image/jpeg"), strict=True)
    for hz, (wav, image) in zip((1000, 6000), shown, strict=True):
        samples, rate_hz = soundfile.read(wav)
        assert np.abs(np.fft.rfft(samples)).argmax() * rate_hz / len(samples) == hz
        rows = np.asarray(Image.open(image).convert("L")).mean(axis=1)
        assert 8000 * (1 - rows.argmax() / (len(rows) - 1)) == pytest.approx(hz, abs=100)


def test_long_audio_shows_its_start_and_says_so():
    page = tone(500, rate_hz=8000, seconds=200)._repr_html_()
    assert soundfile.info(embedded(page, "audio/wav")[0]).duration == 60
    assert "200.00 s at 8,000 Hz. These are the first 60 s." in page


@pytest.mark.parametrize("samples", [[], [0.1], [0.1, 0.2], [np.nan] * 99, [0.0] * 999])
@pytest.mark.parametrize("rate_hz", [1000, 96000])
def test_odd_audio_raises_nothing(samples, rate_hz):
    page = hl.Audio(np.array(samples), rate_hz)._repr_html_()
    assert (page is None) == (len(samples) < 2 or np.isnan(samples).any())


def test_a_result_shows_its_table_and_chart_with_names_as_text(voices):
    chain = hl.Chain([hl.Noise(snr_db=10, name="<b>hiss")])
    result = hl.study_steps(voices, chain, jobs=1)
    page = result._repr_html_()
    for condition in result.conditions:
        assert f"<td>{html.escape(condition.name)}</td>" in page
        assert f"<td>{condition.accuracy_pct:.1f}</td>" in page
    assert "<b>hiss" not in page
    assert Image.open(embedded(page, "image/png")[0]).width > 600
