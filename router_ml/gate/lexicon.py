"""What the tagger knows about words before it reads them: their meaning, and which names are well known."""

from collections.abc import Sequence
from pathlib import Path
from zlib import crc32

import numpy as np

from router_ml.arrays import Floats, Ints
from router_ml.gate.words import split_words, word_key

MODEL_FOLDER = Path(__file__).with_name("model")
#: Names that are seldom a private person's. Adding an entry needs no retraining.
LISTS = ("public_names", "eponyms", "medicines")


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


def listed(name: str) -> list[str]:
    """The entries of one of `LISTS`, in normalised spelling."""
    return (MODEL_FOLDER / f"{name}.txt").read_text("utf-8").splitlines()


class NameList:
    """Finds whole entries of `LISTS`, in any letter case."""

    def __init__(self) -> None:
        self._by_first_word: dict[int, list[tuple[list[int], int]]] = {}
        for index, name in enumerate(LISTS):
            for entry in listed(name):
                keys = [word_key(word.strip()) for word in split_words(entry)]
                self._by_first_word.setdefault(keys[0], []).append((keys, 2 * index + min(len(keys), 2)))

    def mark(self, keys: Sequence[int]) -> Ints:
        """For each word 0, or else which list it is on, and whether alone or in a longer entry."""
        marks = np.zeros(len(keys), np.int32)
        covered = 0
        for start, key in enumerate(keys):
            for entry, mark in self._by_first_word.get(key, ()):
                end = start + len(entry)
                if end > covered and keys[start:end] == entry:
                    marks[start:end], covered = mark, end
        return marks
