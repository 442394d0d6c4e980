"""Time `router-ml eval` on a large CSV: python -m router_eval.throughput BUNDLE [--rows N]."""

import csv
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import typer

from router_data.costs import costs_of
from router_data.load import load_outcomes

SOURCE = "mmlu-pro"


def _write(path: Path, rows: int) -> None:
    """The source's rows over and over, numbered so that each prompt is distinct."""
    outcomes = load_outcomes([SOURCE])
    dollars = costs_of(outcomes).dollars
    assert dollars is not None
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["prompt", "group", *outcomes.models, *(f"{m}|total_cost" for m in outcomes.models)])
        for number in range(rows):
            row = number % len(outcomes)
            prompt = f"{number}. {outcomes.prompts[row]}"
            writer.writerow([prompt, outcomes.groups[row], *outcomes.scores[row], *dollars[row].round(7)])


def main(bundle: Path, rows: int = 100_000) -> None:
    """The bundle must have tiers or MMLU-Pro's models as its columns."""
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "results.csv")
        _write(data, rows)
        start = time.perf_counter()
        command = [sys.executable, "-m", "router_ml", "eval", str(bundle), str(data), "--out", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds, megabytes = time.perf_counter() - start, data.stat().st_size / 1e6
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    peak = used.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    print("| Rows | File | Time | CPU time | Peak memory |\n|---|---|---|---|---|")
    cpu = used.ru_utime + used.ru_stime
    print(f"| {rows:,} | {megabytes:.0f} MB | {seconds:.0f} s | {cpu:.0f} s | {peak:.0f} MB |")


if __name__ == "__main__":
    typer.run(main)
