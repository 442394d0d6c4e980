"""Who is asking, and what they say about the request."""

from dataclasses import dataclass

from router_ml.errors import DataError

MAX_NAME_CHARACTERS = 256


@dataclass(frozen=True, slots=True)
class Caller:
    """An empty `tenant` or `user` stands for all callers who give none."""

    tenant: str = ""
    user: str = ""
    plan: str | None = None
    feature: str | None = None
    endpoint: str | None = None
    latency: str | float | None = None
    confidential: bool = False

    def __post_init__(self) -> None:
        for field in ("tenant", "user", "plan", "feature"):
            if (name := getattr(self, field)) is not None and not is_name(name):
                raise DataError(
                    f"`{field}` must be printable text of at most {MAX_NAME_CHARACTERS} characters."
                )


def is_name(value: object) -> bool:
    """Whether a value can be stored and shown as an identifier."""
    return isinstance(value, str) and len(value) <= MAX_NAME_CHARACTERS and value.isprintable()
