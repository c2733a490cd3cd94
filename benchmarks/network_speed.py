"""CPU time of one library call for each step and preset of a call, on 4 s of 16 kHz speech.

Run it with: python benchmarks/network_speed.py
"""

import time
from statistics import median

from harness import DATA, heading, row

import handsetlab as hl

SPEECH = DATA / "librispeech-many"
PRESETS = ("landline", "mobile", "voip", "mobile-3g", "volte", "speakerphone")
STEPS = (
    hl.Room(),
    hl.Noise(name="babble", snr_db=10, talkers=6, file=SPEECH),
    hl.Suppress(),
    hl.PacketLoss(loss_pct=5, burst_packets=2),
    hl.Jitter(),
    hl.Tone(frequency_hz=1000, snr_db=30),
    hl.Hum(snr_db=30),
    hl.Impulses(),
    hl.PhaseJitter(),
    hl.FrequencyShift(shift_hz=1),
    hl.V56bis(),
    hl.Mnru(q_db=20),
    hl.Echo(),
    hl.AutomaticGain(),
)


def cpu_ms(chain: hl.Chain, audio: hl.Audio, seed: int) -> float:
    started = time.process_time()
    chain(audio, seed)
    return 1000 * (time.process_time() - started)


if __name__ == "__main__":
    clip = hl.read(hl.open_corpus(SPEECH).utterances[0].path, 0, 4)
    chains = {step.label: hl.Chain([step]) for step in STEPS}
    heading("Step or preset", "Milliseconds")
    for name, chain in (chains | {name: hl.load_chain(name) for name in PRESETS}).items():
        row(name, f"{median(cpu_ms(chain, clip, seed) for seed in range(15)):.1f}")
