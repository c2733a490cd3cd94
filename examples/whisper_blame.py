"""Which part of an internet call costs Whisper its words?

`--recognizer hf:openai/whisper-tiny` answers that too. Wrap a model like this to choose its
decoding and its normalisation yourself. It needs the hf extra, and a corpus with transcripts:

    handsetlab study blame CORPUS --chain voip --out whisper \
        --recognizer examples/whisper_blame.py:Whisper
"""

import transformers

import handsetlab as hl

MODEL = "openai/whisper-tiny"  # or a larger one, or a folder
RATE_HZ = 16_000


class Whisper:
    """A class is built once, so the model is loaded once."""

    def __init__(self):
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        self.pipeline = transformers.pipeline("automatic-speech-recognition", MODEL)

    def __call__(self, audio):
        return self.pipeline(
            hl.resample(audio, RATE_HZ).samples,
            return_timestamps=audio.duration_s > 30,  # how Whisper gets past its 30 s window
            generate_kwargs={"language": "en", "num_beams": 1},
        )["text"]

    def normalise(self, text):
        """Whisper's own rules, so that "Mr." and "20" count as "MISTER" and "TWENTY"."""
        return self.pipeline.tokenizer.normalize(text)
