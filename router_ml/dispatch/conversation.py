"""Recognise a conversation from its messages, so that its next turn can find the model that had the last."""

import hashlib
from typing import NamedTuple

import orjson

from router_ml.dispatch.caller import Caller
from router_ml.messages import content_text
from router_ml.providers import Screened

_SHAPE_WORDS = 100


class Thread(NamedTuple):
    opening: str  # the same for every turn
    digest: str  # recorded with this turn
    earlier: list[str]  # what the previous turn may have been recorded under; empty on the first turn


def find_thread(request: Screened, caller: Caller) -> Thread:
    """A turn is known by its caller and its first and latest user messages.

    Clients rewrite system prompts and tool results between turns, so those are left out. Sensitive text is
    known only by the lengths of its words, since a digest of a short secret can be reversed by guessing.
    """
    messages, sensitive = request.body["messages"], bool(request.classes)
    roles = [message.get("role") for message in messages]
    answered = max((index for index, role in enumerate(roles) if role == "assistant"), default=0)
    asks = [index for index, role in enumerate(roles) if role == "user"]

    def digest(turns: list[int], by_shape: bool) -> str:
        texts = [content_text(messages[index].get("content")) for index in turns[:1] + turns[-1:]]
        marks = [caller.tenant, caller.user, [_shape(text) if by_shape else text for text in texts]]
        return hashlib.sha256(orjson.dumps(marks)).hexdigest()[:24]

    before = [index for index in asks if index < answered]
    earlier = [digest(before, by_shape) for by_shape in {False, sensitive}] if answered else []
    return Thread(digest(asks[:1], False), digest(asks, sensitive), earlier)


def _shape(text: str) -> list[int]:
    return [len(word) for word in text.split(maxsplit=_SHAPE_WORDS)]
