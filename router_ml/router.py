"""The router that a configuration describes."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from router_ml.config import RouterConfig, load_config, parse_config
from router_ml.errors import ConfigError
from router_ml.messages import Prompt
from router_ml.policy.building import build_policy
from router_ml.policy.decision import Decision
from router_ml.policy.request import Situation, read_request
from router_ml.providers import Providers, Screened, run_blocking

if TYPE_CHECKING:
    from router_ml.policy.spending import Spending


class Router:
    """Decides which model answers each request. One instance serves any number of threads.

    Loading it creates no file and contacts nothing.
    """

    def __init__(self, config: RouterConfig) -> None:
        if not isinstance(config, RouterConfig):
            raise ConfigError("Load a configuration's file or mapping with Router.from_config(source).")
        self.config = config
        self.providers = Providers(config)
        self.policy = build_policy(config, self.providers)

    @classmethod
    def from_config(cls, source: str | Path | Mapping[str, Any]) -> "Router":
        """Load router.yaml, or the same contents from a mapping."""
        return cls(parse_config(source) if isinstance(source, Mapping) else load_config(source))

    def warm_up(self) -> None:
        """Fetch and run the description encoder now, so that the first request does not wait for it."""
        if self.policy.selector:
            self.policy.selector.warm_up()

    def route(
        self,
        prompt: Prompt | Mapping[str, Any],
        user: str | None = None,
        tenant: str | None = None,
        plan: str | None = None,
        feature: str | None = None,
        latency: str | float | None = None,
        *,
        endpoint: str | None = None,
        model: str | None = None,
        confidential: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        response_format: Mapping[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> Decision:
        """Decide for a text, a list of messages or a whole request body, without calling the model.

        `user` and `tenant` say whose budgets to look at; nothing is charged or recorded.
        `latency` is "interactive", "batch" or a deadline in milliseconds. `model` asks for a card by name,
        within the constraints. Raises `NoRouteError` when no model may take the request.
        """
        fields: dict[str, Any] = {
            "tools": tools,
            "response_format": response_format,
            "max_tokens": max_tokens,
        }
        body = request_body(prompt) | {key: value for key, value in fields.items() if value is not None}
        asked = body.pop("model", None)
        budget = self._spending.budget_of(user, tenant) if self._spending else None
        situation = Situation(plan, feature, endpoint, latency, model or asked, budget)
        return self.decide(self.providers.screen(body, confidential=confidential), situation)

    @cached_property
    def _spending(self) -> "Spending | None":
        if "budgets" not in self.config.model_fields_set:
            return None
        from router_ml.policy.spending import Spending  # It loads SQLAlchemy.

        return Spending(self.config)

    def complete(self, messages: Prompt | Mapping[str, Any], **options: Any) -> Any:
        """Route, call, fall back and record. Returns an OpenAI-shaped reply that has a `decision`.

        It takes the keywords of `route`, and any field of the request. `stream=True` gives chunks.
        """
        return run_blocking(self.acomplete(messages, **options))

    async def acomplete(self, messages: Prompt | Mapping[str, Any], **options: Any) -> Any:
        """`complete`, for an event loop."""
        from router_ml.dispatch.library import complete  # It loads SQLAlchemy, which routing does without.

        return await complete(self, request_body(messages), options)

    def decide(self, request: Screened, situation: Situation) -> Decision:
        """The one decision, for a body from `providers.screen`. It blocks: call it off an event loop."""
        return self.policy.decide(read_request(request), situation)


def request_body(prompt: Prompt | Mapping[str, Any]) -> dict[str, Any]:
    """A chat completion's body from a text, a list of messages, or a body."""
    if isinstance(prompt, str):
        return {"messages": [{"role": "user", "content": prompt}]}
    return dict(prompt) if isinstance(prompt, Mapping) else {"messages": prompt}
