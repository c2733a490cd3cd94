"""Speaker identification on kaldi-native-fbank and scikit-learn, with two workers.

study.py steps CORPUS CONDITIONS; study.py enrol CORPUS MODELS; study.py identify MODELS PATH.
It draws no report, looks for no copies and scores no clean-trained models, all of which we do.
"""

import io
import os
import pickle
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
import soxr
from scipy import signal
from sklearn.mixture import GaussianMixture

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


def mobile(samples, rng):
    """Noise, a handset, automatic gain, GSM and lost frames, at 8 kHz from the gain on."""
    noise = signal.lfilter([1], [1, -0.9], rng.standard_normal(len(samples)))
    samples = samples + noise * 0.03 * samples.std() / noise.std()
    samples = soxr.resample(signal.oaconvolve(samples, LINE, "same"), 16000, 8000)
    frames = samples[: len(samples) // 160 * 160].reshape(-1, 160)
    levels = np.sqrt(signal.lfilter([0.1], [1, -0.9], np.vecdot(frames, frames) / 160) + 1e-9)
    frames = frames * np.minimum(3, 0.08 / levels)[:, None]
    coded, storage = io.BytesIO(), {"subtype": "GSM610", "format": "RAW"}
    soundfile.write(coded, frames.ravel().clip(-1, 1), 8000, **storage)
    coded.seek(0)
    heard, _ = soundfile.read(
        coded, frames.size, dtype="float32", samplerate=8000, channels=1, **storage
    )
    return (heard.reshape(-1, 160) * (rng.random((len(frames), 1)) > 0.02)).ravel()


def degrade(samples, condition, rng):
    if condition == "mobile":
        return mobile(samples, rng)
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
    options.frame_opts.samp_freq = rate_hz = 8000 if condition == "mobile" else 16000
    extractor = knf.OnlineMfcc(options)
    extractor.accept_waveform(rate_hz, (samples * 32768).tolist())
    extractor.input_finished()
    return np.array([extractor.get_frame(at) for at in range(extractor.num_frames_ready)])[:, 1:]


def read(path):
    return soundfile.read(path, dtype="float32")[0]


def trained(features):
    warnings.simplefilter("ignore")
    model = GaussianMixture(32, covariance_type="diag", max_iter=4, reg_covar=1e-3, random_state=0)
    return model.fit(np.concatenate(features))


def score(tests, model):
    lengths = np.array([len(test) for test in tests])
    return np.add.reduceat(model.score_samples(np.concatenate(tests)), np.cumsum(lengths) - lengths)


def speakers_in(corpus):
    return sorted(path for path in Path(corpus).iterdir() if path.is_dir())


def models_and_tests(conditions, folder):
    rng, sentences = np.random.default_rng(0), list(map(read, sorted(folder.iterdir())))
    enrolled = []
    for condition in conditions:
        features = [cepstra(degrade(one, condition, rng), condition) for one in sentences]
        enrolled.append((trained(features[:-2]), features[-2:]))
    return enrolled


def steps(corpus, conditions):
    conditions = conditions.split(",")
    with ProcessPoolExecutor(2) as pool:
        speakers = list(pool.map(partial(models_and_tests, conditions), speakers_in(corpus)))
        for index, condition in enumerate(conditions):
            models = [speaker[index][0] for speaker in speakers]
            tests = [test for speaker in speakers for test in speaker[index][1]]
            scores = list(pool.map(partial(score, tests), models, chunksize=-(-len(models) // 2)))
            right = np.argmax(scores, axis=0) == np.arange(len(tests)) // 2
            print(condition, round(100 * right.mean(), 1))


def clean_cepstra(paths):
    return [cepstra(read(path), "clean") for path in paths]


def model_of(folder):
    return trained(clean_cepstra(sorted(folder.iterdir())))


def enrol(corpus, models):
    with ProcessPoolExecutor(2) as pool:
        Path(models).write_bytes(pickle.dumps(list(pool.map(model_of, speakers_in(corpus)))))


def best_models(models, paths):
    tests = clean_cepstra(paths)
    return np.argmax([score(tests, model) for model in models], axis=0)


def identify(models, path):
    task = partial(best_models, pickle.loads(Path(models).read_bytes()))
    if Path(path).is_file():
        print(task([path]))
        return
    with ProcessPoolExecutor(2) as pool:
        print(*pool.map(task, [sorted(folder.iterdir()) for folder in speakers_in(path)]))


if __name__ == "__main__":
    {"steps": steps, "enrol": enrol, "identify": identify}[sys.argv[1]](*sys.argv[2:])
