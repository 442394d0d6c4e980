"""Ridge regression on TF-IDF word features, for each model's quality and answer length."""

from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import Ridge

from router_data.outcomes import Outcomes
from router_eval.baselines.lessons import held_out, lessons, with_costs
from router_ml.arrays import Floats
from router_ml.choice import Estimates
from router_ml.preparation import COUNTED_CHARACTERS, ends

PENALTIES = (1.0, 3.0, 10.0, 30.0)
PROMPTS_AT_ONCE = 8192


def _penalty(features: Any, target: Floats) -> float:
    held = held_out(len(target))
    if not held.any() or not target.var():
        return PENALTIES[-1]
    fitting, checking = features[~held], features[held]
    errors = [
        np.square(Ridge(penalty).fit(fitting, target[~held]).predict(checking) - target[held]).mean()
        for penalty in PENALTIES
    ]
    return PENALTIES[int(np.argmin(errors))]


def _text(prompt: str) -> str:
    """The extra word keeps the vocabulary from being empty when no prompt has one."""
    return ends(prompt, COUNTED_CHARACTERS).lower() + " prompt"


def tfidf(train: Outcomes, prompts: list[str]) -> Estimates:
    """Words and pairs of words. The penalties are chosen on a fifth of the training rows."""
    learned = lessons(train)
    words = TfidfVectorizer(
        preprocessor=_text, ngram_range=(1, 2), min_df=min(2, len(train)), sublinear_tf=True
    )
    features = words.fit_transform(train.prompts)
    shortfall = learned.quality[:, learned.premium] - learned.quality.mean(axis=1)
    penalties = [_penalty(features, target) for target in (shortfall, learned.answer_tokens.mean(axis=1))]
    ridge = Ridge(np.repeat(penalties, len(train.models)))
    ridge.fit(features, np.hstack([learned.quality, learned.answer_tokens]))
    starts = range(0, len(prompts), PROMPTS_AT_ONCE)
    predicted = [ridge.predict(words.transform(prompts[start : start + PROMPTS_AT_ONCE])) for start in starts]
    return with_costs(prompts, *np.hsplit(np.vstack(predicted), 2))
