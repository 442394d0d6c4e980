"""A circuit breaker for one model."""

import threading
import time
from collections.abc import Callable

from router_ml.config.dispatch import BreakerSettings


class Breaker:
    """Opens after a run of errors. Once it has cooled down, one request at a time may try the model."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._errors = 0
        self._open_until: float | None = None
        self._on_trial: object | None = None

    @property
    def is_open(self) -> bool:
        return self._open_until is not None

    def admit(self, request: object) -> bool:
        """Whether the request may call the model. If so, it must `report` or `end_trial` afterwards."""
        with self._lock:
            if self._open_until is None:
                return True
            if self._on_trial is not None or self._clock() < self._open_until:
                return False
            self._on_trial = request
            return True

    def end_trial(self, request: object) -> None:
        """Give up the turn, if this request had it."""
        if self._on_trial is request:
            self._on_trial = None

    def report(self, request: object, healthy: bool | None, settings: BreakerSettings) -> bool:
        """Count a call, and say whether it opened the breaker. `None` says nothing of the model's health."""
        with self._lock:
            self.end_trial(request)
            was_open = self.is_open
            if healthy:
                self._errors, self._open_until = 0, None
            elif healthy is not None:
                self._errors += 1
                if self._errors >= settings.failures:
                    self._open_until = self._clock() + settings.cooldown_s
            return self.is_open and not was_open
