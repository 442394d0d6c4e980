"""The ledger as a request sees it. Whatever has been awaited here is committed."""

import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, Engine

from router_ml.ledger import budgets, feedback, records
from router_ml.ledger.budgets import Account, Dollars, Reservation, Shortfall
from router_ml.ledger.database import LedgerError
from router_ml.ledger.overrides import active_overrides
from router_ml.ledger.records import AttemptRecord, DecisionRecord, Entry
from router_ml.ledger.writer import Job, Writer

Result = TypeVar("Result")
OVERRIDES_FRESH_S = 1.0


class Ledger:
    """Serves any number of event loops. Several processes may share the database."""

    def __init__(self, engine: Engine) -> None:
        self._leases = _Leases()
        self._overrides: dict[str, int] = {}
        self._overrides_until = 0.0
        self._writer = Writer(engine, self._leases.renewal)
        self._close = weakref.finalize(self, self._writer.close)

    def require(self) -> None:
        """Raise while the database is away, so that nothing is spent that cannot be recorded."""
        if self._writer.failing:
            raise LedgerError("The ledger is unavailable.")

    async def reserve(self, claim: Reservation) -> float | Shortfall:
        """The dollars granted, or why there are none. `record` settles a grant."""
        granted: float | Shortfall = await self._writer.submit(Job(budgets.reserve, claim, exclusive=True))
        if not isinstance(granted, Shortfall):
            self._leases.held[claim.id] = claim
        return granted

    def record(
        self, decision: DecisionRecord, attempt: AttemptRecord | None = None, held: Reservation | None = None
    ) -> Awaitable[None]:
        """Write the decision as it stands, with its latest attempt and that attempt's charge.

        The write is queued at once, so a cancelled request is recorded without waiting.
        """
        entry = Entry(dict(vars(decision)), attempt, held)
        written = self._writer.submit(Job(records.write_entries, entry, exclusive=bool(held), keep=True))
        if held:
            self._leases.held.pop(held.id, None)
        return written

    async def add_outcome(self, outcome: feedback.Outcome) -> feedback.Receipt:
        return await self._call(partial(feedback.add_outcome, outcome=outcome), exclusive=True)

    async def replay(self, replay_id: str, tenant: str | None) -> dict[str, Any] | None:
        return await self._call(partial(records.read_replay, replay_id=replay_id, tenant=tenant))

    async def balances(self, accounts: Sequence[Account]) -> tuple[Dollars, Dollars]:
        return await self._call(partial(budgets.balances, accounts=accounts), exclusive=True)

    def last_turn(self, digests: Sequence[str], since: float) -> records.Turn | None:
        """It blocks: call it off an event loop."""
        return self._wait_for(partial(records.last_turn, digests=digests, since=since))

    def overrides(self) -> dict[str, int]:
        """The override on each tier, as of at most a second ago. It may block."""
        if time.monotonic() > self._overrides_until:
            self._overrides = self._wait_for(active_overrides)
            self._overrides_until = time.monotonic() + OVERRIDES_FRESH_S
        return self._overrides

    def close(self) -> None:
        """Finish what is queued. This also happens at exit, and when nothing refers to the ledger."""
        self._close()

    def _call(self, query: Callable[[Connection], Result], *, exclusive: bool = False) -> Awaitable[Result]:
        return self._writer.submit(Job(_each, query, exclusive))

    def _wait_for(self, query: Callable[[Connection], Result]) -> Result:
        result: Result = self._writer.run(Job(_each, query))
        return result


class _Leases:
    """This process's reservations, which it keeps alive however long their streams run."""

    def __init__(self) -> None:
        self.held: dict[str, Reservation] = {}
        self._renewed_at = 0.0

    def renewal(self) -> list[Job]:
        claims = list(self.held.values())
        if not claims or time.monotonic() - self._renewed_at < claims[0].lease_s / 4:
            return []
        self._renewed_at = time.monotonic()
        return [Job(_each, partial(budgets.renew, claims=claims), exclusive=True)]


def _each(connection: Connection, queries: Sequence[Callable[[Connection], Any]]) -> list[Any]:
    return [query(connection) for query in queries]
