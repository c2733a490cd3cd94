"""The paper's five conditions on kaldi-native-fbank and scikit-learn: study.py CORPUS.

It runs on two workers. It draws no report and scores no clean-trained models, as we do.
"""

import os
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import kaldi_native_fbank as knf
import numpy as np
import soundfile
from scipy import signal
from sklearn.mixture import GaussianMixture

CONDITIONS = ("clean", "band", "band+noise", "band+line", "band+line+noise")
BAND = signal.butter(8, (300, 3400), "bandpass", fs=16000, output="sos")
LINE_DB = {
    0: -46,
    200: -15.5,
    300: -7.6,
    500: -3.2,
    1000: 0,
    2000: 4,
    3150: 5.5,
    4000: -33,
    8000: -86,
}
LINE = signal.firwin2(129, list(LINE_DB), 10 ** (np.array(list(LINE_DB.values())) / 20), fs=16000)


def degrade(samples, condition, rng):
    if "band" in condition:
        samples = signal.sosfilt(BAND, samples)
    if "line" in condition:
        samples = signal.oaconvolve(samples, LINE, "same")
    if "noise" in condition:
        frames = np.lib.stride_tricks.sliding_window_view(samples, 320)[::160]
        power = np.vecdot(frames, frames).max() / 320 * 10 ** (-rng.normal(36.5, 5.6) / 10)
        noise = signal.lfilter([1], [1, -0.7], rng.standard_normal(len(samples)))
        samples = samples + noise * np.sqrt(power) / noise.std()
    return samples


def cepstra(samples, condition):
    options = knf.MfccOptions()
    options.frame_opts.dither = 0
    options.frame_opts.frame_length_ms = 20
    options.mel_opts.num_bins = options.num_ceps = 24 if condition == "clean" else 20
    if condition != "clean":
        options.mel_opts.low_freq, options.mel_opts.high_freq = 300, 3400
    extractor = knf.OnlineMfcc(options)
    extractor.accept_waveform(16000, (samples * 32768).tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(at) for at in range(extractor.num_frames_ready)])[:, 1:]


def enrol(folder):
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    sentences = [soundfile.read(path, dtype="float32")[0] for path in sorted(folder.iterdir())]
    enrolled = []
    for condition in CONDITIONS:
        features = [cepstra(degrade(each, condition, rng), condition) for each in sentences]
        model = GaussianMixture(
            32, covariance_type="diag", max_iter=4, reg_covar=1e-3, random_state=0
        )
        enrolled.append((model.fit(np.concatenate(features[:-2])), features[-2:]))
    return enrolled


def score(tests, model):
    lengths = np.array([len(test) for test in tests])
    return np.add.reduceat(model.score_samples(np.concatenate(tests)), np.cumsum(lengths) - lengths)


def main(root):
    with ProcessPoolExecutor(2) as pool:
        speakers = list(pool.map(enrol, sorted(path for path in root.iterdir() if path.is_dir())))
        for index, condition in enumerate(CONDITIONS):
            models = [speaker[index][0] for speaker in speakers]
            tests = [test for speaker in speakers for test in speaker[index][1]]
            scores = list(pool.map(partial(score, tests), models, chunksize=-(-len(models) // 2)))
            right = np.argmax(scores, axis=0) == np.arange(len(tests)) // 2
            print(condition, round(100 * right.mean(), 1))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
