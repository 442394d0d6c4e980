"""Sentence embeddings for the baselines that need them, worked out on this machine."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from router_ml.arrays import Floats
from router_ml.policy.encoders import local_encoder

Embed = Callable[[Sequence[str]], Floats]

REMEMBERED = 50_000


@cache
def embedder(encoder: str | None = None) -> Embed:
    """Unit vectors from a hub model or a folder (by default all-MiniLM-L6-v2), remembered between folds."""
    loaded = local_encoder(str(Path(encoder).resolve()) if encoder and Path(encoder).is_dir() else encoder)

    @lru_cache(REMEMBERED)
    def vector(text: str) -> Floats:
        found = loaded.embed([text])[0]
        return np.asarray(found / np.linalg.norm(found))

    return lambda texts: np.stack([vector(text) for text in texts])
