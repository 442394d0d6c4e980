"""The text columns of a sheet: prompts, model names, and words from a fixed list."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from router_data.figures import UNKNOWN
from router_data.sheet import Sheet
from router_ml.arrays import Floats, Mask
from router_ml.errors import DataError
from router_ml.messages import request_text
from router_ml.reading.cells import SAMPLED_CELLS, WRITTEN_CHAT, as_prompt, holds_turns
from router_ml.reading.names import plain


def _request(text: str, turns: bool) -> str:
    try:
        return request_text(as_prompt(text, turns)).encode("utf-8", "replace").decode()
    except DataError:  # JSON with a role, but no chat
        return text


def prompts(sheet: Sheet) -> tuple[pa.DictionaryArray, Mask]:
    """Each row's text to score, and which rows have none."""
    column = sheet.find("prompt")
    assert column, "a sheet has prompts"
    cells = sheet.cells(column).cast(pa.large_string())
    if cells.null_count and (chats := sheet.named(("messages",))):
        cells = pc.coalesce(cells, sheet.cells(chats).cast(pa.large_string()))
    encoded = cells.fill_null("").dictionary_encode().combine_chunks()
    texts, rows = encoded.dictionary, encoded.indices
    turns = holds_turns(texts[:SAMPLED_CELLS].to_pylist())
    written = pc.match_substring_regex(texts, "" if turns else WRITTEN_CHAT)
    if pc.any(written).as_py():
        requests = pa.array((_request(text.as_py(), turns) for text in texts.filter(written)), texts.type)
        merged = pc.replace_with_mask(texts, written, requests).dictionary_encode()
        texts, rows = merged.dictionary, merged.indices.take(rows)
    blank = pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)).take(rows).to_numpy(zero_copy_only=False)
    if sheet.editable:
        sheet.refuse(blank, column, "Each row needs a prompt.")
    sheet.note(blank, "Rows left out for having no prompt")
    return pa.DictionaryArray.from_arrays(rows, texts), blank


def one_spelling(columns: Sequence[pa.ChunkedArray]) -> list[pa.ChunkedArray]:
    """Names that differ only in letter case take the spelling that comes first."""
    names = pc.unique(pa.concat_arrays([pc.unique(column) for column in columns])).drop_null()
    first: dict[str, str] = {}
    spelled = pa.array([first.setdefault(name.casefold(), name) for name in names.to_pylist()], pa.string())
    if len(first) == len(names):
        return list(columns)
    return [spelled.take(pc.index_in(column, names)) for column in columns]


def model_names(sheet: Sheet, columns: Sequence[str]) -> list[pa.ChunkedArray]:
    """Columns that name a model on every row."""
    names = [sheet.labels(column) for column in columns]
    for column, cells in zip(columns, names, strict=True):
        sheet.refuse(cells.is_null().to_numpy(), column, "Each row needs a model's name.")
    return one_spelling(names)


def meanings(cells: pa.ChunkedArray, words: Mapping[str, float]) -> Floats:
    """Each label's value among `words`: NaN if it is unknown, and infinite if it is not one of them."""
    found = pc.unique(cells)
    labels = (label or "" for label in found.to_pylist())
    values = [np.nan if label.lower() in UNKNOWN else words.get(plain(label), np.inf) for label in labels]
    return np.asarray(np.array(values)[pc.index_in(cells, found).to_numpy()])
