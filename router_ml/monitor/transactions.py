"""Read and write the ledger from outside a request, with its failures as one error."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import Connection, Engine
from sqlalchemy.exc import DBAPIError

from router_ml.ledger import LedgerError, connect


def open_ledger(address: str) -> Engine:
    """An existing ledger, by its URL or the path of its SQLite file."""
    return connect(address if "://" in address else f"sqlite:///{address}", create=False)


@contextmanager
def transaction(engine: Engine) -> Iterator[Connection]:
    try:
        with engine.begin() as connection:
            yield connection
    except DBAPIError as error:
        raise LedgerError(f"Cannot use the ledger at {engine.url}: {error.orig}") from None


@contextmanager
def snapshot(engine: Engine) -> Iterator[Connection]:
    """Every query sees the same rows, while gateways go on writing."""
    with transaction(engine) as connection:
        on_sqlite = connection.dialect.name == "sqlite"
        connection.exec_driver_sql(
            "BEGIN" if on_sqlite else "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
        )
        yield connection
