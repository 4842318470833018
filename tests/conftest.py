import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds VOCdevkit, BCCD, MNIST and reference."""
    folder = os.environ.get("DETECT_TEST_DATA")
    if not folder:
        pytest.skip("DETECT_TEST_DATA is not set to a folder of real data")
    return Path(folder)
