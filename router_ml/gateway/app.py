"""The ASGI application."""

import asyncio
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from router_ml.errors import RouterError
from router_ml.gateway import chat, operations, outcomes
from router_ml.gateway.errors import HttpError
from router_ml.gateway.service import Service
from router_ml.gateway.wire import error_response

Endpoint = Callable[[Service, Request], Awaitable[Response]]

ROUTES: tuple[tuple[str, str, Endpoint], ...] = (
    ("POST", "/v1/chat/completions", chat.completions),
    ("POST", "/v1/route", chat.route),
    ("GET", "/v1/models", chat.models),
    ("GET", "/v1/models/{name:path}", chat.models),
    ("POST", "/v1/router/outcomes", outcomes.submit),
    ("GET", "/v1/router/replays/{replay_id}", operations.replay),
    ("GET", "/v1/router/budgets", operations.budgets),
    ("POST", "/v1/router/reload", operations.reload),
    ("GET", "/health", operations.health),
    ("GET", "/ready", operations.ready),
    ("GET", "/metrics", operations.metrics),
)

# FastAPI's own spans would go to whichever provider the process has. Ours go where `gateway.tracing` says.
_NO_TELEMETRY: Any = {"tracing": False, "metrics": False, "logs": False, "auto_configure": False}


def create_app(service: Service, *, watch: bool = False) -> FastAPI:
    """Plain routes: a body is passed through, so FastAPI has nothing to validate or inject."""
    app = FastAPI(
        title="router-ml",
        openapi_url=None,
        telemetry=_NO_TELEMETRY,
        lifespan=partial(_lifespan, service, watch),
    )
    for method, path, endpoint in ROUTES:
        app.add_route(path, partial(endpoint, service), [method])
    for kind in (RouterError, HTTPException, ClientDisconnect, Exception):
        app.add_exception_handler(kind, _as_openai_error)
    return app


@asynccontextmanager
async def _lifespan(service: Service, watch: bool, app: FastAPI) -> AsyncIterator[None]:
    loop = asyncio.get_running_loop()
    tasks = [loop.create_task(service.watch())] if watch else []
    if hasattr(signal, "SIGHUP") and threading.current_thread() is threading.main_thread():
        loop.add_signal_handler(signal.SIGHUP, lambda: tasks.append(loop.create_task(service.try_reload())))
    yield
    for task in tasks:
        task.cancel()
    await asyncio.to_thread(service.close)


async def _as_openai_error(request: Request, error: Exception) -> Response:
    match error:
        case RouterError():
            return error_response(error)
        case HTTPException():
            message = f"{error.detail}. Chats go to POST /v1/chat/completions, so a base URL ends in /v1."
            return error_response(HttpError(error.status_code, "unknown_url", message, error.headers))
        case ClientDisconnect():
            return Response(status_code=400)
    return error_response(HttpError(500, "internal_error", "The gateway failed. Its log has the cause."))
