"""The operator's rules, applied in order to the models that the constraints left."""

from collections.abc import Sequence

from router_ml.config.patterns import Search, compile_keywords, compile_pattern
from router_ml.config.rules import Condition, Rule
from router_ml.policy.pool import Model, names
from router_ml.policy.request import Request, Situation
from router_ml.prices import TIERS


class Rules:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self._rules = [
            (f"rule {rule.name or number}", rule, _searches(rule.when))
            for number, rule in enumerate(rules, 1)
        ]

    def apply(
        self,
        models: Sequence[Model],
        request: Request,
        situation: Situation,
        plan: str | None,
        reasons: list[str],
    ) -> tuple[Sequence[Model], Model | None]:
        """The models that are left, never none, and the one that is pinned, if any.

        Each rule narrows what the earlier ones left. One that cannot be met gives way.
        """
        for label, rule, searches in self._rules:
            if not _holds(rule.when, request, situation, plan):
                continue
            if not all(search(request.text) for search in searches):
                continue
            if rule.model is None:
                models = _within(models, rule.levels, label, reasons)
            elif pinned := next((model for model in models if model.name == rule.model), None):
                reasons.append(f"{label}: pinned {pinned.name}")
                kept = (pinned.name, *(pinned.card.fallbacks or ()))
                return [model for model in models if model.name in kept], pinned
            else:
                reasons.append(f"{label}: cannot pin {rule.model}, which is not among the models left")
        return models, None


def _searches(when: Condition) -> list[Search]:
    searches = [compile_keywords(when.keywords)] if when.keywords else []
    return [*searches, compile_pattern(when.pattern)] if when.pattern else searches


def _holds(when: Condition, request: Request, situation: Situation, plan: str | None) -> bool:
    return (
        (not when.feature or situation.feature in when.feature)
        and (not when.endpoint or situation.endpoint in when.endpoint)
        and (not when.plan or plan in when.plan)
        and (when.min_tokens is None or request.prompt_tokens >= when.min_tokens)
        and (when.max_tokens is None or request.prompt_tokens <= when.max_tokens)
    )


def _within(models: Sequence[Model], levels: range, label: str, reasons: list[str]) -> list[Model]:
    """The models in these tiers, or else those of the nearest tier, the higher on a tie."""
    wanted = " or ".join(TIERS[level] for level in levels)
    if kept := [model for model in models if model.level in levels]:
        reasons.append(f"{label}: only {wanted}, which leaves {names(kept)}")
        return kept
    nearest = min((model.level for model in models), key=lambda level: (abs(level - levels[0]), -level))
    reasons.append(f"{label}: no {wanted} model is left, so {TIERS[nearest]} is the nearest")
    return [model for model in models if model.level == nearest]
