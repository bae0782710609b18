"""Turns text into unit vectors, with a small multilingual BERT run on numpy."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from shoal.skills.cache import cache_folder
from shoal.skills.errors import SkillError

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
REVISION = "e8f8c211226b894fcb81acc59f3b34ba3efd5f42"
WIDTH, LAYERS, HEADS = 384, 12, 12
BATCH_TOKENS = 512

Floats = NDArray[np.float32]

_WORDS = "embeddings.word_embeddings.weight"


def encode(texts: Sequence[str]) -> Floats:
    """One row for each text, from its first 128 tokens. The first call fetches the model."""
    return _model().encode(texts)


@cache
def _model() -> "_Bert":
    return _Bert(_fetch("tokenizer.json"), _fetch("model.safetensors"))


def _fetch(name: str) -> str:
    from huggingface_hub import hf_hub_download

    try:
        # With a commit as the revision, a file that is in the cache costs no request.
        return hf_hub_download(MODEL, name, revision=REVISION, cache_dir=cache_folder() / "hub")
    except Exception as error:  # The hub's client passes on its transports' errors as they are.
        raise SkillError(
            f"cannot download {MODEL} (480 MB) into {cache_folder()}: {type(error).__name__}. "
            "Matching by words needs no model."
        ) from error


class _Bert:
    def __init__(self, tokenizer: str, weights: str) -> None:
        from safetensors import safe_open
        from tokenizers import Tokenizer

        self._tokenizer = Tokenizer.from_file(tokenizer).compile()
        file: Any = safe_open(weights, "numpy")
        # The vocabulary is four fifths of the model, so its rows stay on disk until wanted.
        self._words = file.get_slice(_WORDS)
        self._weights: dict[str, Floats] = {
            name: file.get_tensor(name) for name in set(file.keys()) - {_WORDS}
        }

    def encode(self, texts: Sequence[str]) -> Floats:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        vectors = np.empty((len(texts), WIDTH), np.float32)
        # Texts of one length share a batch, which then needs neither padding nor a mask.
        by_length = sorted((len(ids), row) for row, ids in enumerate(tokens))
        for length, group in groupby(by_length, key=lambda pair: pair[0]):
            rows, size = [row for _, row in group], BATCH_TOKENS // length
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                vectors[batch] = self._forward([tokens[row] for row in batch]).mean(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors

    def _forward(self, batch: list[list[int]]) -> Floats:
        x = np.array([[self._words[token : token + 1][0] for token in ids] for ids in batch])
        x += self._weights["embeddings.position_embeddings.weight"][: x.shape[1]]
        x += self._weights["embeddings.token_type_embeddings.weight"][0]
        x = self._norm(x, "embeddings")
        for layer in (f"encoder.layer.{number}" for number in range(LAYERS)):
            attended = self._attend(x, f"{layer}.attention.self")
            x += self._linear(attended, f"{layer}.attention.output.dense")
            x = self._norm(x, f"{layer}.attention.output")
            hidden = _gelu(self._linear(x, f"{layer}.intermediate.dense"))
            x += self._linear(hidden, f"{layer}.output.dense")
            x = self._norm(x, f"{layer}.output")
        return x

    def _attend(self, x: Floats, name: str) -> Floats:
        query, key, value = (
            self._linear(x, f"{name}.{part}").reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.swapaxes(2, 3) / (WIDTH // HEADS) ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        mixed: Floats = shares @ value / shares.sum(axis=-1, keepdims=True)
        return mixed.swapaxes(1, 2).reshape(x.shape)

    def _linear(self, x: Floats, name: str) -> Floats:
        flat = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        flat += self._weights[f"{name}.bias"]
        return flat.reshape(*x.shape[:2], -1)

    def _norm(self, x: Floats, name: str) -> Floats:
        normal: Floats = x - x.mean(axis=-1, keepdims=True)
        normal /= np.sqrt(np.square(normal).mean(axis=-1, keepdims=True) + 1e-12)
        normal *= self._weights[f"{name}.LayerNorm.weight"]
        normal += self._weights[f"{name}.LayerNorm.bias"]
        return normal


def _gelu(x: Floats) -> Floats:
    """The usual approximation by tanh, as numpy has no erf."""
    gate: Floats = np.tanh(x * (0.7978845608 + 0.0356774081 * x * x))
    return (gate + 1) * x * 0.5
