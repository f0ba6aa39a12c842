import uuid

import pytest
from servers import Server
from support import BINARY

from secateur import Store


@pytest.fixture(autouse=True)
def binary(monkeypatch):
    assert BINARY.is_file(), f"{BINARY} is missing: run `cargo build`"
    monkeypatch.setenv("SECATEUR_BIN", str(BINARY))


@pytest.fixture
def store(binary, tmp_path):
    """A new store with the empty session `s`."""
    with Store(tmp_path / "state.db") as store:
        store.create_session("s")
        yield store


@pytest.fixture(scope="session")
def quick_server():
    with Server(fsync="off") as server:
        yield server


@pytest.fixture(params=["file", "postgres"])
def address(request, tmp_path):
    """Where a new store can be made, on each engine."""
    if request.param == "file":
        return tmp_path / "state.db"
    return request.getfixturevalue("quick_server").url(schema=f"s{uuid.uuid4().hex}")
