import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")

import pytest


@pytest.fixture(params=[False, True], ids=["v2", "v1"])
def v1(request):
    """Runs a test on both front ends."""
    return request.param


@pytest.fixture(scope="session")
def s3_server():
    import servers

    with servers.started("s3_server.py") as (port,):
        yield servers.S3(port)


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An S3 server on this machine, which the environment names so that no other is looked for."""
    from apache_beam.io.filesystems import FileSystems

    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(FileSystems, "_pipeline_options", None)
    return s3_server
