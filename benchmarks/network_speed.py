"""CPU time and peak memory of each network step, on a short clip and on a long recording.

Run it with: python benchmarks/network_speed.py SPEECH_FILE [MINUTES]
"""

import sys
import time
import tracemalloc

import numpy as np

import handsetlab as hl

CODECS = ("ulaw", "gsm", "g726", "g722", "g723.1", "opus")
STEPS = {name: hl.Codec(codec=name) for name in CODECS} | {
    step.kind: step
    for step in (
        hl.PacketLoss(loss_pct=5, burst_packets=2),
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
}


def cpu_s(chain, audio, calls):
    start = time.process_time()
    for seed in range(calls):
        chain(audio, seed)
    return (time.process_time() - start) / calls


if __name__ == "__main__":
    speech = hl.resample(hl.read(sys.argv[1]).mono(), 16_000)
    minutes = float(sys.argv[2]) if len(sys.argv) > 2 else 2
    clip, long = (
        speech.with_samples(np.resize(speech.samples, round(seconds * 16_000)))
        for seconds in (4, 60 * minutes)
    )
    chains = {name: hl.Chain([step]) for name, step in STEPS.items()}
    chains |= {name: hl.load_chain(name) for name in ("landline", "mobile", "voip")}
    print(f"{'':16}{'4 s clip, ms':>14}{'times real time':>17}{'memory / input':>16}")
    for name, chain in chains.items():
        chain(clip)
        clip_ms, long_s = 1000 * cpu_s(chain, clip, 10), cpu_s(chain, long, 1)
        tracemalloc.start()
        chain(long)
        peak = tracemalloc.get_traced_memory()[1] / long.samples.nbytes
        tracemalloc.stop()
        print(f"{name:16}{clip_ms:14.1f}{long.duration_s / long_s:17,.0f}{peak:16.1f}")
