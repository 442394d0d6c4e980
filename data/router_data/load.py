"""Turn whatever the user names as data into one outcome table."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from router_data.options import ReadOptions
from router_data.outcomes import Outcomes, combine
from router_data.sources import SOURCES, load_source

__all__ = ["ReadOptions", "load_outcomes"]


def load_outcomes(data: Sequence[str | Path], options: ReadOptions = ReadOptions()) -> Outcomes:  # noqa: B008
    """Join named sources and saved tables."""
    table = combine([load_source(str(i)) if i in SOURCES else Outcomes.load(Path(i)) for i in data])
    table = replace(table, prices={**table.prices, **options.prices})
    return table.only(options.models) if options.models else table
