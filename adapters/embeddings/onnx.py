"""Sentence embeddings from an ONNX model on this machine."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ...engine import BadInput
from ...loops.extras import needs_extra

_WEIGHTS = ("onnx/model.onnx", "model.onnx")
_POOLING = "1_Pooling/config.json"
_FILES = [*_WEIGHTS, *(f"{name}_data" for name in _WEIGHTS), _POOLING, "tokenizer.json", "sentence_bert_config.json"]
_TOKENS = 512  # of a text, unless the model says otherwise


def local(model: str | os.PathLike[str], *, threads: int | None = None) -> "Local":
    """A function from texts to vectors, for `Loop(embed=)`, that runs an ONNX model on this machine.

    The model is fetched and loaded when it is first used, so a replay needs neither it nor the `embeddings` extra.

    Args:
        model: A model's name on the Hugging Face hub, such as `Xenova/all-MiniLM-L6-v2`, or a folder that holds one.
        threads: How many threads it may use. By default ONNX Runtime decides.
    """
    return Local(os.fspath(model), threads)


class _Model(NamedTuple):
    session: Any
    tokenizer: Any
    pooling: dict[str, Any]
    digest: str


class Local:
    is_local = True

    def __init__(self, model: str, threads: int | None) -> None:
        self._name, self._threads = model, threads

    @property
    def identity(self) -> str:
        """Of the model's files, so a copy in a folder is the same model, and one that was trained again is not."""
        return f"onnx:{self._model.digest}"

    def __call__(self, texts: Sequence[str]) -> list[list[float]]:
        if isinstance(texts, str):
            raise BadInput("give a list of texts, not one text")
        # One at a time: on a CPU, padding costs about what a batch saves.
        return [self._vector(text) for text in texts]

    def _vector(self, text: str) -> list[float]:
        import numpy

        session, tokenizer, pooling, _ = self._model
        tokens = tokenizer.encode(text)
        given = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        inputs = {each.name: numpy.array([given[each.name]], numpy.int64) for each in session.get_inputs()}
        names = [each.name for each in session.get_outputs()]
        vector = session.run(["sentence_embedding" if "sentence_embedding" in names else names[0]], inputs)[0][0]
        if vector.ndim == 2:
            first, last = pooling.get("pooling_mode_cls_token"), pooling.get("pooling_mode_lasttoken")
            vector = vector[0] if first else vector[-1] if last else vector.mean(axis=0)
        return (vector / numpy.linalg.norm(vector)).tolist()

    @cached_property
    def _model(self) -> _Model:
        with needs_extra("embeddings"):
            import onnxruntime  # pyright: ignore[reportMissingTypeStubs]
            import tokenizers  # pyright: ignore[reportMissingTypeStubs]
        runtime: Any = onnxruntime
        library: Any = tokenizers
        folder = self._folder()
        if not (weights := _weights_in(folder)):
            raise BadInput(
                f"the model {self._name!r} needs tokenizer.json, and ONNX weights in {' or '.join(_WEIGHTS)}. "
                "Xenova/all-MiniLM-L6-v2 is one that has them."
            )
        options = runtime.SessionOptions()
        options.intra_op_num_threads = self._threads or 0
        try:
            session = runtime.InferenceSession(weights, options, ["CPUExecutionProvider"])
            pooling, settings = (_json(folder / name) for name in (_POOLING, "sentence_bert_config.json"))
            cut = {"max_length": settings.get("max_seq_length") or _TOKENS, "strategy": "LongestFirst", "stride": 0}
            described = _json(folder / "tokenizer.json") | {
                "padding": None,
                "truncation": {"direction": "Right", **cut},
            }
            tokenizer = library.Tokenizer.from_str(json.dumps(described))
            if hasattr(tokenizer, "compile"):  # from tokenizers 1.0, which other libraries do not all allow yet
                tokenizer = tokenizer.compile()
        except Exception as error:  # neither library has a class for its errors
            raise BadInput(f"the model {self._name!r} cannot be loaded: {error}") from None
        digest = hashlib.sha256(json.dumps(pooling, sort_keys=True).encode())
        for path in filter(Path.is_file, [weights, Path(f"{weights}_data"), folder / "tokenizer.json"]):
            with path.open("rb") as file:
                digest.update(hashlib.file_digest(file, "sha256").digest())
        return _Model(session, tokenizer, pooling, digest.hexdigest()[:16])

    def _folder(self) -> Path:
        if (folder := Path(self._name).expanduser()).is_dir():
            return folder
        with needs_extra("embeddings"):
            import huggingface_hub
        hub: Any = huggingface_hub
        with suppress(OSError, ValueError):  # once fetched, it stays the same model, and needs no network
            folder = Path(hub.snapshot_download(self._name, allow_patterns=_FILES, local_files_only=True))
            if _weights_in(folder):
                return folder
        try:
            return Path(hub.snapshot_download(self._name, allow_patterns=_FILES))
        except Exception as error:  # the hub's client also raises those of its HTTP library
            why = str(error).strip().partition("\n")[0]
            raise BadInput(f"the model {self._name!r} is no folder, and the hub did not give it: {why}") from None


def _weights_in(folder: Path) -> Path | None:
    found = (folder / name for name in _WEIGHTS if (folder / name).is_file())
    return next(found, None) if (folder / "tokenizer.json").is_file() else None


def _json(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.is_file() else {}
