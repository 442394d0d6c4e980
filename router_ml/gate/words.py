"""Cut text into words and describe each one by its spelling. Training and scanning share this."""

import re
import struct
from collections.abc import Sequence
from functools import lru_cache
from zlib import crc32

import numpy as np

from router_ml.arrays import Ints

BUCKETS = 1 << 15
TRAITS = 5

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"  # Thai, kana, Han, Hangul
_WORD = re.compile(rf"[ \t\r]{{0,32}}(?:[^\W_{_UNSPACED}]{{1,64}}|[\s\S])")
_SHAPES = str.maketrans(
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789", "x" * 26 + "X" * 26 + "0" * 10
)
_RUN = re.compile(r"([xX])\1\1+")
_PACK = struct.Struct(f"={1 + TRAITS}I").pack


def split_words(text: str) -> list[str]:
    """Words, numbers and single signs, each with the blanks before it. Joined, they are the text."""
    return _WORD.findall(text)


def word_key(word: str) -> int:
    """The hash under which the lexicon keeps a word."""
    return crc32(word.lower().encode())


def describe(words: Sequence[str]) -> tuple[Ints, Ints]:
    """Each word's key, and its hashed traits: itself, its prefix, two suffixes and its shape."""
    table = np.frombuffer(b"".join(map(_describe, words)), np.uint32).reshape(-1, 1 + TRAITS)
    return table[:, 0], table[:, 1:].astype(np.int32)


@lru_cache(maxsize=1 << 15)
def _describe(spaced: str) -> bytes:
    word = spaced.lstrip(" \t\r")
    lower = word.lower()
    shape = word.translate(_SHAPES)
    if word.isdigit():  # which digits they are says little, beyond the first
        lower = word[: 2 if len(word) == 4 else 1] + shape[:19]
    elif not word.isascii():
        shape = f"{ord(word[0]) >> 7}{word.istitle()}{word.isupper()}{min(len(word), 3)}"
    elif word.isalpha():
        shape = _RUN.sub(r"\1\1\1", shape)[:6]
    elif len(word) > 1:
        lower = f"{min(len(word), 24) // 2}/{4 * shape.count('0') // len(word)}"
        shape = shape[:3] + "~" + shape[-2:]
    traits = lower, lower[:3], lower[-2:], lower[-4:], f"{len(word) < len(spaced):d}{shape[:20]}"
    return _PACK(
        word_key(word), *[crc32(trait.encode(), seed) % BUCKETS for seed, trait in enumerate(traits)]
    )
