"""Token counts and what they cost."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from router_ml.config.cards import CardPrice
from router_ml.messages import content_text
from router_ml.prices import estimate_tokens

_PROMPT_FIELDS = ("tools", "functions", "response_format")
_ANSWER_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")


@dataclass(frozen=True, slots=True)
class Usage:
    """`cached_tokens` are part of `input_tokens`. `estimated` means that the server reported no counts."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False

    def cost(self, price: CardPrice) -> float:
        """US dollars."""
        cached_price = price.input if price.cached_input is None else price.cached_input
        fresh = self.input_tokens - self.cached_tokens
        return (
            fresh * price.input + self.cached_tokens * cached_price + self.output_tokens * price.output
        ) / 1e6


def read_usage(reported: Any, request: Mapping[str, Any], answer: str) -> Usage:
    """The server's `usage` object, or an estimate from the texts where it is missing or unusable."""
    match reported:
        case {"prompt_tokens": int(prompt), "completion_tokens": int(output)} if prompt > 0 and output >= 0:
            match reported.get("prompt_tokens_details"):
                case {"cached_tokens": int(cached)} if 0 <= cached <= prompt:
                    return Usage(prompt, output, cached)
            return Usage(prompt, output)
    return Usage(estimate_tokens(prompt_text(request)), estimate_tokens(answer), estimated=True)


def prompt_text(request: Mapping[str, Any]) -> str:
    """All the text of a request that the model reads as its prompt."""
    parts = [orjson.dumps(request[field]).decode() for field in _PROMPT_FIELDS if request.get(field)]
    parts += (message_text(message) for message in request["messages"])
    return "\n".join(parts)


def message_text(message: Mapping[str, Any]) -> str:
    """Everything written in a message or a stream's delta: content, reasoning and tool calls."""
    text = "".join(content_text(message[field]) for field in _ANSWER_FIELDS if message.get(field))
    if calls := message.get("tool_calls") or message.get("function_call"):
        text += _call_text(calls)
    return text


def _call_text(calls: Any) -> str:
    match calls:
        case list():
            return "".join(_call_text(call) for call in calls)
        case {"function": function} | {"custom": function}:
            return _call_text(function)
        case dict():
            return "".join(str(value) for value in calls.values() if value)
    return ""
