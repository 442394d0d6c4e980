"""What a user may state about data that the files do not say themselves."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from router_ml.prices import Price


@dataclass(frozen=True)
class ReadOptions:
    """How to read data. The defaults suit scores from 0 to 1 under the usual column names."""

    scale: tuple[float, float] | None = None  # the worst and the best possible score
    prices: Mapping[str, Price] = field(default_factory=dict)
    models: Sequence[str] = ()  # keep only these, in this order
    columns: Mapping[str, str] = field(default_factory=dict)  # a role, such as "prompt", to its column
