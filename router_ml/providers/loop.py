"""Run the asynchronous calls from blocking code, on one event loop in a background thread."""

import atexit
import os
import threading
from collections.abc import Coroutine
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:  # Routing alone starts sooner without asyncio.
    from asyncio import AbstractEventLoop

Result = TypeVar("Result")
_THREAD_NAME = "router-ml calls"
_starting = threading.Lock()


def run_blocking(call: Coroutine[Any, Any, Result]) -> Result:
    """Wait for a coroutine. Safe from any thread, and from inside another running loop."""
    import asyncio

    if threading.current_thread().name == _THREAD_NAME:
        call.close()
        raise RuntimeError("run_blocking would wait for its own loop: call it through asyncio.to_thread")
    with _starting:
        loop = _loop_of(os.getpid())
    future = asyncio.run_coroutine_threadsafe(call, loop)
    try:
        return future.result()
    finally:
        future.cancel()  # After Ctrl-C, this stops the call.


@cache
def _loop_of(process: int) -> "AbstractEventLoop":
    """A forked process gets its own loop, since threads do not survive a fork."""
    import asyncio

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=_THREAD_NAME, daemon=True).start()

    def close_connections() -> None:
        if os.getpid() == process:
            asyncio.run_coroutine_threadsafe(loop.shutdown_asyncgens(), loop).result()

    atexit.register(close_connections)
    return loop
