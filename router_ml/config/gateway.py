"""The `gateway` block: who may call, how much they may send, and where traces go."""

import os
from typing import Self

from pydantic import Field, SecretStr, model_validator

from router_ml.config.block import Block, Name
from router_ml.errors import ConfigError


class Secret(Block):
    """A bearer token, written out or held in an environment variable."""

    key: SecretStr | None = None
    key_env: Name | None = None

    def reveal(self) -> str:
        if self.key is not None:
            return self.key.get_secret_value().strip()
        if not (key := os.environ.get(self.key_env or "", "").strip()):
            raise ConfigError(f"The gateway needs a key in the environment variable {self.key_env}.")
        return key

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.key is None) == (self.key_env is None):
            raise ValueError("set either `key` or `key_env`")
        if self.key is not None and not self.reveal():
            raise ValueError("`key` is empty")
        return self


class ApiKey(Secret):
    """With `user` set, the key's holder cannot speak for any other user."""

    tenant: Name
    plan: Name | None = None
    user: Name | None = None


class Tracing(Block):
    """An OTLP/HTTP traces address. Its credentials go in OTEL_EXPORTER_OTLP_HEADERS."""

    endpoint: str = Field(pattern=r"^https?://")


class GatewaySettings(Block):
    keys: tuple[ApiKey, ...] = ()
    admin: Secret | None = None
    max_body_bytes: int = Field(default=16 * 2**20, gt=0)
    tracing: Tracing | None = None
