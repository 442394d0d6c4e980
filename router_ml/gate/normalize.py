"""Undo the spellings that hide text from a detector, and map positions back afterwards."""

import re
import unicodedata
from bisect import bisect_right
from collections.abc import Sequence
from functools import lru_cache

from router_ml.gate.findings import Span

_DISGUISED = re.compile(
    r"[^\t\n\r -$&-\[\]-~]"  # anything but printable ASCII
    r"|\\{1,8}(?:u[0-9a-fA-F]{4}|[\"/]|[nrt](?![a-z]))"  # JSON escapes, nested up to four deep
    r"|%(?:20|40|2[BbCcDd]|3[AaDd])"  # URL escapes of separators
)
_ESCAPES = {"n": "\n", "r": " ", "t": " "}
_PLAIN = dict(zip("‘’‚ʼ“”„−。łŁøØđĐıß", [*"''''\"\"\"-.lLoOdDi", "ss"], strict=True))
_BLANK_LETTERS = "\u115f\u1160\u3164\uffa0\u2800"
_TAG_OFFSET = 0xE0000  # Unicode's tag characters are an invisible copy of ASCII
_LONGEST_EXPANSION = 3

_LOOKALIKES = "аеорсухіјѕԁАВЕКМНОРСТХІЈЅοινΑΒΕΖΗΙΚΜΝΟΡΤΥΧ"
_TO_LATIN = str.maketrans(_LOOKALIKES, "aeopcyxijsdABEKMHOPCTXIJSoivABEZHIKMNOPTYX")
_MIXED_SCRIPT = re.compile(f"(?<=[A-Za-z])[{_LOOKALIKES}]{{1,8}}|[{_LOOKALIKES}]{{1,8}}(?=[A-Za-z])")


def normalize(text: str) -> str:
    """Fold widths, accents, digits, dashes, escapes and lookalikes; drop invisible characters."""
    text = _DISGUISED.sub(lambda match: _reveal(match[0]), text)
    if text.isascii():
        return text
    return _MIXED_SCRIPT.sub(lambda match: match[0].translate(_TO_LATIN), text)


def restore_positions(text: str, spans: Sequence[Span]) -> list[Span]:
    """Turn positions in `normalize(text)` into positions in `text`."""
    starts, shifts = [0], [0]
    for match in _DISGUISED.finditer(text):
        if lost := len(match[0]) - len(_reveal(match[0])):
            shifts.append(shifts[-1] + lost)
            starts.append(match.end() - shifts[-1])

    def original(position: int) -> int:
        return position + shifts[bisect_right(starts, position) - 1]

    return [Span(kind, original(start), original(end)) for kind, start, end in spans]


@lru_cache(maxsize=1 << 14)
def _reveal(piece: str) -> str:
    if len(piece) == 1:
        return _fold(piece)
    if piece[0] == "%":
        return chr(int(piece[1:], 16))
    escape = piece.lstrip("\\")
    return _fold(chr(int(escape[1:], 16))) if escape[0] == "u" else _ESCAPES.get(escape, escape)


def _fold(character: str) -> str:
    if 0x20 <= ord(character) - _TAG_OFFSET < 0x7F:
        return chr(ord(character) - _TAG_OFFSET)
    if character.isspace():
        return "\n" if character in "\n\u2028\u2029" else " "
    category = unicodedata.category(character)
    if category in ("Cc", "Cf", "Cs", "Mn", "Mc", "Me") or character in _BLANK_LETTERS:
        return ""
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category == "Pd":
        return "-"
    parts = unicodedata.normalize("NFKD", character)
    bare = "".join(_PLAIN.get(part, part) for part in parts if not unicodedata.combining(part))
    folded = unicodedata.normalize("NFC", bare)
    return folded if len(folded) <= _LONGEST_EXPANSION else character
