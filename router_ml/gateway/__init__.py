"""The OpenAI-compatible HTTP server. It needs the `serve` extra."""

from router_ml.gateway.app import create_app
from router_ml.gateway.service import Service

__all__ = ["Service", "create_app"]
