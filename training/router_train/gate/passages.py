"""Ordinary text that no template made: the starter set's prompts, and Python's own source code."""

import re
import sysconfig
from collections.abc import Iterator, Set
from pathlib import Path
from zlib import crc32

from router_data.sources import starter
from router_ml.gate import Gate, GateSettings
from router_ml.gate.normalize import normalize
from router_train.gate.examples import UNSURE
from router_train.gate.grammar import Piece

_LONGEST = 500
_TITLES = ("Mr", "Mrs", "Ms", "Miss", "Dr", "Dear")
_CREDIT = re.compile(r"(?i)author|copyright|contributed|written by|thanks|@\w+\.")
_LIBRARY = ("*.py", "asyncio/*.py", "email/*.py", "http/*.py", "logging/*.py", "unittest/*.py")


def starter_prompts(held_out: bool = False) -> list[str]:
    """The starter prompts in which no pattern matches. One in five is held out, to count false alarms."""
    patterns = Gate(GateSettings(), [])
    return [
        prompt
        for prompt in starter.load().prompts
        if (crc32(prompt.encode()) % 5 == 0) == held_out and not patterns.scan(prompt).findings
    ]


def source_code() -> list[str]:
    """Five lines at a time from the standard library, without those that credit people."""
    library = Path(sysconfig.get_path("stdlib"))
    paths = sorted(path for pattern in _LIBRARY for path in library.glob(pattern))
    lines = [line for path in paths for line in path.read_text("utf-8").splitlines() if line.strip()]
    blocks = ("\n".join(lines[start : start + 5]) for start in range(0, len(lines), 5))
    return [block for block in blocks if not _CREDIT.search(block)]


def label_loosely(text: str, first_names: Set[str]) -> list[list[Piece]]:
    """Cut unlabelled text into short passages. What could be someone's name is left out of the loss."""
    passages = re.findall(rf"(?s).{{1,{_LONGEST}}}(?:\s|$)", normalize(text))
    return [list(_pieces(passage, first_names)) for passage in passages]


def _pieces(passage: str, first_names: Set[str]) -> Iterator[Piece]:
    in_name = False
    for word in re.split(r"(\w+)", passage):
        if word.strip(". -"):
            in_name = word.istitle() and (in_name or word.lower() in first_names or word in _TITLES)
        yield Piece(word, UNSURE if in_name and word.isalpha() else "")
