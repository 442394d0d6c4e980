"""Time a fresh process from its launch, through import, load and one decision, to its exit."""

import sys

import numpy as np

from router_eval.gate import measure
from router_eval.speed.processes import ROUTER_ML, Command, usage_of
from router_eval.speed.workload import Workload

RUNS = 5
PROMPT = "Prove that there are infinitely many primes."
_SCORER = "import sys; from router_ml import Scorer; Scorer.load(sys.argv[1]).select(sys.argv[2])"
_ROUTER = "import sys; from router_ml import Router; Router.from_config(sys.argv[1]).route(sys.argv[2])"


def table(workload: Workload) -> str:
    bundle, config = workload.bundles["classifier"], workload.config("classifier")
    commands: dict[str, Command] = {
        "`Scorer`, static": [sys.executable, "-c", _SCORER, workload.bundles["static"]],
        "`Scorer`, classifier": [sys.executable, "-c", _SCORER, bundle],
        "`Router`, classifier": [sys.executable, "-c", _ROUTER, config],
        "`router-ml route --bundle`, classifier": [*ROUTER_ML, "route", "--bundle", bundle],
        "`router-ml route --config`, classifier": [*ROUTER_ML, "route", "--config", config],
    }
    rows = []
    for name, command in commands.items():
        # The first run is not counted: it leaves the bytecode that pip leaves, if Python may write any.
        _, *runs = (usage_of([*command, PROMPT]) for _ in range(1 + RUNS))
        seconds, cpu_seconds, megabytes = np.median(runs, axis=0)
        rows.append([name, f"{seconds:.2f}", f"{cpu_seconds:.2f}", f"{megabytes:.0f}"])
    return (
        f"A fresh process imports, loads, decides once and exits. The median of {RUNS} runs"
        f"{', with Python told to write no bytecode' if sys.dont_write_bytecode else ''}.\n\n"
        f"{measure.table(['Through', 'Seconds', 'CPU seconds', 'Peak MB'], rows)}"
    )
