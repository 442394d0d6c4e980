"""The `gate:` block of the configuration."""

from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field, StringConstraints, field_validator

from router_ml.gate.matching import compile_regex
from router_ml.gate.normalize import normalize

_Phrase = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class GateSettings(BaseModel):
    """What an operator may add to the gate or exempt from it. See docs/gate.md."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    terms: tuple[_Phrase, ...] = ()
    patterns: tuple[str, ...] = ()
    allow: tuple[_Phrase, ...] = ()
    tagger: Path | None = None
    threshold: float | None = Field(default=None, gt=0, lt=1)
    presidio: bool = False
    presidio_model: str = "en_core_web_lg"
    max_characters: int = Field(default=8_000_000, gt=0)

    @field_validator("terms", "allow")
    @classmethod
    def _are_visible(cls, phrases: tuple[str, ...]) -> tuple[str, ...]:
        if not all(normalize(phrase).strip() for phrase in phrases):
            raise ValueError("an entry has no visible characters")
        return phrases

    @field_validator("patterns")
    @classmethod
    def _compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            if compile_regex(pattern).search(b""):
                raise ValueError(f"{pattern!r} matches empty text, so it would flag everything")
        return patterns
