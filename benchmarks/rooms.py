"""The `room` step beside pyroomacoustics' image sources: the decay that each gives for the one
asked, and the CPU time to make a response at 16 kHz. Run it with: python benchmarks/rooms.py"""

import time

import numpy as np
import pyroomacoustics as pra
from harness import heading, row
from pyroomacoustics.experimental import measure_rt60

from handsetlab.degrade.parts.reverberation import room_response

RATE_HZ, ROOMS, OFFICE_M = 16000, 10, (5.2, 4.1, 2.7)


def ours(rt60_s: float, rng: np.random.Generator) -> np.ndarray:
    return room_response(rt60_s, rng.uniform(-5, 10), RATE_HZ, rng)


def image_sources(rt60_s: float, rng: np.random.Generator) -> np.ndarray:
    absorption, order = pra.inverse_sabine(rt60_s, OFFICE_M)
    room = pra.ShoeBox(OFFICE_M, RATE_HZ, materials=pra.Material(absorption), max_order=order)
    talker, microphone = rng.uniform(0.2, 0.8, (2, 3)) * OFFICE_M
    room.add_source(talker).add_microphone(microphone).compute_rir()
    return room.rir[0][0]


if __name__ == "__main__":
    heading("`rt60_s`", "Ours: decay (s)", "Time (ms)", "pyroomacoustics: decay (s)", "Time (ms)")
    for rt60_s in (0.2, 0.5, 1.0):
        cells = []
        for make in (ours, image_sources):
            rng, started = np.random.default_rng(0), time.process_time()
            responses = [make(rt60_s, rng) for _ in range(ROOMS)]
            each_ms = 1000 * (time.process_time() - started) / ROOMS
            decays_s = [measure_rt60(taps, RATE_HZ, 30) for taps in responses]
            cells += [f"{min(decays_s):.3f} to {max(decays_s):.3f}", f"{each_ms:,.1f}"]
        row(rt60_s, *cells)
