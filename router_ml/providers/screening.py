"""A request body together with what the gate found in it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import orjson

from router_ml.errors import DataError, RouterError
from router_ml.gate import Gate, Scan
from router_ml.providers.failures import HeldBackError


@dataclass(frozen=True, slots=True, repr=False)
class Screened:
    """`body` is a private copy, so what is sent is what was scanned."""

    body: dict[str, Any]
    scan: Scan

    @property
    def classes(self) -> frozenset[str]:
        return self.scan.classes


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
