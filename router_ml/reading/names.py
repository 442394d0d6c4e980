"""The names that people give to the columns of a prompt file."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

# Each lists its names from the most to the least certain.
PROMPT = (
    *("prompt", "messages", "prompts", "prompt_text", "user_prompt", "question", "instruction", "query"),
    *("conversation", "conversation_a", "turns", "user_message", "request", "input", "text", "body_messages"),
)
GROUP = ("group", "task", "task_type", "category", "eval_name", "subject", "domain", "topic", "dataset")
REFERENCE = ("reference", "reference_answer", "expected", "expected_answer", "ground_truth", "gold", "answer")


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """A name in snake case, so that `Model A`, `modelA` and `model_a` are one."""
    return "_".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


def find(columns: Iterable[str], names: Sequence[str]) -> str | None:
    """The column that has the earliest of these names."""
    by_name = {plain(column): column for column in reversed(list(columns))}
    return next((by_name[name] for name in map(plain, names) if name in by_name), None)
