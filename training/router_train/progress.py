"""A progress bar on standard error, shown on a terminal by the main process alone."""

import os
from collections.abc import Iterable, Sequence
from typing import TypeVar

from tqdm import tqdm

Step = TypeVar("Step")


def is_main_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def steps(items: Sequence[Step], title: str) -> Iterable[Step]:
    shown: Iterable[Step] = tqdm(
        items, title, leave=False, delay=1, disable=None if is_main_process() else True
    )
    return shown
