"""One row for each prompt and model."""

from router_data.figures import scores
from router_data.labels import model_names
from router_data.roles import MEASURES
from router_data.shapes.evidence import Evidence, measures
from router_data.sheet import Sheet


def read(sheet: Sheet) -> Evidence | None:
    model, score = sheet.find("model"), sheet.find("score")
    if not model or not score:
        return None
    layer = {"model": model_names(sheet, [model])[0], "score": scores(sheet, [score])[0]}
    layer |= measures(sheet, {measure: sheet.find(measure) for measure in MEASURES})
    return Evidence("a row for each prompt and model", "graded", [layer])
