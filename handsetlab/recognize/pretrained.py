"""`hf:MODEL`: a transcription or speaker-embedding model of the transformers library.

No code that comes with a model is run, and its weights are read as tensors alone. No utterance is
ever padded to the length of another, since most models hear the padding even through a mask.
"""

import pickle
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np

from handsetlab.audio.filter_design import resample
from handsetlab.audio.signal import Audio, Samples
from handsetlab.recognize.interface import Embedder, Recognizer, Vector
from handsetlab.recognize.words import Transcriber
from handsetlab.runtime.errors import HandsetlabError, UsageError, concerning, import_extra
from handsetlab.runtime.hashing import content_hash, file_hash

F = TypeVar("F")

# Whisper hears no more at once, and the memory of the others grows with the square of the length.
LONGEST_S = 30
# A cut falls in the quietest stretch of this length, which is too long to be a stop consonant.
_PAUSE_S = 0.2
# Kept features start afresh when this changes. Raise it with any change to what a model is given.
_REVISION = 1
# The auto classes' tables of models that transcribe. Older releases lack the last two.
_TRANSCRIBING = ("CTC", "SPEECH_SEQ_2_SEQ", "TDT", "RNNT")
_MODEL_FILES = (".json", ".safetensors", ".bin", ".model", ".txt")
_SAFELY = {"trust_remote_code": False}


def load_model(given: str) -> "HubTranscriber | HubEmbedder":
    """The recogniser for a model's name on the Hugging Face Hub, or for its folder.

    A multilingual Whisper guesses each sentence's language, unless `,language=en` or the like
    follows the name. Only the model's description is read now; its weights are read on first use.
    """
    name, _, language = given.strip().partition(",language=")
    if not name:
        raise UsageError("name a model or its folder after hf:, as in hf:openai/whisper-tiny.")
    folder = Path(name).expanduser()
    if folder.is_file() or (not folder.is_dir() and name.startswith((".", "/", "~", "\\"))):
        raise UsageError(
            f"{name} is not a folder. Name the one that holds the model's config.json."
        )
    place = str(folder.resolve()) if folder.is_dir() else name
    with _loading(place) as transformers:
        config = transformers.AutoConfig.from_pretrained(place, **_SAFELY)
        version = _version(transformers, place)
    architecture = (config.architectures or ["model of no stated kind"])[0]
    if language and config.model_type != "whisper":
        raise UsageError("only Whisper takes a language. Leave that out.")
    if architecture in _architectures("AUDIO_XVECTOR"):
        return HubEmbedder(name, place, architecture, version)
    if architecture in _architectures(*_TRANSCRIBING):
        return HubTranscriber(name, place, architecture, version, language or None)
    raise UsageError(
        f"{name} is a {architecture}, which neither transcribes speech nor embeds speakers. Choose "
        "a model for automatic speech recognition or an x-vector model, or wrap this one in a "
        "function of your own."
    )


@dataclass(frozen=True)
class _HubModel(Recognizer[F]):
    """`model` is as the user named it, `place` is where it lies, and `version` tells its files."""

    model: str
    place: str
    architecture: str
    version: str

    batch_size: ClassVar[int] = 16

    @property
    def name(self) -> str:
        return f"hf:{self.model}"

    @property
    def is_large(self) -> bool:
        return True

    def fingerprint(self) -> str:
        from importlib.metadata import version

        return f"hf {_REVISION} {version('transformers')} {self.architecture} {self.version}"

    def settings(self) -> dict[str, Any]:
        return {"name": self.name, "architecture": self.architecture, "version": self.version}

    def __getstate__(self) -> dict[str, Any]:
        """A worker on a cluster loads the network for itself."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    @cached_property
    def _extractor(self) -> Any:
        with _loading(self.place) as transformers:
            return transformers.AutoFeatureExtractor.from_pretrained(self.place, **_SAFELY)

    @cached_property
    def _network(self) -> Any:
        with _loading(self.place) as transformers:
            import torch

            # A models file names the architecture, so it must be one of the library's own.
            if self.architecture not in _architectures("AUDIO_XVECTOR", *_TRANSCRIBING):
                raise UsageError(f"this release of transformers has no {self.architecture}.")
            if _version(transformers, self.place) != self.version:
                raise UsageError("it has changed since the speakers were enrolled. Enrol again.")
            network, report = getattr(transformers, self.architecture).from_pretrained(
                self.place,
                dtype=torch.float32,
                weights_only=True,
                output_loading_info=True,
                # A config.json may name a kernel on the Hub here, which is code.
                attn_implementation=None,
                **_SAFELY,
            )
            # The library would fill these at random. The two that are passed over only train.
            if missing := sorted(
                key
                for key in report["missing_keys"]
                if not key.endswith(("masked_spec_embed", "objective.weight"))
            ):
                raise UsageError(f"its files lack {len(missing)} weights, such as {missing[0]}.")
            gpus = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
            return network.to(next(filter(gpus.get, gpus), "cpu")).eval()

    def _by_piece(
        self, audios: Sequence[Audio], run: Callable[[list[Samples]], Sequence[Any]]
    ) -> list[list[tuple[int, Any]]]:
        """For each utterance, the length and the result of each of its pieces.

        Whisper pads all audio to 30 s, so any pieces share a batch. For other models, pieces of one
        length do on a GPU, as a sentence's conditions are. On a CPU such batches gain nothing.
        """
        import torch

        network, rate_hz = self._network, self._extractor.sampling_rate
        pieces = [cut_at_pauses(resample(audio, rate_hz)) for audio in audios]
        flat = [piece for own in pieces for piece in own]
        is_whisper = network.config.model_type == "whisper"
        size = self.batch_size if is_whisper or network.device.type != "cpu" else 1
        alike = defaultdict(list)
        for at, piece in enumerate(flat):
            alike[0 if is_whisper else len(piece)].append(at)
        results: dict[int, Any] = {}
        for members in alike.values():
            for start in range(0, len(members), size):
                batch = members[start : start + size]
                try:
                    with _quietly(), torch.inference_mode():
                        results.update(zip(batch, run([flat[at] for at in batch]), strict=True))
                except (RuntimeError, ValueError) as error:
                    raise HandsetlabError(
                        f"{self.name} failed on {len(flat[batch[0]]) / rate_hz:.2f} s of audio: "
                        f"{_first_line(error)}"
                    ) from error
        in_order = ((len(piece), results[at]) for at, piece in enumerate(flat))
        return [[next(in_order) for _ in own] for own in pieces]


@dataclass(frozen=True)
class HubTranscriber(_HubModel[str], Transcriber):
    """It decodes greedily, so that a rerun hears the same words."""

    language: str | None = None

    @property
    def name(self) -> str:
        return super().name + (f",language={self.language}" if self.language else "")

    def fingerprint(self) -> str:
        return f"{super().fingerprint()} {self.language}"

    @cached_property
    def _pipeline(self) -> Any:
        network, extractor = self._network, self._extractor
        with _loading(self.place) as transformers:
            tokenizer = transformers.AutoTokenizer.from_pretrained(self.place, **_SAFELY)
            return transformers.AutomaticSpeechRecognitionPipeline(
                network, extractor, tokenizer, device=network.device
            )

    @cached_property
    def _options(self) -> dict[str, Any]:
        if self._pipeline.type == "ctc":
            return {}
        decoding: dict[str, Any] = {"num_beams": 1, "do_sample": False}
        if getattr(self._network.generation_config, "is_multilingual", False):
            from transformers.models.whisper.tokenization_whisper import LANGUAGES

            if self.language and self.language.lower() not in (*LANGUAGES, *LANGUAGES.values()):
                raise UsageError(f"Whisper has no language '{self.language}'. Give one such as en.")
            decoding |= {"task": "transcribe", "language": self.language}
        return {"generate_kwargs": decoding}

    def features(self, audios: Sequence[Audio]) -> list[str]:
        pipeline, options = self._pipeline, self._options
        heard = self._by_piece(
            audios, lambda batch: pipeline(batch, batch_size=len(batch), **options)
        )
        return [" ".join(answer["text"].strip() for _, answer in own).strip() for own in heard]


@dataclass(frozen=True)
class HubEmbedder(_HubModel[Vector], Embedder):
    """A long utterance gets the mean of its pieces' embeddings, weighted by their lengths."""

    def features(self, audios: Sequence[Audio]) -> list[Vector]:
        vectors = []
        for own in self._by_piece(audios, self._embed):
            lengths, embeddings = zip(*own, strict=True)
            vectors.append(np.average(embeddings, axis=0, weights=lengths).astype(np.float32))
        if not all(np.isfinite(vector).all() for vector in vectors):
            raise HandsetlabError(f"{self.name} gave NaN for it, as it does for a very short one.")
        return vectors

    def _embed(self, batch: list[Samples]) -> Sequence[Vector]:
        extractor, network = self._extractor, self._network
        inputs = extractor(
            batch,
            sampling_rate=extractor.sampling_rate,
            return_attention_mask=False,
            return_tensors="pt",
        )
        return list(network(**inputs.to(network.device)).embeddings.cpu().numpy())


def cut_at_pauses(audio: Audio) -> list[Samples]:
    """Pieces of at most 30 s. Each cut is at the quietest moment that leaves 10 s on both sides."""
    longest, pause = LONGEST_S * audio.rate_hz, round(_PAUSE_S * audio.rate_hz)
    shortest, rest, pieces = longest // 3, audio.samples, []
    while len(rest) > longest:
        stretch = rest[shortest : min(longest, len(rest) - shortest)]
        energy = np.cumsum(np.square(stretch, dtype=float))
        cut = shortest + int(np.argmin(energy[pause:] - energy[:-pause])) + pause // 2
        pieces.append(rest[:cut])
        rest = rest[cut:]
    return [*pieces, rest]


def _architectures(*tables: str) -> set[str]:
    from transformers.models.auto import modeling_auto

    names = (getattr(modeling_auto, f"MODEL_FOR_{table}_MAPPING_NAMES", {}) for table in tables)
    return {architecture for table in names for architecture in table.values()}


def _version(transformers: Any, place: str) -> str:
    """The commit of a model on the Hub, or a digest of the model's files in a folder."""
    if not Path(place).is_dir():
        return Path(transformers.utils.cached_file(place, "config.json")).parent.name
    files = sorted(path for path in Path(place).iterdir() if path.suffix in _MODEL_FILES)
    return content_hash(ascii([(file.name, file_hash(file)) for file in files]).encode())


@contextmanager
def _loading(place: str) -> Iterator[Any]:
    """The transformers module, with its failures to load a model turned into advice.

    They are errors of usage, since no other sentence would fare better.
    """
    import_extra("torch", "hf", "--recognizer hf:")
    transformers = import_extra("transformers", "hf", "--recognizer hf:")
    with concerning(place), _quietly():
        try:
            yield transformers
        except pickle.UnpicklingError:
            raise UsageError(
                "its weights file holds more than tensors, or is damaged, and nothing in it is run."
            ) from None
        except (HandsetlabError, MemoryError):
            raise
        except Exception as error:  # Each format's reader has its own kinds of error.
            if "trust_remote_code" in str(error):
                raise UsageError(
                    "it needs code of its own, which handsetlab never runs. If you trust it, load "
                    "it in a function of yours, and give that as the recogniser."
                ) from None
            raise UsageError(f"the model cannot be loaded: {_first_line(error)}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the library's advice to programmers, which would come once for every batch.

    Some models draw random numbers even in evaluation, so the caller's generator is put back.
    """
    import torch
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]
