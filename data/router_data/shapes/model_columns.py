"""Tell which columns of a wide file are models' scores, which describe a model, and which are neither."""

import re
from collections import defaultdict

import numpy as np

from router_data.figures import spelled_scores
from router_data.roles import MEASURES, ROLES, SCORE
from router_data.sheet import Sheet
from router_ml.arrays import Floats
from router_ml.prices import TIERS
from router_ml.reading.names import plain
from router_ml.reading.text import listed

SAMPLED_CELLS = 2000

# A name that begins or ends with one of these describes the row: is_code, n_turns, user_id, created_at.
_BEGINS = "is has was n num unnamed avg mean max min total oracle best user customer ticket meta metadata"
_ENDS = """
    id ids uid uuid idx index row no nr number key hash timestamp tstamp ts time date datetime at year month
    day hour week turn turns round epoch step seed run trial attempt fold batch version temperature length
    len count tokens words chars size latency ms seconds duration cost price usd weight priority rank level
    difficulty complexity confidence toxicity flag flagged reviewed verified approved valid active enabled
    anony cached status label answer reference target gold truth note notes comment comments source
    language lang average mean total sum std
"""
_FIRST_WORDS, _LAST_WORDS = frozenset(_BEGINS.split()), frozenset(_ENDS.split())
_ROLE_NAMES = frozenset(name for names in ROLES.values() for name in names)

_FIELDS = {"score": (*SCORE, "result"), **MEASURES}
_ANY_FIELD = "|".join(
    f"(?P<{field}>{'|'.join(name.replace('_', '[ _]?') for name in names)})"
    for field, names in _FIELDS.items()
)
_AFFIXED = (
    re.compile(rf"(?P<model>.+?)[\W_]{{1,3}}(?:{_ANY_FIELD})s?\W{{0,5}}", re.IGNORECASE),
    re.compile(rf"(?:{_ANY_FIELD})s?[\W_]{{1,3}}(?P<model>.+?)\)?", re.IGNORECASE),
)


def _model_and_field(column: str) -> tuple[str, str | None]:
    """`gpt-4|total_cost`, `cost_gpt-4` and `GPT-4 score` name a field. A bare name has none."""
    for pattern in _AFFIXED if plain(column) not in _ROLE_NAMES else ():
        if match := pattern.fullmatch(column.strip()):
            return match["model"].rpartition("|")[2].strip(), next(field for field in _FIELDS if match[field])
    return column.strip(), None


def _describes_row(name: str) -> bool:
    words = plain(name).split("_")
    first = words[0] in _FIRST_WORDS and not re.search(r"[-/]", name)
    return not words[0] or "|" in name or plain(name) in _ROLE_NAMES or first or words[-1] in _LAST_WORDS


def _sample(sheet: Sheet, column: str) -> Floats:
    """The first scores that are not unknown; infinite where a cell is no score."""
    cells = sheet.table[column]
    for size in (SAMPLED_CELLS, len(cells)):
        values = spelled_scores(cells[:size])[0]
        if len(known := values[~np.isnan(values)]):
            break
    return known


def _could_be_scores(sample: Floats) -> bool:
    """A few bad cells do not hide a model: they are refused later. Text, row numbers and times do."""
    numbers = sample[np.isfinite(sample)]
    if not len(numbers) or len(numbers) < len(sample) / 3:
        return False
    return not (numbers.min() > 10_000 or (len(numbers) > 11 and (np.diff(numbers) == 1).all()))


def model_columns(sheet: Sheet) -> dict[str, dict[str, str]]:
    """For each model, the columns of its "score" and of any measures."""
    spellings = {name.casefold(): name for name in (*TIERS, *sheet.options.models)}
    found: dict[str, dict[str | None, str]] = defaultdict(dict)
    for column in sheet.unread:
        name, field = _model_and_field(column)
        if column in sheet.options.models:
            name, field = column, None
        found[spellings.setdefault(name.casefold(), name)].setdefault(field, column)
    marked = sum("score" in fields for fields in found.values()) > 1

    models, doubtful = {}, []
    for name, fields in found.items():
        if not (column := fields.get("score") or fields.get(None)):
            continue
        sample = _sample(sheet, column)
        if sheet.options.models:
            is_model = name in sheet.options.models
        elif {"cost", "output_tokens"} & set(fields) and not _describes_row(name):
            is_model = len(sample) > 0
        else:
            unmarked = marked and "score" not in fields
            is_model = not unmarked and not _describes_row(name) and _could_be_scores(sample)
            if not is_model and np.isfinite(sample).any() and sample[np.isfinite(sample)].max() <= 1:
                doubtful.append(column)
        if is_model:
            models[name] = {field: at for field, at in fields.items() if field} | {"score": column}
    if doubtful and models:
        sheet.notes.append(
            f"{sheet.name}: Not read as models: {listed(doubtful)}. To include one, use --models."
        )
    return models
