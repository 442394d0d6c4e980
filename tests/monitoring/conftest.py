import subprocess
import sys
from pathlib import Path

import pytest

from router_ml.ledger import connect

# The monitor reads what serving writes, so these tests use its pool of models and its databases.
sys.path.append(str(Path(__file__).parents[1] / "serving"))
from serving.conftest import ledger_url, pool, postgres_url  # noqa: F401


@pytest.fixture
def engine(ledger_url):  # noqa: F811
    engine = connect(ledger_url)
    yield engine
    engine.dispose()


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Run `router-ml` in the test's folder, and give its status and what it printed."""
    from router_ml.cli import main

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["router-ml", *map(str, arguments)])
        with pytest.raises(SystemExit) as ending:
            main()
        return subprocess.CompletedProcess(arguments, ending.value.code, *capsys.readouterr())

    monkeypatch.chdir(tmp_path)
    return run
