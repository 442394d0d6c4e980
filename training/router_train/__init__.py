"""Train a router on an outcome table and export it as a bundle."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from router_train.settings import Settings

if TYPE_CHECKING:
    from router_train.pipeline import train

__all__ = ["Settings", "train"]


def __getattr__(name: str) -> Any:
    """Import torch only when it is needed."""
    if name != "train":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("router_train.pipeline").train
