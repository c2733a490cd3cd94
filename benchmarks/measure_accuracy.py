"""The error of `analyse`'s tone readings through x + 0.1 x^2 and a simulated 8 kHz recorder.

Usage: python benchmarks/measure_accuracy.py
"""

import numpy as np
import soxr

from handsetlab.audio.signal import Audio
from handsetlab.measure.signals import calibration_signals
from handsetlab.measure.tones import analyse_tone

RECORDERS = 100


def main() -> None:
    rng = np.random.default_rng(0)
    errors_db: dict[str, list[float]] = {"fundamental": [], "second harmonic": [], "floor": []}
    for _ in range(RECORDERS):
        delay_s, drift_ppm, floor_db = rng.uniform((0, -100, 15), (1, 100, 60))
        polarity = rng.choice([-1, 1])
        for signal in calibration_signals(kinds=["tone"]):
            x = signal.audio().samples.astype(float)
            y = np.pad(polarity * (x + 0.1 * x**2), (round(16000 * delay_s), 4000))
            y = soxr.resample(y, 16000, 8000 * (1 + drift_ppm / 1e6), "VHQ")
            y += rng.normal(0, 10 ** ((floor_db - 114) / 20) * np.sqrt(4000 / 3100), len(y))
            tone = analyse_tone(Audio(y, 8000), signal)
            second_db = 2 * signal.level_db - 114 + 20 * np.log10(0.05 * np.sqrt(2))
            errors_db["fundamental"].append(tone.fundamental_db - signal.level_db)
            errors_db["floor"].append(tone.noise_floor_db - floor_db)
            if not tone.at_floor[0]:
                errors_db["second harmonic"].append(tone.harmonics_db[0] - second_db)
    for name, errors in errors_db.items():
        print(f"{name}: {len(errors)} readings, worst {np.abs(errors).max():.2f} dB")


if __name__ == "__main__":
    main()
