"""`collect live`: a person speaks into the handset from prompts, like LLHDB."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from handsetlab.audio.filter_design import WIDE_SHARE, resample
from handsetlab.audio.levels import measured_snr_db, peak_power, to_db
from handsetlab.audio.signal import Audio, Samples, require_size
from handsetlab.measure.card.devices import Device, inputs_for
from handsetlab.measure.card.portaudio import (
    Watchdog,
    first_that_works,
    found_among_devices,
    require_buffer,
    streaming,
)
from handsetlab.measure.card.soundcard import SETTLING_S
from handsetlab.measure.collect.collection import Collection, named_folder, plain_name, speech_bytes
from handsetlab.measure.collect.prompts import LONGEST_S, PROMPTS, Prompt
from handsetlab.measure.collect.terminal import Terminal
from handsetlab.measure.faults import reaches_full_scale
from handsetlab.runtime.arguments import checked
from handsetlab.runtime.errors import UsageError
from handsetlab.runtime.folders import Folder, hold, stage
from handsetlab.runtime.tables import read_text
from handsetlab.runtime.writing import StrPath

RATE_HZ = 16_000
_METER_S = 0.1
# No prompt can be read in less.
_SHORTEST_S = 0.5
# Under these, a take holds only the line's noise, whose loudest frame is a few dB over the rest.
_FAINTEST_DBOV = -60.0
_LEAST_SNR_DB = 8.0


@checked
def collect_live(
    out: StrPath,
    device: str | int,
    *,
    speaker: str,
    handset: str,
    prompts: Sequence[Prompt] = PROMPTS,
    input_channel: int = 1,
    rate_hz: int = RATE_HZ,
    card_rate_hz: int | None = None,
    buffer_ms: float | None = None,
) -> Collection:
    """Prompt a speaker at the terminal, and record into `out/handset/speaker/`.

    Each take is saved at once, with its text beside it. One that is clipped, silent, under half a
    second or broken by a dropout is saved only if the speaker insists. Prompts that are already
    recorded are passed over, so delete a file to be asked for it again.
    """
    require_size(0, 1, rate_hz)
    home = named_folder(Path(out), handset, "--handset")
    folder = named_folder(home, speaker, "--speaker")
    waiting = [prompt for prompt in prompts if not _is_recorded(folder, prompt)]
    require_buffer(buffer_ms)
    inputs = found_among_devices(lambda devices: inputs_for(devices, device))
    [source], card_rate_hz = first_that_works(
        [[(entry, "input", input_channel)] for entry in inputs], card_rate_hz
    )
    with hold(home, "collect live") as held:
        booth = _Booth(
            Terminal(), source, input_channel, card_rate_hz, buffer_ms, rate_hz, held, folder.name
        )
        if done := len(prompts) - len(waiting):
            booth.terminal.show(f"{done} of {len(prompts)} prompts are already recorded.")
        for prompt in waiting:
            how = f"Talk for {prompt.seconds:g} s" if prompt.seconds else "Read aloud"
            place = f"{prompts.index(prompt) + 1} of {len(prompts)}"
            booth.terminal.show(f"\nPrompt {place}. {how}:\n\n{prompt.text}\n")
            if not booth.offer(prompt):
                break
    left = sum(not _is_recorded(folder, prompt) for prompt in waiting)
    return Collection(
        command="collect live",
        settings={"input": str(source), "input_channel": input_channel, "rate_hz": rate_hz},
        folder=str(folder),
        made=len(waiting) - left,
        already_done=done,
        left=left,
    )


def _is_recorded(folder: Path, prompt: Prompt) -> bool:
    audio, words = (folder / f"{plain_name(prompt.name, 'prompt')}.{end}" for end in ("wav", "txt"))
    if audio.exists() and words.exists() and read_text(words).strip() != prompt.text:
        raise UsageError(
            f"{audio}: recorded from another prompt. Give the earlier --prompts, or another OUT."
        )
    return audio.exists()


@dataclass(frozen=True)
class _Booth:
    terminal: Terminal
    device: Device
    channel: int
    card_rate_hz: int
    buffer_ms: float | None
    rate_hz: int
    held: Folder
    speaker: str

    def offer(self, prompt: Prompt) -> bool:
        """Record a prompt until the speaker is content. False if they want to stop for now."""
        while (key := self.terminal.ask("Enter records, s skips, q quits:")) not in ("s", "q"):
            if key:
                continue
            audio, flagged = self._record(prompt)
            if fault := _fault(audio, flagged):
                self.terminal.show(f"Not saved: {fault}")
                key = self.terminal.ask("Enter tries again, k keeps it anyway, q quits:")
                if key == "k":
                    self._save(prompt, audio)
                if key in ("k", "q"):
                    break
                continue
            self._save(prompt, audio)
            self.terminal.show(f"Saved {audio.duration_s:.1f} s.")
            if (key := self.terminal.ask("Enter goes on, r redoes it, q quits:")) != "r":
                break
        return key != "q"

    def _record(self, prompt: Prompt) -> tuple[Audio, bool]:
        blocks: list[Samples] = []
        flagged_blocks: list[int] = []

        def keep(heard: Samples, count: int, _: Any, status: Any) -> None:
            if status:
                flagged_blocks.append(len(blocks))
            # PortAudio reuses the buffer once this returns.
            blocks.append(heard[:, self.channel - 1].copy())

        limit_s = prompt.seconds or LONGEST_S
        watchdog, shown, frames = Watchdog(), 0, 0
        with streaming(
            [(self.device, "input", self.channel)], self.card_rate_hz, self.buffer_ms, keep
        ):
            self.terminal.show("Recording. Enter stops.")
            while frames < limit_s * self.card_rate_hz and self.terminal.typed(_METER_S) is None:
                new = blocks[shown:]
                shown, frames = shown + len(new), frames + sum(map(len, new))
                watchdog.check(frames)
                peak = max((float(np.abs(block).max()) for block in new), default=0.0)
                clock = f"{frames / self.card_rate_hz:5.1f} s"
                self.terminal.meter(to_db(peak**2), clock)
        self.terminal.show("")
        ends_s = np.cumsum([len(block) for block in blocks]) / self.card_rate_hz
        audio = Audio(np.concatenate([np.zeros(1, np.float32), *blocks]), self.card_rate_hz)
        return audio, any(ends_s[at] > SETTLING_S for at in flagged_blocks)

    def _save(self, prompt: Prompt, audio: Audio) -> None:
        files = {"txt": f"{prompt.text}\n".encode()} if prompt.seconds is None else {}
        files["wav"] = speech_bytes(resample(audio, self.rate_hz, WIDE_SHARE))
        stem = f"{self.speaker}/{prompt.name}"
        staged = [stage(self.held.path, f"{stem}.{end}", files[end]) for end in files]
        for name in self.held.place(staged):
            self.terminal.show(f"{name} is your own file, and is kept as it is.")


def _fault(audio: Audio, flagged: bool) -> str | None:
    if audio.duration_s < _SHORTEST_S:
        return "it was too short. Press Enter only after the last word."
    if reaches_full_scale(audio):
        return "it clipped. Turn the input gain down."
    steady = audio.with_samples(audio.samples - audio.samples.mean())
    if to_db(peak_power(steady)) < _FAINTEST_DBOV or measured_snr_db(steady) < _LEAST_SNR_DB:
        return "no speech was heard. Check the handset, the input gain and --input-channel."
    return "the card lost samples. Try a larger --buffer-ms." if flagged else None
