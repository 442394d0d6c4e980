"""Group commit: one thread takes all the jobs that are waiting and runs them in one transaction."""

import asyncio
import logging
import queue
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import InterfaceError, OperationalError

from router_ml.ledger.database import LedgerError, lock

Operation = Callable[[Connection, Sequence[Any]], Sequence[Any]]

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
    future: asyncio.Future[Any] | None = None


class Writer:
    """Owns the connection. A job's future is resolved only after its transaction has committed."""

    def __init__(self, engine: Engine, chores: Callable[[], list[Job]]) -> None:
        self.failing = False
        self._engine = engine
        self._chores = chores
        self._connection: Connection | None = None
        self._queue: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self._kept: list[Job] = []
        self._thread = threading.Thread(target=self._work, name="router-ml-ledger", daemon=True)
        self._thread.start()

    def submit(self, job: Job) -> asyncio.Future[Any]:
        """Queue a job. It runs whether or not anyone still waits for it."""
        if not self._thread.is_alive():
            raise LedgerError("The ledger is closed.")
        job.future = future = asyncio.get_running_loop().create_future()
        self._queue.put(job)
        return future

    def close(self) -> None:
        """Finish the jobs that are queued, and disconnect."""
        self._queue.put(None)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _work(self) -> None:
        closing = False
        while not closing:
            jobs, closing = self._take()
            jobs, self._kept = [*self._kept, *self._chores(), *jobs], []
            if jobs or self.failing:
                self._run(jobs)
        if self._kept:
            log.error("%d records were lost: the ledger stayed unavailable.", len(self._kept))
        self._disconnect()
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
        except (OperationalError, InterfaceError) as error:
            if not self.failing:
                log.error("The ledger is unavailable: %s", error.orig)
            self.failing = True
            self._kept += [job for job in jobs if job.keep]
            results = [(job, LedgerError("The ledger is unavailable.")) for job in jobs]
        except Exception as error:  # noqa: BLE001 (this thread must outlive any one job)
            if len(jobs) > 1:
                for job in jobs:  # Let only the job that is at fault fail.
                    self._run([job])
                return
            log.error("The ledger refused a record (%s).", type(error).__name__)
            results = [(job, LedgerError("The ledger refused a record.")) for job in jobs]
        else:
            self.failing = False
        _deliver(results)

    def _commit(self, jobs: list[Job]) -> list[tuple[Job, Any]]:
        if self._connection is not None:
            with suppress(OperationalError, InterfaceError):  # The server may have closed an idle connection.
                return _transact(self._connection, jobs)
            self._disconnect()
        self._connection = self._engine.connect()
        return _transact(self._connection, jobs)

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None


def _transact(connection: Connection, jobs: list[Job]) -> list[tuple[Job, Any]]:
    groups: dict[Operation, list[Job]] = {}
    for job in jobs:
        groups.setdefault(job.operation, []).append(job)
    results: list[tuple[Job, Any]] = []
    with connection.begin():
        if not jobs or any(job.exclusive for job in jobs):  # With no jobs, the lock tests the database.
            lock(connection)
        for operation, group in groups.items():
            results += zip(group, operation(connection, [job.item for job in group]), strict=True)
    return results


def _deliver(results: list[tuple[Job, Any]]) -> None:
    """Wake each event loop once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[tuple[asyncio.Future[Any], Any]]] = {}
    for job, result in results:
        if job.future is not None:
            by_loop.setdefault(job.future.get_loop(), []).append((job.future, result))
            job.future = None
    for loop, resolved in by_loop.items():
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, resolved)


def _resolve(resolved: list[tuple[asyncio.Future[Any], Any]]) -> None:
    for future, result in resolved:
        if future.done():
            continue
        if isinstance(result, LedgerError):
            future.set_exception(result)
            future.exception()  # It is logged already, and nobody may be waiting.
        else:
            future.set_result(result)
