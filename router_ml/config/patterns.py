"""Operators' patterns and keywords, compiled with RE2 so that matching takes linear time."""

from collections.abc import Callable, Sequence

import re2

Search = Callable[[str], bool]


def compile_pattern(pattern: str) -> Search:
    """A test for whether the pattern occurs in a text."""
    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    try:
        search = re2.compile(pattern.encode(), options).search
    except re2.error as error:
        raise ValueError(f"is not a valid RE2 pattern: {error.args[0].decode()}") from error
    return lambda text: search(text.encode(errors="replace")) is not None


def compile_keywords(keywords: Sequence[str]) -> Search:
    """A test for whether any keyword occurs as whole words, in any case and with any spacing."""
    if not keywords:
        return lambda text: False
    return compile_pattern("(?i)" + "|".join(_whole_words(keyword) for keyword in keywords))


def _whole_words(keyword: str) -> str:
    words = r"\s+".join(re2.escape(word) for word in keyword.split())
    return _boundary(keyword[0]) + words + _boundary(keyword[-1])


def _boundary(edge: str) -> str:
    """RE2 knows only ASCII word boundaries, and "C++" or Chinese text has none to look for."""
    return r"\b" if edge.isascii() and edge.isalnum() else ""
