"""Draw the manual's pictures: python -m docs.tools.pictures [PAGE ...]

Most are charts from the reports that a page's own commands write. All show synthetic voices or
simulated devices.
"""

import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

import handsetlab as hl
from docs.tools.pages import DOCS, blocks, run

CHARTS = {
    "telephone.md": ["calls.png"],
    "calls.md": ["before/likeness.png"],
    "handset.md": ["carbon/tones.png", "carbon/responses.png"],
    "recogniser.md": ["loss/loss.png", "blame/shares.png"],
}
PRESETS = ("landline", "mobile", "voip")


def draw_calls(folder: Path) -> None:
    clean = hl.read(folder / "speech/voice01/01.wav")
    heard = {"Clean": clean} | {name: hl.load_chain(name)(clean) for name in PRESETS}
    figure = Figure(figsize=(10, 2.9), dpi=120, layout="constrained")
    panels = figure.subplots(1, len(heard), sharey=True)
    for panel, (name, audio) in zip(panels, heard.items(), strict=True):
        # A rate in kHz gives frequencies in kHz.
        scale = {"Fs": audio.rate_hz / 1000, "xextent": (0, audio.duration_s)}
        panel.specgram(
            audio.samples, NFFT=400, noverlap=320, cmap="magma", vmin=-85, vmax=-20, **scale
        )
        panel.set(title=name, xlabel="Time (s)")
    panels[0].set_ylabel("Frequency (kHz)")
    figure.savefig(folder / "calls.png")


def keep(chart: Path) -> None:
    """With a palette, a picture takes about a third of the space in the repository."""
    Image.open(chart).convert("RGB").quantize(128).save(
        DOCS / "pictures" / chart.name, optimize=True
    )


def main(pages: list[str]) -> None:
    for page in pages or CHARTS:
        with tempfile.TemporaryDirectory() as scratch:
            run(blocks((DOCS / page).read_text("utf-8")), Path(scratch))
            if page == "telephone.md":
                draw_calls(Path(scratch))
            for chart in CHARTS[page]:
                keep(Path(scratch, chart))


if __name__ == "__main__":
    main(sys.argv[1:])
