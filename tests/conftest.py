import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest


@pytest.fixture(params=[False, True], ids=["v2", "v1"])
def v1(request):
    """Runs a test on both front ends."""
    return request.param
