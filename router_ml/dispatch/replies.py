"""What `complete` returns: OpenAI's shapes, readable by key or by attribute, with the decision."""

from collections.abc import AsyncGenerator
from typing import Any, Self

from router_ml.policy.decision import Decision
from router_ml.providers import run_blocking

# OpenAI's SDK gives None for these where the server leaves them out.
_OPTIONAL = frozenset({"content", "role", "tool_calls", "refusal", "finish_reason", "logprobs", "usage"})


class Fields(dict[str, Any]):
    """A JSON object whose `["choices"][0]["message"]` is also `.choices[0].message`."""

    def __getattr__(self, name: str) -> Any:
        if name not in self and name not in _OPTIONAL:
            raise AttributeError(name)
        return _readable(self.get(name))


def _readable(value: Any) -> Any:
    if isinstance(value, list):
        return [_readable(item) for item in value]
    return Fields(value) if isinstance(value, dict) else value


class Completion(Fields):
    """A chat completion. `cost` is the US dollars of all its attempts."""

    def __init__(self, body: dict[str, Any], decision: Decision, cost: float) -> None:
        super().__init__(body, model=decision.model)
        self.decision, self.cost = decision, cost


class Stream:
    """The chunks of an answer whose first token has come. Use `for`, or `async for` after `acomplete`.

    A break or a truncation raises `UpstreamError`. Leaving the `with` block hangs up, and charges what came.
    """

    def __init__(self, chunks: AsyncGenerator[Any], decision: Decision) -> None:
        self._chunks, self.decision = chunks, decision

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Fields:
        return Fields(await anext(self._chunks), model=self.decision.model)

    async def aclose(self) -> None:
        await self._chunks.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Fields:
        try:
            return run_blocking(self.__anext__())
        except StopAsyncIteration:
            raise StopIteration from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        run_blocking(self.aclose())
