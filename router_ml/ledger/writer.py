"""Group commit: one thread takes all the jobs that are waiting and runs them in one transaction."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DataError, DBAPIError, IntegrityError

from router_ml.ledger.database import LedgerError, lock

Operation = Callable[[Connection, Sequence[Any]], Sequence[Any]]
AnyFuture = asyncio.Future[Any] | Future[Any]

MAX_BATCH = 256
TICK_S = 0.25
log = logging.getLogger("router_ml.ledger")


@dataclass(slots=True)
class Job:
    """`operation` takes the items of all its jobs in a batch, and returns a result for each."""

    operation: Operation
    item: Any
    exclusive: bool = False  # needs the ledger's lock
    keep: bool = False  # must be written even if the database is away for now
    future: AnyFuture | None = None


class Writer:
    """A job's future is resolved only after its transaction has committed."""

    def __init__(self, engine: Engine, chores: Callable[[], list[Job]]) -> None:
        self.failing = False
        self._engine = engine
        self._chores = chores
        self._queue: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._admitting, self._closed = threading.Lock(), False
        self._kept: list[Job] = []
        self._thread = threading.Thread(target=self._work, name="router-ml-ledger", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> asyncio.Future[Any]:
        """Queue a job. It runs whether or not anyone still waits for it."""
        job.future = future = asyncio.get_running_loop().create_future()
        self._put(job)
        return future

    def run(self, job: Job) -> Any:
        """Queue a job and block until it is done."""
        future: Future[Any] = Future()
        job.future = future
        self._put(job)
        return future.result()

    def close(self) -> None:
        """Finish the jobs that are queued, and disconnect."""
        with self._admitting:
            self._closed = True
            self._queue.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _put(self, job: Job) -> None:
        with self._admitting:
            if self._closed:
                raise LedgerError("The ledger is closed.")
            self._queue.put(job)

    def _work(self) -> None:
        closing = False
        while not closing:
            jobs, closing = self._take()
            jobs, self._kept = [*self._kept, *self._chores(), *jobs], []
            if jobs or self.failing:
                self._run(jobs)
        if self._kept:
            log.error("%d records were lost: the ledger stayed unavailable.", len(self._kept))
        self._engine.dispose()

    def _take(self) -> tuple[list[Job], bool]:
        jobs: list[Job] = []
        with suppress(queue.Empty):
            while len(jobs) < MAX_BATCH:
                job = self._queue.get(block=not jobs, timeout=TICK_S)
                if job is None:
                    return jobs, True
                jobs.append(job)
        return jobs, False

    def _run(self, jobs: list[Job]) -> None:
        try:
            results = self._commit(jobs)
        except Exception as error:  # noqa: BLE001 (this thread must outlive any one job)
            if isinstance(error, DBAPIError) and not isinstance(error, IntegrityError | DataError):
                if not self.failing:
                    log.error("The ledger is unavailable: %s", error.orig)
                self.failing = True
                self._kept += [job for job in jobs if job.keep]
                results = [(job, LedgerError("The ledger is unavailable.")) for job in jobs]
            elif len(jobs) > 1:
                for job in jobs:  # Let only the job that is at fault fail.
                    self._run([job])
                return
            else:
                log.error("The ledger refused a record (%s).", type(error).__name__)
                results = [(job, LedgerError("The ledger refused a record.")) for job in jobs]
        else:
            self.failing = False
        _deliver(results)

    def _commit(self, jobs: list[Job]) -> list[tuple[Job, Any]]:
        try:
            return _transact(self._engine, jobs)
        except DBAPIError as error:
            if not error.connection_invalidated:
                raise
        return _transact(self._engine, jobs)  # The server had closed an idle connection, or restarted.


def _transact(engine: Engine, jobs: list[Job]) -> list[tuple[Job, Any]]:
    groups: dict[Operation, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.operation, []).append(job)
    results: list[tuple[Job, Any]] = []
    with engine.begin() as connection:
        if not jobs or any(job.exclusive for job in jobs):  # With no jobs, the lock tests the database.
            lock(connection)
        for operation, group in groups.items():
            results += zip(group, operation(connection, [job.item for job in group]), strict=True)
    return results


def _deliver(results: list[tuple[Job, Any]]) -> None:
    """Wake each event loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[AnyFuture, Any]]] = {}
    for job, result in results:
        future, job.future = job.future, None
        if isinstance(future, asyncio.Future):
            by_loop.setdefault(future.get_loop(), []).append((future, result))
        elif future is not None:
            _resolve([(future, result)])
    for loop, resolved in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, resolved)


def _resolve(resolved: list[tuple[AnyFuture, Any]]) -> None:
    for future, result in resolved:
        if future.done():
            continue
        if isinstance(result, LedgerError):
            future.set_exception(result)
            future.exception()  # It is logged already, and nobody may be waiting.
        else:
            future.set_result(result)
