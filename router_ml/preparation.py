"""Turn text into a graph's inputs. Training calls this too, so both see the same thing."""

import hashlib
from collections.abc import Iterable
from typing import TypeVar

import numpy as np
from tokenizers import Tokenizer
from tokenizers.normalizers import BertNormalizer

from router_ml.arrays import Ints

COUNTED_CHARACTERS = 4096
READ_CHARACTERS_PER_TOKEN = 6

Cuttable = TypeVar("Cuttable", str, list[int])


def ends(whole: Cuttable, limit: int) -> Cuttable:
    """At most `limit` items: two thirds from the beginning and one third from the end."""
    if len(whole) <= limit:
        return whole
    return whole[: limit - limit // 3] + whole[-(limit // 3) :]


class Preparer:
    """Keeps a prompt's beginning, its end and its length, in time that does not grow with the prompt."""

    def __init__(self, tokenizer_json: str, max_tokens: int) -> None:
        self.tokenizer = Tokenizer.from_str(tokenizer_json)
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a prompt is just text
        self.max_tokens = max_tokens
        # BERT's normaliser is half the cost of tokenizing, and on ASCII it amounts to `lower`.
        self._uncased: BertNormalizer | None = None
        if isinstance(normalizer := self.tokenizer.normalizer, BertNormalizer) and normalizer.lowercase:
            self._uncased, self.tokenizer.normalizer = normalizer, None

    def __call__(self, text: str) -> dict[str, Ints]:
        """`ids`: the tokens. `counts`: how often each of the 256 bytes occurs, then the whole length."""
        counted = ends(text, COUNTED_CHARACTERS).encode("utf-8", "replace")
        counts = np.bincount(np.frombuffer(counted, np.uint8), minlength=257)
        counts[256] = len(text)
        read = ends(counted.decode(), READ_CHARACTERS_PER_TOKEN * self.max_tokens)
        if self._uncased:
            read = read.lower() if read.isascii() else self._uncased.normalize_str(read)
        ids = self.tokenizer.encode_batch_fast([read])[0].ids or [0]
        return {"ids": np.array(ends(ids, self.max_tokens), np.int64), "counts": counts}


def fingerprints(prompts: Iterable[str]) -> Ints:
    """A 64-bit hash of each prompt that ignores letter case and spacing."""
    plain = (" ".join(prompt.casefold().split()).encode("utf-8", "replace") for prompt in prompts)
    return np.frombuffer(b"".join(hashlib.blake2b(text, digest_size=8).digest() for text in plain), "<u8")
