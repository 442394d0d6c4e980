"""A request body together with what the gate found in it."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import orjson

from router_ml.config.cards import Endpoint
from router_ml.errors import DataError, RouterError
from router_ml.gate import Gate, Scan
from router_ml.providers.failures import HeldBackError


@dataclass(frozen=True, slots=True, repr=False)
class Screened:
    """`body` is a private copy, so what is sent is what was scanned."""

    body: dict[str, Any]
    scan: Scan
    classes: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", self.scan.classes)


def data_objection(endpoint: Endpoint, classes: Collection[str], refused: Collection[str]) -> str | None:
    """Why text of these classes may not go to the endpoint, or None when it may."""
    if listed := [name for name in refused if name in classes]:
        return f"`gate.refuse` lists {', '.join(listed)}"
    if barred := endpoint.barred(classes):
        return f"not `local`, and `accepts` lacks {', '.join(barred)}"
    return None


def screen(gate: Gate, body: Mapping[str, Any], *, confidential: bool) -> Screened:
    """Copy and scan a body. If the gate itself fails, the request is refused."""
    copy = _copy(body)
    try:
        return Screened(copy, gate.scan_request(copy, confidential=confidential))
    except RouterError:
        raise
    except Exception as error:  # noqa: BLE001 (its message may quote the text, so only its type is kept)
        raise HeldBackError(
            f"The request was refused because the gate failed ({type(error).__name__}). "
            "Check the detectors under `gate`."
        ) from None


def _copy(body: Mapping[str, Any]) -> dict[str, Any]:
    try:
        try:
            data = orjson.dumps(body, default=_plain, option=orjson.OPT_NON_STR_KEYS)
        except orjson.JSONEncodeError:  # Half an emoji, left by cutting a text, is sent as "?".
            data = json.dumps(body, default=_plain, ensure_ascii=False).encode(errors="replace")
        copy = orjson.loads(data)
    except (AttributeError, TypeError, ValueError, RecursionError):
        raise DataError("The request holds a value that is not JSON, or is nested too deeply.") from None
    if not isinstance(copy, dict):
        raise DataError("A request must be a JSON object.")
    return copy


def _plain(value: Any) -> Any:
    """Lets a caller put the openai SDK's own message objects back into `messages`."""
    return dict(value) if isinstance(value, Mapping) else value.model_dump(exclude_none=True)
