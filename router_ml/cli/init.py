"""`router-ml init`: write a configuration to start from."""

import json
import os
import re
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from router_ml.errors import ConfigError
from router_ml.files import replacing


def command(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = Path("router.yaml"),
    bundle: Annotated[
        Path | None, typer.Option(exists=True, file_okay=False, help="Score with this trained bundle.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a working, commented configuration with a local model and three cloud tiers."""
    file = file / "router.yaml" if file.is_dir() else file
    if file.exists() and not force:
        raise ConfigError(f"{file} already exists. Name another file, or pass --force to replace it.")
    text = files("router_ml.config").joinpath("template.yaml").read_text(encoding="utf-8")
    if bundle:
        folder = json.dumps(os.path.relpath(bundle.resolve(), file.resolve().parent), ensure_ascii=False)
        text = text.replace("type: heuristic", "type: trained  ")
        text = re.sub(r"# trained: .*", lambda _: f"trained: {{bundle: {folder}}}", text)
    with replacing(file) as draft:
        draft.write_text(text, encoding="utf-8")
    print(f"Wrote {file}. Put your models in it, then run: router-ml check {file}")
