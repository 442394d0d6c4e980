import os

import pytest


@pytest.fixture(scope="session")
def mirror():
    """The folder of public data files."""
    if not os.environ.get("ROUTER_ML_DATA_MIRROR"):
        pytest.skip("needs the public data sets: set ROUTER_ML_DATA_MIRROR")
    return os.environ["ROUTER_ML_DATA_MIRROR"]
