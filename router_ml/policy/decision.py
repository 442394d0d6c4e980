"""What the router decided, and why. Nothing here holds any of the request's text."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from router_ml.errors import NoRouteError


@dataclass(frozen=True, slots=True)
class Decision:
    """The model for one request. `model` and every fallback passed every constraint."""

    model: str
    tier: str | None  # None for a card that states no tier
    fallbacks: tuple[str, ...]
    reasons: tuple[str, ...]  # one for each step, as "step: what it did"
    scores: Mapping[str, float]  # by column; empty when nothing had to be scored
    replay_id: str = field(default_factory=lambda: os.urandom(16).hex())
    column: str | None = None
    classes: frozenset[str] = frozenset()  # what the gate found
    allowed: tuple[str, ...] = ()  # every model that the constraints and rules left
    costs: Mapping[str, float] = field(default_factory=dict)  # a bundle's expected US dollars, by column
    cosines: Mapping[str, float] = field(default_factory=dict)  # by card, when descriptions were compared
    unfamiliar: bool = False  # the prompt is unlike the bundle's training data
    prompt_tokens: int = 0  # estimated, erring high
    scoring_cost: float = 0.0  # US dollars paid to an `llm` scorer
    bundle_version: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields as values that JSON can hold."""
        return {item.name: getattr(self, item.name) for item in fields(self)} | {
            "classes": sorted(self.classes)
        }


class RefusedError(NoRouteError):
    """The constraints left no model. `removed` gives, for each model, the constraint that removed it."""

    def __init__(
        self, message: str, classes: frozenset[str] = frozenset(), removed: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.classes = classes
        self.removed = removed or {}
