"""Spread a batch over threads, for work such as ONNX Runtime's that runs outside the interpreter's lock."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

FILE_THREADS = min(os.cpu_count() or 1, 8)  # for commands that route a whole file
_LONGEST_TASK = 32  # items, so that the threads finish together and Ctrl-C has little to wait for


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], threads: int) -> list[Result]:
    """The function's result for each item, in order."""
    if threads == 1 or len(items) < 2:
        return list(map(function, items))
    size = min(-(-len(items) // threads), _LONGEST_TASK)
    tasks = (items[start : start + size] for start in range(0, len(items), size))
    with ThreadPoolExecutor(threads) as pool:
        return [result for done in pool.map(lambda task: list(map(function, task)), tasks) for result in done]
