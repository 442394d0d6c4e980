"""Budgets: money is reserved before an attempt and settled after it, under the ledger's lock."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

import orjson
from sqlalchemy import Connection, bindparam, func, select

from router_ml.ledger.tables import decisions, reservations, spending


@dataclass(frozen=True)
class Account:
    """What a tenant, or one of its users, may spend in one UTC day or month."""

    tenant: str
    user: str | None
    period: Literal["day", "month"]
    at: float
    limit: float

    @cached_property
    def start(self) -> datetime:
        midnight = datetime.fromtimestamp(self.at // 86_400 * 86_400, UTC)
        return midnight if self.period == "day" else midnight.replace(day=1)

    @cached_property
    def key(self) -> str:
        return orjson.dumps([self.tenant, self.user, self.period, self.start.date()]).decode()

    def __str__(self) -> str:
        owner = "tenant" if self.user is None else "user"
        return f"the {owner}'s budget of ${self.limit:g} a {self.period}"


@dataclass(frozen=True)
class Reservation:
    """A claim to between `least` and `most` dollars, out of `share` of each account's limit."""

    id: str
    accounts: Sequence[Account]
    least: float
    most: float
    lease_s: float
    share: float = 1.0


_SPENT = select(spending).where(spending.c.account.in_(bindparam("keys")))
_HELD = (
    select(reservations.c.account, func.sum(reservations.c.amount))
    .where(reservations.c.account.in_(bindparam("keys")), reservations.c.expires_at > bindparam("now"))
    .group_by(reservations.c.account)
)
_HOLD = reservations.insert()
_RELEASE = reservations.delete().where(reservations.c.id.in_(bindparam("ids")))
_CHARGE = (
    spending.update()
    .where(spending.c.account == bindparam("key"))
    .values(spent=spending.c.spent + bindparam("cost"))
)


def reserve(connection: Connection, claims: Sequence[Reservation]) -> list[float | Account]:
    """For each claim in turn, the dollars granted, or the account that cannot afford it."""
    now = time.time()
    used = used_dollars(connection, [account for claim in claims for account in claim.accounts])
    results: list[float | Account] = []
    rows = []
    for claim in claims:
        left = {account: account.limit * claim.share - used[account.key] for account in claim.accounts}
        tightest = min(left, key=left.__getitem__)
        amount = min(claim.most, left[tightest])
        results.append(amount if amount >= claim.least else tightest)
        for account in claim.accounts if amount >= claim.least else ():
            used[account.key] += amount
            rows.append(
                {"id": claim.id, "account": account.key, "amount": amount, "expires_at": now + claim.lease_s}
            )
    if rows:
        connection.execute(_HOLD, rows)
    return results


def used_dollars(connection: Connection, accounts: Sequence[Account]) -> dict[str, float]:
    """What each account has spent or reserved, by its key."""
    by_key = {account.key: account for account in accounts}
    used = dict(connection.execute(_SPENT, {"keys": list(by_key)}).all())
    for key in by_key.keys() - used.keys():
        used[key] = _open_account(connection, by_key[key])
    for key, held in connection.execute(_HELD, {"keys": list(by_key), "now": time.time()}):
        used[key] += held
    return used


def _open_account(connection: Connection, account: Account) -> float:
    """Start from the period's recorded cost, so that a budget set at noon counts the morning."""
    query = select(func.sum(decisions.c.cost)).where(
        decisions.c.tenant == account.tenant, decisions.c.at >= account.start.timestamp()
    )
    if account.user is not None:
        query = query.where(decisions.c.user == account.user)
    spent = connection.scalar(query) or 0.0
    connection.execute(spending.insert(), {"account": account.key, "spent": spent})
    return spent


def settle(connection: Connection, charges: Sequence[tuple[Reservation, float]]) -> None:
    """Replace each reservation with what its attempt really cost."""
    connection.execute(_RELEASE, {"ids": [claim.id for claim, _ in charges]})
    costs: dict[str, float] = defaultdict(float)
    for claim, cost in charges:
        for account in claim.accounts:
            costs[account.key] += cost
    connection.execute(_CHARGE, [{"key": key, "cost": cost} for key, cost in costs.items()])


def renew(connection: Connection, claims: Collection[Reservation]) -> None:
    """Extend a live process's reservations, and clear away those that nobody extended."""
    now = time.time()
    extend = reservations.update().where(reservations.c.id == bindparam("claim"))
    connection.execute(extend, [{"claim": claim.id, "expires_at": now + claim.lease_s} for claim in claims])
    connection.execute(reservations.delete().where(reservations.c.expires_at < now - 86_400))
