"""How an endpoint is reached: directly or through LiteLLM, at which address and with which key."""

import os
from functools import cache
from importlib.util import find_spec
from urllib.parse import urlsplit

from router_ml.config.cards import Endpoint
from router_ml.errors import ConfigError, needs_extra
from router_ml.providers.failures import CallError

OPENAI_API = "https://api.openai.com/v1"


def is_direct(endpoint: Endpoint) -> bool:
    """Whether the endpoint speaks OpenAI's protocol: `openai/…`, or a bare name at an `api_base`."""
    model = endpoint.model or ""
    return model.startswith("openai/") or ("/" not in model and endpoint.api_base is not None)


def require_address(endpoint: Endpoint) -> None:
    """Raise unless the endpoint says enough to be called."""
    if endpoint.model is None:
        raise ConfigError(f"'{endpoint.name}' cannot be called: add `model: PROVIDER/NAME` to its card.")
    if endpoint.local and endpoint.api_base is None:
        raise ConfigError(
            f"'{endpoint.name}' is marked local but has no `api_base`, so it could be reached "
            "at its provider's public address. Add the address of your own server."
        )
    if not is_direct(endpoint) and find_spec("litellm") is None:
        with needs_extra("litellm"):
            import litellm  # noqa: F401


@cache
def environment_proxy(address: str) -> str | None:
    """The proxy that HTTP_PROXY, HTTPS_PROXY or ALL_PROXY sets for this address, unless NO_PROXY lists it."""
    from urllib.request import getproxies, proxy_bypass

    parts, proxies = urlsplit(address), getproxies()
    return None if proxy_bypass(parts.netloc) else proxies.get(parts.scheme) or proxies.get("all")


def api_key(endpoint: Endpoint) -> str | None:
    """The endpoint's own key. OPENAI_API_KEY goes to OpenAI alone, never to a compatible server."""
    if endpoint.api_key is not None:
        return endpoint.api_key.get_secret_value()
    variable = endpoint.api_key_env
    if variable is None and is_direct(endpoint) and endpoint.api_base in (None, OPENAI_API):
        variable = "OPENAI_API_KEY"
    if variable is None:
        return None
    if not (key := os.environ.get(variable, "").strip()):
        raise CallError("access", f"{endpoint.name} needs a key in the environment variable {variable}")
    return key
