"""What the tagger knows about words before it reads them: their meaning, and who is famous."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from zlib import crc32

import numpy as np

from router_ml.arrays import Floats, Ints
from router_ml.gate.words import split_words, word_key

MODEL_FOLDER = Path(__file__).with_name("model")


class Lexicon:
    """Word vectors under product quantisation: a word is one byte for each slice of its vector."""

    def __init__(self, folder: Path = MODEL_FOLDER) -> None:
        with np.load(folder / "lexicon.npz") as arrays:
            self._keys, self._codes, codebooks = arrays["keys"], arrays["codes"], arrays["codebooks"]
        slices, size, width = codebooks.shape
        self._centres = codebooks.reshape(-1, width)
        self._offsets = np.arange(slices) * size
        self.width = slices * width
        self.checksum = f"{crc32(codebooks.tobytes()):08x}"

    def vectors(self, keys: Ints) -> Floats:
        """One row for each word key; zeros for a word that is not in the lexicon."""
        rows = self._keys[:-1].searchsorted(keys)
        centres = self._centres.take(self._codes.take(rows, axis=0) + self._offsets, axis=0)
        vectors: Floats = centres.reshape(len(keys), self.width)
        vectors[self._keys[rows] != keys] = 0
        return vectors


def public_names() -> list[str]:
    """Well-known people and characters, in normalised spelling."""
    return (MODEL_FOLDER / "public_names.txt").read_text("utf-8").splitlines()


class NameList:
    """Finds whole names from a list, in any letter case."""

    def __init__(self, names: Iterable[str]) -> None:
        self._by_first_word: dict[int, list[list[int]]] = {}
        for name in names:
            keys = [word_key(word.strip()) for word in split_words(name)]
            self._by_first_word.setdefault(keys[0], []).append(keys)

    def mark(self, keys: Sequence[int]) -> Ints:
        """For each word: 2 within a listed name of several words, 1 for a listed single name, else 0."""
        marks = np.zeros(len(keys), np.int32)
        for start, key in enumerate(keys):
            for name in self._by_first_word.get(key, ()):
                end = start + len(name)
                if keys[start:end] == name:
                    marks[start:end] = max(marks[start], min(len(name), 2))
        return marks
