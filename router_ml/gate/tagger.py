"""Run the convolutional word tagger, which finds what has no fixed form: names, addresses, context."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path
from typing import Any

import numpy as np

from router_ml.arrays import Floats
from router_ml.errors import BundleError
from router_ml.gate.findings import CONTEXT_KINDS, Span
from router_ml.gate.lexicon import MODEL_FOLDER, Lexicon, NameList
from router_ml.gate.words import describe, split_words
from router_ml.sessions import open_session

FORMAT = "router-ml-tagger/2"
SHIPPED_TAGGER = MODEL_FOLDER / "tagger.onnx"

_NUMBERED = ("phone", "national_id", "birth_date", "card", "account", "health_record")
_SENSITIVE = ("person", "address", "email", "password", "term", *_NUMBERED)
#: The network's outputs, in order. The first stands for an ordinary word.
LABELS = ("", *_SENSITIVE, *sorted(CONTEXT_KINDS))

_WINDOW = 1024  # words in one run of the network
_REACH = 20  # the network sees no further than this to either side
_FEWEST_DIGITS = 5
_HEALTH = LABELS.index("health")
_CLINICAL_DOUBT = 0.3  # scales the threshold in clinical text, where a miss costs most
_CONTEXT_THRESHOLD = 0.15  # low, since context counts only beside an identifier


class Tagger:
    """Tags normalised text of any length, a window at a time."""

    def __init__(self, path: Path | None = None, threshold: float | None = None) -> None:
        path = path or SHIPPED_TAGGER
        self._lexicon = Lexicon()
        self._famous = NameList()
        try:
            self._session: Any = open_session(path)
        except Exception as error:  # noqa: BLE001 (ONNX Runtime's errors have no common base)
            raise BundleError(f"Cannot load the gate's tagger from {path}: {error}") from None
        about = self._session.get_modelmeta().custom_metadata_map
        if (about.get("format"), about.get("lexicon")) != (FORMAT, self._lexicon.checksum):
            raise BundleError(
                f"{path} is not a tagger for this version of router-ml. Make one with `router-ml gate train`."
            )
        self.threshold = threshold or float(about["threshold"])

    def __call__(self, text: str) -> list[Span]:
        words = split_words(text)
        labels = [label for start in range(0, len(words), _WINDOW) for label in self._label(words, start)]
        return list(_spans(text, words, labels)) if any(labels) else []

    def chances(self, words: Sequence[str]) -> Floats:
        """For each word, the chance of each of `LABELS`."""
        keys, traits = describe(words)
        inputs = {
            "vectors": self._lexicon.vectors(keys),
            "traits": traits,
            "fame": self._famous.mark(keys.tolist()),
        }
        chances: Floats = self._session.run(None, inputs)[0]
        return chances

    def _label(self, words: Sequence[str], start: int) -> list[int]:
        lead = min(start, _REACH)
        chances = self.chances(words[start - lead : start + _WINDOW + _REACH])[lead : lead + _WINDOW]
        sensitive = chances[:, 1 : 1 + len(_SENSITIVE)]
        clinical = chances[:, _HEALTH].max() > 0.5
        flagged = sensitive.sum(axis=1) >= self.threshold * (_CLINICAL_DOUBT if clinical else 1)
        context = chances[:, 1 + len(_SENSITIVE) :]
        hint = (context.argmax(axis=1) + 1 + len(_SENSITIVE)) * (context.max(axis=1) >= _CONTEXT_THRESHOLD)
        labels: list[int] = np.where(flagged, sensitive.argmax(axis=1) + 1, hint).tolist()
        return labels


def _spans(text: str, words: Sequence[str], labels: Sequence[int]) -> Iterator[Span]:
    """Join neighbouring words of one kind, and drop runs that cannot be of that kind."""
    start = 0
    for label, run in groupby(zip(labels, accumulate(map(len, words)), strict=True), lambda pair: pair[0]):
        *_, (_, end) = run
        if label and _is_plausible(LABELS[label], value := text[start:end].lstrip()):
            yield Span(LABELS[label], end - len(value), end)
        start = end


def _is_plausible(kind: str, value: str) -> bool:
    if kind in _NUMBERED:
        round_number = value.isdigit() and len(value) < 8 and value.endswith("000")
        return sum(map(str.isdigit, value)) >= _FEWEST_DIGITS and not round_number
    if kind == "password":
        return len(value) >= 4
    if kind == "address":
        return len(split_words(value)) > 1 and any(map(str.isalpha, value))
    return sum(map(str.isalnum, value)) > 1
