import uuid

import pytest
from servers import Server
from support import BINARY


@pytest.fixture(autouse=True)
def binary(monkeypatch):
    monkeypatch.setenv("SECATEUR_BIN", str(BINARY))


@pytest.fixture(scope="module")
def server():
    with Server(fsync="off") as server:
        yield server


@pytest.fixture
def schema():
    return f"test_{uuid.uuid4().hex}"


@pytest.fixture
def url(server, schema):
    return server.url(schema=schema)
